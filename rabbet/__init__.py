"""An MLIR-style compiler from ONNX and TFLite to microcontroller accelerators.

Names are imported when first used, so that `import rabbet` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rabbet.api.compiling import Compiled, compile
    from rabbet.api.pareto import Point, pareto
    from rabbet.errors import RabbetError
    from rabbet.tools.banking.api import Banked, bank

__all__ = ["Banked", "Compiled", "Point", "RabbetError", "bank", "compile", "pareto"]

_MODULES = {
    "Banked": "tools.banking.api",
    "Compiled": "api.compiling",
    "Point": "api.pareto",
    "RabbetError": "errors",
    "bank": "tools.banking.api",
    "compile": "api.compiling",
    "pareto": "api.pareto",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rabbet' has no attribute {name!r}")
    return getattr(import_module(f"rabbet.{_MODULES[name]}"), name)
