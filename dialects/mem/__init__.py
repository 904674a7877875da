"""The `mem` dialect: where bytes are, and which tile of which layer touches them."""
