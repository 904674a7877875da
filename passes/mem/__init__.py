"""Gives constants their bytes, buffers their offsets and copies their time."""
