"""An MLIR-style compiler from ONNX and TFLite to microcontroller accelerators."""
