"""Conversions from one level to the next, and emitters, each named after both ends."""
