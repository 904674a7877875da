"""The library: what the commands do, as functions that print nothing."""
