"""Runs loop nests over flat or banked memories, and counts the conflicts of each cycle."""
