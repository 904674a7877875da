"""Reads and replaces what a function takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.builder import Builder
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import InsertPoint

from rabbet.dialects.npu.base import NpuOp, layer_location
from rabbet.dialects.npu.signature import Port, input_ports


def returned(function: FuncOp) -> list[SSAValue]:
    return list(return_op(function).operands)


def set_results(function: FuncOp, results: Sequence[SSAValue]) -> None:
    """Also brings the function's type up to date. Results beyond the former ones have no names."""
    return_op(function).operands = results
    function.update_function_type()  # type: ignore[no-untyped-call]
    if function.res_attrs:
        unnamed = [DictionaryAttr({})] * (len(results) - len(function.res_attrs))
        function.res_attrs = ArrayAttr([*function.res_attrs, *unnamed])


def return_op(function: FuncOp) -> ReturnOp:
    end = function.get_return_op()
    assert end is not None
    return end


def place(op: NpuOp, port: Port, point: InsertPoint) -> SSAValue:
    """Inserts an operator that serves an input or an output, and names it after that."""
    op.location = layer_location(port.name)
    return Builder(point).insert(op).result


def replace_input(function: FuncOp, index: int, new: Attribute, restore: Callable[[SSAValue], NpuOp]) -> None:
    """Gives an input another type. Its readers get the old type back from a new operator."""
    block, port = function.body.block, input_ports(function)[index]
    restored = place(restore(block.insert_arg(new, index)), port, InsertPoint.at_start(block))
    block.args[index + 1].replace_all_uses_with(restored)
    block.erase_arg(block.args[index + 1])


def before_return(function: FuncOp) -> InsertPoint:
    return InsertPoint.before(return_op(function))
