"""The steps of a kernel's schedule. Each proves that it keeps the result before it changes anything."""
