"""Reads ONNX into the npu dialect, node for node.

The result is plain: float operators between conversions, and transposes around every window.
`rabbet.passes.preparation.onnx_pipeline.ONNX_PASSES` turn that into quantised NHWC operators.
"""

from rabbet.frontend.onnx.files import Source, read_model
from rabbet.frontend.onnx.graph import cut_model
from rabbet.frontend.onnx.importer import import_onnx, supported_operators

__all__ = ["Source", "cut_model", "import_onnx", "read_model", "supported_operators"]
