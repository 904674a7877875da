"""The Arm Ethos-U55 and U65."""
