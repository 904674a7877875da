"""Loop nests over arrays: the level between tiles of layers and C."""
