"""From groups of layers on tensors to tiles on buffers, in the order they run."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import FunctionType, ModuleOp, i8
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.dma.ops import ReserveOp
from rabbet.dialects.mem.buffers import Storage, buffer_type
from rabbet.dialects.mem.ops import AllocOp, ComputeOp, ConstantOp, DefineOp, InputOp, OutputOp, Tile, ViewOp
from rabbet.dialects.npu.base import constant_of, layer_location
from rabbet.dialects.npu.signature import functions, input_ports, output_ports
from rabbet.dialects.npu.types import tensor_type
from rabbet.passes.scheduling.graph import Graph, last_layer
from rabbet.passes.scheduling.homes import homes_of
from rabbet.passes.scheduling.tiles import Unrolled
from rabbet.targets.description import Target, target_of


@dataclass(frozen=True)
class CascadeToMem(ModulePass):
    """Gives each tensor a buffer or a ring, states each layer once, and unrolls the groups into tiles."""

    name = "cascade-to-mem"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            lowered = FuncOp(
                function.sym_name.data, FunctionType.from_lists([], []), _lower(function, target_of(op))
            )
            lowered.attributes = function.attributes
            Rewriter.replace_op(function, lowered)


def _lower(function: FuncOp, target: Target) -> Region:
    graph, block = Graph(function), Block()
    plans, builder = graph.plans(), Builder(InsertPoint.at_end(block))
    unrolled = Unrolled(graph, graph.nodes, plans)

    def add(op: Operation, name: str) -> SSAValue:
        op.location = layer_location(name)
        return builder.insert(op).results[0]

    buffers: list[SSAValue] = []
    for index, (tensor, home) in enumerate(
        zip(graph.tensors, homes_of(graph, plans, unrolled.rings), strict=True)
    ):
        if home.owner != index:
            owner = buffers[home.owner]
            same = graph.tensors[home.owner].value.type == tensor.value.type
            buffers.append(owner if same else add(ViewOp(owner, tensor.value.type), tensor.name))
        elif (data := constant_of(tensor.value)) is not None:
            buffers.append(add(ConstantOp(data, tensor.value.type), tensor.name))
        else:
            buffers.append(add(AllocOp(buffer_type(tensor.value.type, home.storage)), tensor.name))
    definitions = [
        add(DefineOp(layer.op.detach_region(0), layer.op.properties), graph.tensors[layer.output].name)
        for layer in graph.layers
    ]

    for port, tensor_index in zip(input_ports(function), graph.inputs, strict=True):
        builder.insert(InputOp(buffers[tensor_index], port))
    for node, span in zip(graph.nodes, unrolled.spans, strict=True):
        staging, size = [], plans[last_layer(node)].staging
        if size:
            type = buffer_type(tensor_type([size], i8), Storage(target.budgeted))
            staging.append(add(AllocOp(type), f"weights of {graph.result(last_layer(node)).name}"))
        builder.insert([ReserveOp(buffer) for buffer in staging])
        for index, box, fresh in unrolled.steps[span.start : span.stop]:
            layer = graph.layers[index]
            sources = [buffers[source] for source in layer.inputs]
            tile = builder.insert(
                ComputeOp(definitions[index], sources, buffers[layer.output], Tile(box, fresh))
            )
            tile.location = layer.op.location
        builder.insert([ReserveOp(buffer) for buffer in staging])
    for port, tensor_index in zip(output_ports(function), graph.outputs, strict=True):
        builder.insert(OutputOp(buffers[tensor_index], port))
    builder.insert(ReturnOp())
    return Region(block)
