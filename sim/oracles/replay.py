"""Checks a program against the module that its recipe gives, where no outside runtime has that model."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from rabbet.dialects.npu.recipe import Recipe
from rabbet.dialects.npu.signature import functions, input_ports, output_ports
from rabbet.dialects.npu.types import dtype_of, shape_of
from rabbet.errors import RabbetError
from rabbet.passes.preparation.ports import returned
from rabbet.passes.preparation.recipes import replay
from rabbet.sim.check import Comparison, InterpretedReference, Run, compare_runs
from rabbet.sim.tensors import Runnable


def check_replayed(
    program: Runnable, original: Path, recipe: Recipe, runs: Iterable[Run]
) -> list[Comparison]:
    """Every output, bit for bit."""
    module = replay(original, recipe)
    require_same_ends(program, module)
    reference = InterpretedReference(module)
    found, expected = zip(*((program.run(run), reference.run(run)) for run in runs), strict=True)
    return compare_runs(program, reference.name, found, expected)


def require_same_ends(program: Runnable, module: ModuleOp) -> None:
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
