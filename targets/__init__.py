"""What differs from chip to chip: descriptions, limits, cost models and binary formats."""
