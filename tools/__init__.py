"""The `rabbet` and `rabbet-opt` commands."""
