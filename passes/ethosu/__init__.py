"""Makes command streams safe to overlap, and short."""
