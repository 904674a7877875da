"""Traces of the tfhe-rs HPU, whose scheduler issues instructions on encrypted blocks out of order."""

from rabbet.sim.traces.hpu.importer import import_hpu

__all__ = ["import_hpu"]
