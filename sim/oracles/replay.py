"""Checks a program against the module that its recipe gives, where no outside runtime has that model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from rabbet.dialects.npu.recipe import Recipe
from rabbet.dialects.npu.signature import functions, input_ports, output_ports
from rabbet.dialects.npu.types import Array, dtype_of, shape_of
from rabbet.errors import RabbetError
from rabbet.passes.preparation import replay
from rabbet.passes.rebuilding import returned
from rabbet.sim.check import Comparison, Run, compare
from rabbet.sim.interpreter import interpret, real_zeros
from rabbet.sim.program import Program


def check_replayed(program: Program, original: Path, recipe: Recipe, runs: Iterable[Run]) -> list[Comparison]:
    """Every output, bit for bit."""
    module = replay(original, recipe)
    require_same_ends(program, module)
    main = functions(module)[0]
    state = [
        real_zeros(value) for value, port in zip(main.args, input_ports(main), strict=True) if port.state
    ]
    found, expected, count = [], [], len(program.outputs)
    for run in runs:
        results = interpret(module, [*run, *state])
        state = results[count:]
        found.append(program.run(run))
        expected.append(results[:count])
    return compare_outputs(program, found, expected)


def compare_outputs(program: Program, found: Sequence[Run], expected: Sequence[Run]) -> list[Comparison]:
    def stacked(runs: Sequence[Run], index: int) -> Array:
        return np.stack([run[index] for run in runs])

    return [
        compare(port.name, "rabbet's interpreter", stacked(found, index), stacked(expected, index))
        for index, port in enumerate(program.outputs)
    ]


def require_same_ends(program: Program, module: ModuleOp) -> None:
    main = functions(module)[0]
    for what, compiled, values, ports in (
        ("inputs", program.inputs, main.args, input_ports(main)),
        ("outputs", program.outputs, returned(main), output_ports(main)),
    ):
        ends = [value for value, port in zip(values, ports, strict=True) if not port.state]
        ours, theirs = (
            ", ".join(map(str, compiled)),
            ", ".join(f"{dtype_of(x)} {list(shape_of(x))}" for x in ends),
        )
        if ours != theirs:
            raise RabbetError(
                f"these are different models: the compiled one has the {what} {ours}, the original {theirs}"
            )
