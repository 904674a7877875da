"""Processors that run generated C: their cost model, the form of their weights, and their files."""
