"""Notes in a module which optional rewrites it has been through.

Their results are ordinary operators, in which a second round could find more to change. With the
note, IR printed midway compiles on to the same bytes as the model itself.
"""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.passes import ModulePass


def note_applied(module: ModuleOp, stage: ModulePass) -> None:
    module.attributes[_key(stage)] = UnitAttr()


def was_applied(module: ModuleOp, stage: ModulePass) -> bool:
    return _key(stage) in module.attributes


def _key(stage: ModulePass) -> str:
    return f"npu.after_{stage.name.replace('-', '_')}"
