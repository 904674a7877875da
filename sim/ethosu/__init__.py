"""Executes Ethos-U command streams on byte-level memory, and rejects those that are unsafe."""

from rabbet.sim.ethosu.memory import Memory, Region
from rabbet.sim.ethosu.stream import Stream

__all__ = ["Memory", "Region", "Stream"]
