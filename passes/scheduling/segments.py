"""For each run of layers, the few ways to run it that no other beats on both memory and time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.npu.types import Array
from rabbet.passes.scheduling.cascades import Cascade, Grower, fuses_with_next
from rabbet.passes.scheduling.policies import Effort, Fetchings, Tilings
from rabbet.passes.scheduling.prices import PriceList

LONGEST_CASCADE = 24


class Options(NamedTuple):
    """One entry for each way to run a segment. The first five are as in `Load`."""

    busy: Array
    spare: Array
    copied: Array
    upfront: Array
    tail: Array
    staging: Array
    rings: Array
    lag: Array
    """The share of the main input that the result cannot overlap."""
    tiling: Array
    fetching: Array


@dataclass(frozen=True)
class Segment:
    first: int
    last: int
    options: Options
    main: int | None
    """The largest tensor that dies here, which the result may overlap."""
    escaping: list[int]
    """Results of inner layers that later segments read."""
    overwrites: int | None = None
    """The position of the main input, if the only layer could work in place."""


def overlapped(input: Array | int, result: int, lag: Array) -> Array:
    """The bytes that an input and a result take together."""
    size: Array = np.maximum(input + lag * result, result + lag * input)
    return size


class Segments:
    """`ending[j]` are the segments whose last layer is `j`."""

    def __init__(self, prices: PriceList, effort: Effort, roomy: int = 0) -> None:
        """Layers whose inputs and results take under `roomy` bytes are not cascaded for their own sake."""
        self.prices, self.graph = prices, prices.graph
        self.fetchings = Fetchings.of(prices.target.copies_weights)
        self.crowded = [effort > Effort.LAYERS and size > roomy for size in self.footprints(prices)]
        self.efforts = [
            effort if any(self.crowded[max(last - 3, 0) : last + 2]) else Effort.LAYERS
            for last in range(len(self.graph.layers))
        ]
        self.ending = [list(self._ending(last)) for last in range(len(self.graph.layers))]

    @staticmethod
    def footprints(prices: PriceList) -> list[int]:
        """The bytes that are live in the budgeted memory, if each layer runs whole."""
        graph = prices.graph
        changes = np.zeros(len(graph.layers) + 2, int)
        for index, (tensor, storage) in enumerate(zip(graph.tensors, prices.fastest, strict=True)):
            if tensor.root == index and storage.memory == prices.target.budgeted:
                changes[tensor.producer or 0] += tensor.size(storage.layout)
                changes[tensor.last_use + 1] -= tensor.size(storage.layout)
        return list(changes.cumsum()[:-2].tolist())

    def tilings(self, last: int) -> Tilings:
        nearby = range(max(last - LONGEST_CASCADE + 1, 0), last)
        on_npu = [layer for layer in nearby if not self.graph.layers[layer].on_cpu]
        return Tilings.of(
            self.graph.result(last).shape[1],
            self.graph.result(last).shape[2],
            self.efforts[last],
            any(fuses_with_next(self.graph, layer) for layer in on_npu),
            any(self.prices.is_padded(self.graph.layers[layer].output) for layer in on_npu),
        )

    def replay(self, segment: Segment, option: int) -> tuple[Tilings, Cascade]:
        """One option again, with its decisions."""
        tiling = self.tilings(segment.last).only(int(segment.options.tiling[option]))
        fetching = self.fetchings.only(int(segment.options.fetching[option]))
        grower = Grower(
            self.prices, segment.last, tiling, fetching, self.efforts[segment.last] > Effort.LAYERS
        )
        return tiling, next(cascade for cascade in grower.grow() if cascade.first == segment.first)

    def _ending(self, last: int) -> Iterator[Segment]:
        graph = self.graph
        if graph.layers[last].on_cpu:
            yield Segment(
                last, last, Options(*np.zeros((len(Options._fields), 1)))._replace(lag=np.ones(1)), None, []
            )
            return
        striped = self.efforts[last] > Effort.LAYERS
        grower = Grower(self.prices, last, self.tilings(last), self.fetchings, striped)
        smallest_cut = np.inf
        for cascade in islice(grower.grow(), LONGEST_CASCADE if striped else 1):
            if cascade.rings.min() > smallest_cut:  # storing one tensor whole would take less
                return
            yield self._segment(cascade, last)
            sources = {graph.tensors[tensor].root for tensor in grower.demands}
            smallest_cut = min(smallest_cut, sum(graph.tensors[root].size() for root in sources))

    def _segment(self, cascade: Cascade, last: int) -> Segment:
        graph, prices, load = self.graph, self.prices, cascade.load
        layers = graph.layers[cascade.first : last + 1]
        escaping = [layer.output for layer in layers[:-1] if graph.escapes(layer.output, last)]
        read = [tensor for layer in layers for tensor in layer.inputs]
        dying = [
            tensor
            for tensor in cascade.lags
            if graph.root(tensor).last_use <= last and prices.fastest[tensor].memory != Memory.CONSTANTS
            if all(other == tensor or graph.root(other) is not graph.root(tensor) for other in read)
        ]
        overwrites = prices.overwritable(last) if len(layers) == 1 else None
        main = max(dying, key=lambda tensor: graph.tensors[tensor].size(), default=None)
        if overwrites is not None:
            main = layers[0].inputs[overwrites]
        lag = cascade.lags.get(main, 1) if main is not None else 1

        staging = load.resident + load.slices
        memory = cascade.rings + staging
        if main is not None:
            memory = memory + overlapped(
                graph.tensors[main].size(), graph.result(last).size(), np.asarray(lag)
            )
        rate = prices.target.device(Memory.CONSTANTS).bytes_per_cycle
        cold = load.busy + np.maximum(load.upfront, load.copied - load.spare + load.tail) / rate
        warm = load.busy + np.maximum(load.copied - staging - load.spare, 0) / rate
        starved = cold + (load.copied - load.spare) / rate / 2
        chosen = _undominated(memory, [cold, warm, starved])
        tiling, fetching = np.divmod(chosen, memory.shape[1])
        columns = [
            np.broadcast_to(column, memory.shape)[tiling, fetching]
            for column in (*load[:5], staging, cascade.rings, lag)
        ]
        root = None if main is None else graph.tensors[main].root
        return Segment(
            cascade.first, last, Options._make([*columns, tiling, fetching]), root, escaping, overwrites
        )


def _undominated(memory: Array, times: list[Array]) -> Array:
    """The flat indices that are faster, by one of the measures, than everything smaller."""
    order = np.argsort(memory, axis=None, kind="stable")
    keep = np.zeros(len(order), bool)
    for time in times:
        best = np.minimum.accumulate(np.broadcast_to(time, memory.shape).ravel()[order])
        keep |= np.diff(best, prepend=np.inf) < 0
    return order[keep]
