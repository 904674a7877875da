"""An MLIR-style compiler from ONNX and TFLite to microcontroller accelerators.

Names are imported when first used, so that `import rabbet` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rabbet.api.compiling import Compiled, compile
    from rabbet.errors import RabbetError

__all__ = ["Compiled", "RabbetError", "compile"]

_MODULES = {"Compiled": "api.compiling", "RabbetError": "errors", "compile": "api.compiling"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rabbet' has no attribute {name!r}")
    return getattr(import_module(f"rabbet.{_MODULES[name]}"), name)
