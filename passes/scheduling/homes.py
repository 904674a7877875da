"""Which buffer holds each tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rabbet.dialects.boxes import Shape
from rabbet.dialects.cascade.plan import Memory, Plan
from rabbet.dialects.mem.buffers import Storage
from rabbet.passes.scheduling.graph import Graph


class Home(NamedTuple):
    owner: int
    """The tensor that the buffer was made for."""
    storage: Storage


def homes_of(graph: Graph, plans: Sequence[Plan], rings: Mapping[int, Shape]) -> list[Home]:
    homes: list[Home] = []
    for index, tensor in enumerate(graph.tensors):
        if tensor.root != index:
            homes.append(homes[tensor.root])
        elif tensor.producer is None:
            homes.append(Home(index, Storage(Memory.CONSTANTS if tensor.constant else Memory.ARENA)))
        elif (overwritten := plans[tensor.producer].overwrites) is not None:
            homes.append(homes[graph.layers[tensor.producer].inputs[overwritten]])
        else:
            plan, ring = plans[tensor.producer], rings.get(index, tensor.shape)
            homes.append(Home(index, Storage(plan.memory, plan.layout, ring if ring != tensor.shape else ())))
    return homes
