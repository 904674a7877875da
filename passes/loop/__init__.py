"""Chooses and applies the schedule of each kernel's loops."""
