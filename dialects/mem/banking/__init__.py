"""Banked memories: their type, their accesses, and the proof that the accesses fit the ports."""
