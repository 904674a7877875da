"""LSTM, GRU and RNN, unrolled over time. The state comes in and goes out as ordinary tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from rabbet.dialects.npu.elementwise import SubOp
from rabbet.dialects.npu.types import Array, shape_of
from rabbet.frontend.onnx.builder import refuse_unless
from rabbet.frontend.onnx.node import Node, imports
from rabbet.frontend.onnx.operators.elementwise import CURVES

State = list[SSAValue]
"""The hidden state, and for an LSTM the cell state too. Each is `[batch, hidden]`."""


@dataclass
class _Cell:
    """One direction. Each gate has its own products, so that calibration gives each its own scale."""

    node: Node
    weights: list[Array]
    recurrence: list[Array]
    biases: list[Array]
    """Those of the weights, then those of the recurrence."""
    activations: list[str]
    limit: float | None
    linear_before_reset: bool

    def from_input(self, gate: int, x: SSAValue) -> SSAValue:
        return self._dense(x, self.weights[gate], self.biases[gate])

    def from_state(self, gate: int, hidden: SSAValue) -> SSAValue:
        return self._dense(hidden, self.recurrence[gate], self.biases[len(self.weights) + gate])

    def _dense(self, x: SSAValue, weights: Array, bias: Array) -> SSAValue:
        return self.node.add(self.node.dense(x, self.node.value(weights)), bias)

    def activate(self, which: int, x: SSAValue) -> SSAValue:
        name = self.activations[which]
        refuse_unless(name in ("Relu", "Sigmoid", "Tanh"), f"the activation {name}")
        return self.node.clamp(x, 0.0, None) if name == "Relu" else self.node.activate(x, CURVES[name])

    def gate(self, activation: int, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        total = self.node.add(lhs, rhs)
        return self.activate(
            activation, self.node.clamp(total, -self.limit, self.limit) if self.limit else total
        )

    def rnn_step(self, inputs: list[SSAValue], state: State) -> State:
        return [self.gate(0, inputs[0], self.from_state(0, state[0]))]

    def gru_step(self, inputs: list[SSAValue], state: State) -> State:
        node, (hidden,) = self.node, state
        update, reset = (self.gate(0, inputs[gate], self.from_state(gate, hidden)) for gate in range(2))
        if self.linear_before_reset:
            recalled = node.mul(reset, self.from_state(2, hidden))
        else:
            recalled = self.from_state(2, node.mul(reset, hidden))
        candidate = self.gate(1, inputs[2], recalled)
        return [node.add(candidate, node.mul(update, node.binary(SubOp, hidden, candidate)))]

    def lstm_step(self, inputs: list[SSAValue], state: State) -> State:
        node, (hidden, cell) = self.node, state
        admit, emit, keep, candidate = (
            self.gate(int(gate == 3), inputs[gate], self.from_state(gate, hidden)) for gate in range(4)
        )
        cell = node.add(node.mul(keep, cell), node.mul(admit, candidate))
        return [node.mul(emit, self.activate(2, cell)), cell]


@dataclass(frozen=True)
class _Kind:
    gates: int
    states: int
    activations: list[str]
    step: Callable[[_Cell, list[SSAValue], State], State]


_KINDS = {
    "RNN": _Kind(1, 1, ["Tanh"], _Cell.rnn_step),
    "GRU": _Kind(3, 1, ["Sigmoid", "Tanh"], _Cell.gru_step),
    "LSTM": _Kind(4, 2, ["Sigmoid", "Tanh", "Tanh"], _Cell.lstm_step),
}


@imports(*_KINDS)
def recurrent(node: Node) -> list[SSAValue]:
    kind, batch_first = _KINDS[node.proto.op_type], node.attribute("layout", 0)
    refuse_unless(not node.attribute("input_forget", 0), "input_forget = 1")
    refuse_unless(node.optional(7) is None or not node.constant(7).any(), "peepholes")

    def time_major(x: SSAValue) -> SSAValue:
        return node.move_axis(x, 0, batch_first)

    sequence = time_major(node.input())
    steps, batch, _ = shape_of(sequence)
    refuse_unless(set(node.setting("sequence_lens", 4, [steps])) == {steps}, "sequences of several lengths")
    rows, cells = node.reshape(sequence, (steps * batch, -1)), _cells(node, kind)
    zeros = np.zeros((len(cells), batch, node.constant(2).shape[2]), np.float32)
    initial = [
        node.split(
            node.value(zeros) if node.optional(at) is None else time_major(node.input(at)), 0, len(cells)
        )
        for at in range(5, 5 + kind.states)
    ]
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    histories, finals = [], []
    for cell, reverse, *start in zip(
        cells, backward[node.attribute("direction", "forward")], *initial, strict=True
    ):
        # What the input adds to a gate does not depend on the state, so one product covers all the steps.
        inputs = [node.split(cell.from_input(gate, rows), 0, steps) for gate in range(kind.gates)]
        state, history = [node.reshape(part, (batch, -1)) for part in start], {}
        for step in range(steps)[:: -1 if reverse else 1]:
            state = kind.step(cell, [gate[step] for gate in inputs], state)
            history[step] = state[0]
        joined = node.concat([history[step] for step in range(steps)], 0)
        histories.append(node.reshape(joined, (steps, 1, batch, -1)))
        finals.append([node.reshape(part, (1, batch, -1)) for part in state])
    outputs = node.move_axis(node.concat(histories, 1), 2, 0 if batch_first else 2)
    return [outputs, *(time_major(node.concat(parts, 0)) for parts in zip(*finals, strict=True))]


def _cells(node: Node, kind: _Kind) -> list[_Cell]:
    node.ignore("hidden_size")
    weights, recurrence = node.constant(1), node.constant(2)
    directions, rows, _ = weights.shape
    biases = np.zeros((directions, 2 * rows), np.float32) if node.optional(3) is None else node.constant(3)
    names = [name.decode() for name in node.attribute("activations", [])] or kind.activations * directions
    limit, linear_before_reset = node.attribute("clip"), node.attribute("linear_before_reset", 0)
    return [
        _Cell(
            node,
            np.split(weights[direction], kind.gates),
            np.split(recurrence[direction], kind.gates),
            np.split(biases[direction], 2 * kind.gates),
            names[direction * len(kind.activations) :],
            limit,
            linear_before_reset,
        )
        for direction in range(directions)
    ]
