"""What each layer costs in tiles of various shapes, and each tensor in various storages."""

from __future__ import annotations

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import Shape, round_up
from rabbet.dialects.cascade.plan import Fetch, Layout, Memory
from rabbet.dialects.mem.buffers import BRICK, Storage
from rabbet.dialects.npu.types import Array
from rabbet.passes.scheduling.graph import Graph
from rabbet.targets.backends import layer_model
from rabbet.targets.description import Target
from rabbet.targets.model import Storages

HEIGHTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 16, 24, 32, 64)
"""A stripe of another height is priced in proportion to the next of these."""
DEPTHS = (16, 32, 64, 128, 256, 1 << 30)
"""Channels are sliced evenly, into pieces of at most these. The last leaves them whole."""


class StripePrices(NamedTuple):
    """Of one stripe with all its slices, by the index of its height and of its depth."""

    heights: Array
    copied: Array
    copied_spare: Array
    streamed: Array
    streamed_spare: Array


class Slices(NamedTuple):
    """A layer's weights, cut to each of `DEPTHS`."""

    total: float
    depths: Array
    counts: Array
    largest: Array


class PriceList:
    """Everything is worked out when first asked for."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.models = [None if layer.on_cpu else layer_model(target, layer.body) for layer in graph.layers]
        self.fastest = [self._fastest(tensor) for tensor in range(len(graph.tensors))]
        """The storage of each tensor that stripes are priced with."""
        self.stripes = cache(self._stripes)
        self.slices = cache(self._slices)
        self.exact = cache(self._exact)
        self.surcharge = cache(self._surcharge)

    def alternatives(self, tensor: int) -> list[Storage]:
        """The storages worth trying for a layer's whole result, the fastest first."""
        fastest, held = self.fastest[tensor], self.graph.tensors[tensor]
        found = [fastest]
        assert held.producer is not None
        if fastest.layout == Layout.NHCWB16 and (self.is_padded(tensor) or self.overwritable(held.producer)):
            found.append(Storage(fastest.memory))
        if fastest.memory == Memory.FAST:
            found.append(Storage(Memory.ARENA, fastest.layout))
        return found

    def is_padded(self, tensor: int) -> bool:
        return (
            self.graph.tensors[tensor].size(self.fastest[tensor].layout) > self.graph.tensors[tensor].size()
        )

    def overwritable(self, layer: int) -> int | None:
        """An input that dies with a layer, and whose place its result could take."""
        graph, model, inputs = self.graph, self.models[layer], self.graph.layers[layer].inputs
        if model is None or graph.result(layer).root != graph.layers[layer].output:
            return None
        for index, tensor in enumerate(inputs):
            root = graph.root(tensor)
            alone = all(other == tensor or graph.root(other) is not root for other in inputs)
            if root.last_use == layer and not root.constant and alone and model.can_overwrite(index):
                return index
        return None

    def _fastest(self, index: int) -> Storage:
        tensor = self.graph.root(index)
        if tensor.constant or tensor.shared or tensor.producer is None:
            return Storage(Memory.CONSTANTS if tensor.constant else Memory.ARENA)
        ports = [(tensor.producer, -1)] + [
            (reader, port)
            for reader in tensor.consumers
            for port, source in enumerate(self.graph.layers[reader].inputs)
            if source == index
        ]
        accepted = all(model.accepts_bricks(port) for layer, port in ports if (model := self.models[layer]))
        bricks = accepted and not tensor.reshaped and tensor.shape[3] > 1
        return Storage(self.target.budgeted, Layout.NHCWB16 if bricks else Layout.NHWC)

    def _storages(self, layer: int) -> Storages:
        return tuple(
            self.fastest[t] for t in (*self.graph.layers[layer].inputs, self.graph.layers[layer].output)
        )

    def _slices(self, layer: int) -> Slices:
        model, channels = self.models[layer], self.graph.result(layer).shape[3]
        assert model is not None
        counts = [-(-channels // depth) for depth in DEPTHS]
        depths = [min(round_up(-(-channels // count), BRICK), channels) for count in counts]
        largest = [
            np.add.reduceat(model.weight_bytes, np.arange(0, channels, depth)).max() for depth in depths
        ]
        return Slices(model.weight_bytes.sum(), np.array(depths), np.array(counts), np.array(largest))

    def _stripes(self, layer: int, strips: int, striped: bool) -> StripePrices:
        model, (_, height, width, channels) = self.models[layer], self.graph.result(layer).shape
        assert model is not None
        heights = [rows for rows in HEIGHTS if rows < height and striped] + [height]
        slices = self.slices(layer)
        depths, columns = np.unique(slices.depths, return_inverse=True)
        tiles = np.array(list(product(heights, [-(-width // strips)], depths)))
        memories = [self.target.budgeted, Memory.CONSTANTS] if slices.total else [Memory.CONSTANTS]
        prices = model.prices(tiles, self._storages(layer), memories)
        pieces = (
            channels / slices.depths + slices.counts
        ) / 2  # the last slice is cheaper, but not in proportion
        copied, copied_spare, streamed, streamed_spare = (
            figures.reshape(len(heights), -1)[:, columns] * pieces
            for price in (prices[0], prices[-1])
            for figures in (price.cycles, price.spare)
        )
        return StripePrices(np.array(heights), copied, copied_spare, streamed, streamed_spare)

    def _exact(self, layer: int, tile: Shape, storages: Storages, weights: Fetch) -> tuple[Shape, float]:
        """The best block for a tile, and the tile's cycles."""
        model = self.models[layer]
        assert model is not None
        memory = Memory.CONSTANTS if weights == Fetch.STREAM else self.target.budgeted
        (price,) = model.prices(np.array([tile[1:]]), storages, [memory])
        return tuple(price.blocks[0].tolist()) if price.blocks.any() else (), float(price.cycles[0])

    def _surcharge(self, tensor: int, storage: Storage) -> float:
        """The cycles that a tensor's producer and readers lose when it is not in its fastest storage."""
        graph, total = self.graph, 0.0
        if storage == self.fastest[tensor]:
            return total
        for index, layer in enumerate(
            graph.layers[graph.tensors[tensor].producer : graph.root(tensor).last_use + 1],
            graph.tensors[tensor].producer or 0,
        ):
            ports, usual = (*layer.inputs, layer.output), self._storages(index)
            changed = tuple(
                storage if graph.tensors[t].root == tensor else s for t, s in zip(ports, usual, strict=True)
            )
            if changed != usual:
                shape = graph.result(index).shape
                total += (
                    self.exact(index, shape, changed, Fetch.COPY)[1]
                    - self.exact(index, shape, usual, Fetch.COPY)[1]
                )
        return max(total, 1)
