"""TFLite's own kernels: TFLite Micro's, and LiteRT's reference ones where that has none."""

from __future__ import annotations

import importlib
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

from rabbet.dialects.npu.base import ConstOp, layer_name
from rabbet.dialects.npu.opaque import OpaqueOp
from rabbet.dialects.npu.types import Array, element_of
from rabbet.errors import RabbetError
from rabbet.frontend.tflite import read_model
from rabbet.frontend.tflite.micro import lack
from rabbet.frontend.tflite.model import Model
from rabbet.frontend.tflite.spelling import Speller, spell
from rabbet.lowering.npu_to_tflite import write_model


class Micro:
    """A whole model in TFLite Micro."""

    name = "tflite-micro"

    def __init__(self, model: bytes) -> None:
        runtime, graph = _runtime("tflite_micro.python.tflite_micro.runtime", self.name), read_model(model)
        elements = sum(math.prod(tensor.shape) + 256 for tensor in graph.tensors)
        self.outputs = range(len(graph.outputs))
        with _refusals(self.name):
            self.interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**20 + 12 * elements)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with _refusals(self.name):
            for index, array in enumerate(inputs):
                self.interpreter.set_input(array.copy(), index)  # the binding takes only contiguous arrays
            self.interpreter.invoke()
            return [self.interpreter.get_output(index).copy() for index in self.outputs]


class LiteRt:
    """A whole model in LiteRT's reference kernels."""

    name = "LiteRT"

    def __init__(self, model: bytes) -> None:
        runtime = _runtime("ai_edge_litert.interpreter", "ai-edge-litert")
        with _refusals(self.name):
            kernels = runtime.OpResolverType.BUILTIN_REF
            self.interpreter = runtime.Interpreter(model_content=model, experimental_op_resolver_type=kernels)
            self.interpreter.allocate_tensors()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with _refusals(self.name):
            for port, array in zip(self.interpreter.get_input_details(), inputs, strict=True):
                self.interpreter.set_tensor(port["index"], array)
            self.interpreter.invoke()
            return [
                self.interpreter.get_tensor(port["index"]) for port in self.interpreter.get_output_details()
            ]


class Reference:
    """A model whose every operator runs in TFLite Micro if it can. State carries over from run to run."""

    def __init__(self, model: bytes) -> None:
        self.graph = graph = read_model(model)
        engines = [LiteRt if lack(graph, operator) else Micro for operator in graph.operators]
        indivisible = graph.subgraphs or any(tensor.element == "RESOURCE" for tensor in graph.tensors)
        self.stages: list[tuple[Micro | LiteRt, list[int], list[int]]] = []
        if len(set(engines)) <= 1 or indivisible:
            self.stages.append(((LiteRt if LiteRt in engines else Micro)(model), graph.inputs, graph.outputs))
        else:
            for engine, operator in zip(engines, graph.operators, strict=True):
                fed = list(dict.fromkeys(graph.fed_inputs(operator)))
                self.stages.append(
                    (engine(write_model(graph.between(fed, operator.outputs))), fed, operator.outputs)
                )
        self.name = " and ".join(dict.fromkeys(engine.name for engine, _, _ in self.stages))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = {i: tensor.data for i, tensor in enumerate(self.graph.tensors) if tensor.data is not None}
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for engine, fed, written in self.stages:
            for tensor, array in zip(written, engine.run([values[tensor] for tensor in fed]), strict=True):
                shape = self.graph.tensors[tensor].shape  # LiteRT derives its own, and TFLite Micro does not
                values[tensor] = array.reshape(shape) if array.size == math.prod(shape) else array
        return [values[tensor] for tensor in self.graph.outputs]


def run_reference(model: bytes, inputs: Sequence[Array]) -> list[Array]:
    """One inference from fresh state."""
    return Reference(model).run(inputs)


def run_opaque(op: OpaqueOp, operands: Sequence[Array]) -> Array:
    """The result of an operator that rabbet does not model."""
    speller, tensors, fed = Speller(Model(), "t"), [], []
    for value, array in zip(op.operands, operands, strict=True):
        if isinstance(value.owner, ConstOp):  # many kernels insist on constant shapes and axes
            tensors.append(spell(value.owner, speller))
        else:
            tensors.append(speller.result(array.shape, element_of(value)))
            speller.model.inputs.append(tensors[-1])
            fed.append(array)
    speller.model.outputs.append(spell(op, speller, *tensors))
    try:
        return run_reference(write_model(speller.model), fed)[0]
    except RabbetError as error:
        title = op.foreign.data.custom_code or op.foreign.data.builtin
        raise RabbetError(
            f"only TFLite's own kernels can run {title}, and {error}", layer=layer_name(op)
        ) from error


@contextmanager
def _refusals(engine: str) -> Iterator[None]:
    try:
        yield
    # The last three come from damage in tables that only TFLite Micro's binding reads.
    except (RuntimeError, ValueError, struct.error, TypeError, IndexError) as error:
        raise RabbetError(f"{engine} cannot run the model: {error}") from error


def _runtime(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RabbetError(
            f"the {package} package is missing; `pip install 'rabbet[check]'` adds it"
        ) from error
