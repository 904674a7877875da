"""Execution without hardware: the IR interpreter and the command-stream simulator."""
