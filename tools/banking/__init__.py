"""Banks the memories of a file, and presents the result."""
