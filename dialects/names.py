"""The model's names for its tensors, kept for those that the CPU will see.

Tools that compare a compiled file with its original match tensors by name. Locations hold the names
too, but are not printed by default, and printed IR must compile to the same bytes. So the module
lists each name with its tensor's type, which shape and quantisation usually make unique.
"""

from __future__ import annotations

from urllib.parse import quote, unquote

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, NameLoc
from xdsl.ir import Attribute

from rabbet.dialects.npu.base import ConstOp, NpuOp, layer_name

_KEY = "npu.names"


def record_names(module: ModuleOp) -> None:
    """Call it just after import, when the last operator at each location makes the tensor of that name."""
    ops = (op for op in module.walk() if isinstance(op, NpuOp) and not isinstance(op, ConstOp))
    types = {layer_name(op): op.results[0].type for op in ops if isinstance(op.location, NameLoc)}
    # xDSL cannot parse a key that is not ASCII.
    module.attributes[_KEY] = DictionaryAttr({quote(name, "/;: "): type for name, type in types.items()})


def recorded_names(module: ModuleOp) -> dict[str, Attribute]:
    """The type of each named tensor, in the model's order."""
    names = module.attributes.get(_KEY)
    entries = names.data.items() if isinstance(names, DictionaryAttr) else ()
    return {unquote(name): type for name, type in entries}
