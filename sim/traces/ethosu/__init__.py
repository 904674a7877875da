"""Traces of a compiled .tflite, made from its command streams alone, whichever compiler wrote them."""
