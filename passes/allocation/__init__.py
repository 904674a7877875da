"""Static allocation: offsets for buffers whose lifetimes are known."""
