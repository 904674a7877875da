"""Traces: when each instruction ran, and the analyses that explain where the time went."""
