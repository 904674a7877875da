"""Command streams as text, at the level of register commands and of whole operations."""
