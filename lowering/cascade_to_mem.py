"""From groups of layers on tensors to tiles on buffers, in the order they run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.dma.ops import ReserveOp, StartOp, WaitOp
from rabbet.dialects.mem.buffers import buffer_type
from rabbet.dialects.mem.ops import (
    AllocOp,
    ComputeOp,
    ConstantOp,
    DefineOp,
    InputOp,
    OutputOp,
    PartOp,
    Tile,
    ViewOp,
)
from rabbet.dialects.npu.base import constant_of, layer_location
from rabbet.dialects.npu.signature import functions, input_ports, output_ports
from rabbet.passes.scheduling.graph import Graph, last_layer
from rabbet.passes.scheduling.homes import Home, homes_of
from rabbet.passes.scheduling.tiles import Unrolled


@dataclass(frozen=True)
class CascadeToMem(ModulePass):
    """Gives each tensor a buffer or a ring, states each layer once, and unrolls the groups into tiles."""

    name = "cascade-to-mem"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            lowered = FuncOp(function.sym_name.data, FunctionType.from_lists([], []), _lower(function))
            lowered.attributes = function.attributes
            Rewriter.replace_op(function, lowered)


def _lower(function: FuncOp) -> Region:
    graph, block = Graph(function), Block()
    plans, builder = graph.plans(), Builder(InsertPoint.at_end(block))
    unrolled = Unrolled(graph, graph.nodes, plans)
    buffers = _buffers(builder, graph, homes_of(graph, plans, unrolled.rings))
    definitions = {
        index: _add(
            builder, DefineOp(layer.op.detach_region(0), layer.op.properties), graph.result(index).name
        )
        for index, layer in enumerate(graph.layers)
        if not layer.is_copy
    }
    waits: dict[int, list[WaitOp]] = defaultdict(list)

    def run(step: int) -> None:
        index, box, fresh = unrolled.steps[step]
        layer, tile = graph.layers[index], Tile(box, fresh)
        sources, result = [buffers[source] for source in layer.inputs], buffers[layer.output]
        op: Operation
        if layer.is_copy:
            op = StartOp(sources[0], result, tile)
            waits[unrolled.waits[step]].append(WaitOp(op.token))
        else:
            op = ComputeOp(definitions[index], sources, result, tile)
        op.location = layer.op.location
        builder.insert([op, *waits.pop(step, ())])

    for port, tensor in zip(input_ports(function), graph.inputs, strict=True):
        builder.insert(InputOp(buffers[tensor], port))
    reserved = 0
    for node, span in zip(graph.nodes, unrolled.spans, strict=True):
        if (staging := plans[last_layer(node)].staging) != reserved:
            builder.insert(ReserveOp(reserved := staging))
        for step in span:
            run(step)
    if reserved:
        builder.insert(ReserveOp(0))
    for port, tensor in zip(output_ports(function), graph.outputs, strict=True):
        builder.insert(OutputOp(buffers[tensor], port))
    builder.insert(ReturnOp())
    return Region(block)


def _buffers(builder: Builder, graph: Graph, homes: Sequence[Home]) -> dict[int, SSAValue]:
    """One for each tensor. Those that own their bytes come first, so that the others can refer to them."""
    buffers: dict[int, SSAValue] = {}
    for index in sorted(range(len(homes)), key=lambda index: homes[index].owner != index):
        tensor, (owner, storage) = graph.tensors[index], homes[index]
        type = buffer_type(tensor.value.type, storage)
        if storage.origin:
            buffers[index] = _add(builder, PartOp(buffers[owner], type), tensor.name)
        elif owner != index and buffers[owner].type == type:
            buffers[index] = buffers[owner]
        elif owner != index:
            buffers[index] = _add(builder, ViewOp(buffers[owner], type.tensor), tensor.name)
        elif (data := constant_of(tensor.value)) is not None:
            buffers[index] = _add(builder, ConstantOp(data, type.tensor), tensor.name)
        else:
            buffers[index] = _add(builder, AllocOp(type), tensor.name)
    return buffers


def _add(builder: Builder, op: Operation, layer: str) -> SSAValue:
    op.location = layer_location(layer)
    return builder.insert(op).results[0]
