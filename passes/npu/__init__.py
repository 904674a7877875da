"""Simplifies `npu` operators, and fits them to a target."""
