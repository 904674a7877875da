"""Operations, types and verifiers. Nothing here imports from the rest of rabbet."""
