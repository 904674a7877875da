"""Keeps some of a model's outputs as its next inputs, which is how ONNX models express state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import BlockArgument, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.recipe import EndType
from rabbet.dialects.npu.signature import Port, functions, input_ports, model_module, output_ports
from rabbet.dialects.npu.types import dtype_of, element_of, shape_of
from rabbet.errors import RabbetError
from rabbet.frontend.names import require_known
from rabbet.passes.npu.rebuilding import users
from rabbet.passes.preparation.ends import retype_input
from rabbet.passes.preparation.fold_qdq.conversions import codes_of, is_quantize
from rabbet.passes.preparation.ports import before_return, place, return_op, returned, set_results
from rabbet.passes.rewriting import apply_patterns


@dataclass(frozen=True)
class CarryState(ModulePass):
    """Makes each named input state, which starts as zero and then holds the output named beside it.

    The caller sees neither any more, unless that would leave the model without outputs.
    """

    name = "carry-state"
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if len(self.inputs) != len(self.outputs):
            raise RabbetError(f"{len(self.inputs)} inputs cannot be paired with {len(self.outputs)} outputs")
        main = functions(op)[0]
        block, results = main.body.block, list(zip(output_ports(main), returned(main), strict=True))
        arguments, states = dict(zip(input_ports(main), main.args, strict=True)), dict[Port, BlockArgument]()
        outputs = [(port, value) for port, value in results if port.name not in self.outputs] or results[:]
        by_name = {port.name: value for port, value in results}
        for input, output in zip(self.inputs, self.outputs, strict=True):
            require_known(input, [port.name for port in arguments if not port.state], "input")
            require_known(output, list(by_name), "output")
            state = Port(input, state=True)
            states[state] = arguments.pop(Port(input))
            _require_alike(input, states[state], output, by_name[output])
            outputs.append((state, by_name[output]))

        # One state may be handed on to another, so they are all returned before any argument moves.
        end = ReturnOp(*(value for _, value in outputs))
        Rewriter.replace_op(return_op(main), end)
        for old in states.values():
            old.replace_all_uses_with(block.insert_arg(old.type, len(block.args)))
            block.erase_arg(old)
        values = list(end.operands)
        block.erase_op(end)
        ports = [*arguments, *states], [port for port, _ in outputs]
        carried = model_module(main.body.detach_block(block), values, *ports)
        Rewriter.replace_op(main, carried.body.block.detach_op(functions(carried)[0]))


def _require_alike(input: str, state: SSAValue, output: str, latest: SSAValue) -> None:
    held, given = (f"{dtype_of(value)} {list(shape_of(value))}" for value in (state, latest))
    if held != given:
        raise RabbetError(f"{output!r} is {given}, so it cannot be the state {input!r}, which is {held}")
    if state.type != latest.type:
        raise RabbetError(f"{output!r} and {input!r} have different scales; quantise them alike")


@dataclass(frozen=True)
class QuantizeState(ModulePass):
    """Keeps float state as the codes that the model makes of it at once, which saves two conversions."""

    name = "quantize-state"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for main in functions(op):
            self._quantize(main)
        apply_patterns(op)

    def _quantize(self, main: FuncOp) -> None:
        for index, port in enumerate(input_ports(main)):
            readers = users(main.args[index])
            types = {reader.results[0].type if is_quantize(reader) else None for reader in readers}
            if not port.state or len(types) != 1 or None in types:
                continue
            retype_input(main, index, port, cast(EndType, dtype_of(readers[0].results[0]).name))
            results, position = returned(main), output_ports(main).index(port)
            latest = codes_of(results[position]) or results[position]
            if latest.type != main.args[index].type:
                latest = place(ConvertOp(latest, element_of(main.args[index])), port, before_return(main))
            results[position] = latest
            set_results(main, results)
