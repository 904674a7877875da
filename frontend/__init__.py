"""Importers from model files into the `npu` dialect."""
