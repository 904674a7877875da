"""One function for each ONNX operator. Importing a module here registers its functions."""

from rabbet.frontend.onnx.operators import (
    deeploy,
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
    "deeploy",
    "elementwise",
    "movement",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resize",
    "windows",
]
