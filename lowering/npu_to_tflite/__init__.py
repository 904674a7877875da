"""`npu` operators back to TFLite builtins: single layers for the CPU, or a whole model."""

from rabbet.lowering.npu_to_tflite.layers import export_tflite, write_layer
from rabbet.lowering.npu_to_tflite.writer import ModelWriter, write_model

__all__ = ["ModelWriter", "export_tflite", "write_layer", "write_model"]
