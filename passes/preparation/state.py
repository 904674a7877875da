"""Keeps some of a model's outputs as its next inputs, which is how ONNX models express state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from rabbet.dialects.npu.base import layer_location
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.recipe import EndType
from rabbet.dialects.npu.signature import Port, functions, input_ports, model_module, output_ports
from rabbet.dialects.npu.types import dtype_of, element_of, shape_of
from rabbet.errors import RabbetError
from rabbet.frontend.names import require_known
from rabbet.passes.npu.rebuilding import users
from rabbet.passes.preparation.ends import before_return, retype_input
from rabbet.passes.preparation.fold_qdq.conversions import codes_of, is_quantize
from rabbet.passes.preparation.ports import returned, set_results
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
        main = functions(op)[0]
        block, results = main.body.block, list(zip(output_ports(main), returned(main), strict=True))
        arguments = dict(zip(input_ports(main), main.args, strict=True))
        outputs = [(port, value) for port, value in results if port.name not in self.outputs] or results[:]
        for input, output in zip(self.inputs, self.outputs, strict=True):
            require_known(input, [port.name for port in arguments if not port.state], "input")
            require_known(output, [port.name for port, _ in results], "output")
            old, latest = arguments.pop(Port(input)), {port.name: value for port, value in results}[output]
            held, given = (f"{dtype_of(value)} {list(shape_of(value))}" for value in (old, latest))
            if held != given:
                raise RabbetError(
                    f"{output!r} is {given}, so it cannot be the state {input!r}, which is {held}"
                )
            if old.type != latest.type:
                raise RabbetError(f"{output!r} and {input!r} have different scales; quantise them alike")
            # State comes after the other inputs and outputs.
            state = Port(input, state=True)
            new = arguments[state] = block.insert_arg(old.type, len(block.args))
            old.replace_all_uses_with(new)
            block.erase_arg(old)
            outputs = [(port, new if value is old else value) for port, value in [*outputs, (state, latest)]]

        assert block.last_op is not None
        block.erase_op(block.last_op)
        ports, values = zip(*outputs, strict=True)
        carried = model_module(main.body.detach_block(block), values, list(arguments), ports)
        Rewriter.replace_op(main, carried.body.block.detach_op(functions(carried)[0]))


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
                convert = ConvertOp(latest, element_of(main.args[index]))
                convert.location = layer_location(port.name)
                Rewriter.insert_op(convert, before_return(main))
                latest = convert.result
            results[position] = latest
            set_results(main, results)
