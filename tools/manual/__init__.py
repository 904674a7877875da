"""Writes the parts of the manual that the source determines."""
