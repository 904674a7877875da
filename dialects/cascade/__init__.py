"""The `cascade` dialect: in what order, and in what pieces, the layers run."""
