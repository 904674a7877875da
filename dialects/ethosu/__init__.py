"""The `ethosu` dialect: whole Ethos-U operations, and below them register commands."""
