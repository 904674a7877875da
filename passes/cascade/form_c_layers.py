"""Makes a layer of each operator, for a processor, which fuses none."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.npu.integer import LookupOp
from rabbet.dialects.npu.maps import is_map
from rabbet.dialects.npu.types import shape_of
from rabbet.dialects.npu.weighted import WeightedOp
from rabbet.passes.cascade.form_layers import FormLayers, with_constants
from rabbet.targets.ethosu.fusion import Fused


@dataclass(frozen=True)
class FormCLayers(FormLayers):
    """Wraps each operator in a `cascade.layer`. One that is not 1xHxWxC is marked to run whole."""

    name = "form-c-layers"

    def gather(self, last: NpuOp) -> tuple[Fused, str | None]:
        operands = range(len(last.operands))
        scalars = [at for at in operands if math.prod(shape_of(last.operands[at])) == 1]
        fused = with_constants(last, operands[1:] if isinstance(last, WeightedOp | LookupOp) else scalars)
        tensors = [last.result, *(last.operands[at] for at in operands if at not in fused.inner)]
        if odd := [shape for shape in map(shape_of, tensors) if not is_map(shape)]:
            return with_constants(last, operands), f"only 1xHxWxC tensors are tiled, not {list(odd[0])}"
        return fused, None
