"""Writes a banked memory as synthesisable Verilog."""
