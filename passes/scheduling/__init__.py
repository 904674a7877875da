"""The scheduler, which works on plain tables and names no operator and no chip."""
