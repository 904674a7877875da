"""Outside references that results are compared with."""
