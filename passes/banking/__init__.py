"""Chooses the copies and banks of a memory, and rewrites its accesses to use them."""
