"""How commands write to files, folders and the terminal."""
