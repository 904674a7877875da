"""One function for each ONNX operator. Importing a module here registers its functions."""

from rabbet.frontend.onnx.operators import (
    elementwise,
    movement,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    windows,
)

__all__ = [
    "elementwise",
    "movement",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resize",
    "windows",
]
