"""Prices other ways to compute a few operators, before any of them enters the module."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.context import Context
from xdsl.ir import Block, BlockArgument, SSAValue

from rabbet.dialects.cascade.ops import LayerOp
from rabbet.dialects.cascade.plan import Layout, Memory
from rabbet.dialects.mem.buffers import Storage
from rabbet.dialects.npu.base import ConstOp, NpuOp
from rabbet.dialects.npu.movement import ReshapeOp
from rabbet.dialects.npu.signature import Port, model_module
from rabbet.dialects.npu.types import is_float, shape_of
from rabbet.errors import RabbetError
from rabbet.passes.form_layers import FormLayers
from rabbet.passes.legalize_ethosu import LegalizeEthosu
from rabbet.passes.legalize_ethosu.decompose import Emitter
from rabbet.passes.rebuilding import users
from rabbet.targets.backends import layer_model
from rabbet.targets.description import Target


class Draft(Emitter):
    """Collects operators as they are, within the limits or not."""

    def __init__(self) -> None:
        super().__init__(rules=())

    def replacement(self, op: NpuOp) -> None:
        return None

    def own(self, value: SSAValue) -> SSAValue:
        """A copy of one of the module's constants."""
        assert isinstance(value.owner, ConstOp)
        return self(value.owner.clone())


Form = Callable[..., SSAValue]
"""Computes a value with a `Draft`, from the tensors that follow it."""


def is_row_major(value: SSAValue) -> bool:
    """Whether a tensor lies whole and row-major whatever the schedule, so that a reshape costs nothing."""
    owner = value.owner
    return not isinstance(owner, NpuOp) or isinstance(owner, ReshapeOp) or any(map(is_float, owner.operands))


def estimate_cycles(target: Target, form: Form, inputs: Sequence[SSAValue]) -> float:
    """Of a form's layers, each run whole and alone. Infinite if the accelerator cannot run them all."""
    block, draft = Block(arg_types=[value.type for value in inputs]), Draft()
    result = form(draft, *block.args)
    block.add_ops(draft.drop_unused(result))
    module = model_module(block, [result], [Port(f"x{at}") for at in range(len(inputs))], [Port("y")])
    try:
        for stage in (LegalizeEthosu(), FormLayers()):
            stage.apply(Context(), module)
    except RabbetError:
        return math.inf
    given = {own for own, value in zip(block.args, inputs, strict=True) if is_row_major(value)}
    return sum(_layer_cycles(target, op, given) for op in block.ops if isinstance(op, LayerOp))


def _layer_cycles(target: Target, layer: LayerOp, given: set[BlockArgument]) -> float:
    if layer.cpu is not None:
        return math.inf
    model = layer_model(target, layer.body())

    def storage(value: SSAValue, port: int) -> Storage:
        origin = value.owner.input if isinstance(value.owner, ReshapeOp) else value
        if isinstance(origin.owner, ConstOp):
            return Storage(Memory.CONSTANTS)
        if origin in given:
            return Storage(Memory.ARENA)
        reshaped = any(isinstance(user, ReshapeOp) for user in users(origin))
        bricks = model.accepts_bricks(port) and not reshaped and shape_of(value)[3] > 1
        return Storage(target.budgeted, Layout.NHCWB16 if bricks else Layout.NHWC)

    storages = *(storage(value, at) for at, value in enumerate(layer.inputs)), storage(layer.result, -1)
    whole = np.array([shape_of(layer.result)[1:]])
    copied, streamed = model.prices(whole, storages, [target.budgeted, Memory.CONSTANTS])
    fetch = model.weight_bytes.sum() / target.device(Memory.CONSTANTS).bytes_per_cycle
    return float(min(fetch + copied.cycles[0], streamed.cycles[0]))
