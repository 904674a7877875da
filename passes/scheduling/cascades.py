"""Estimates a cascade under every policy at once, growing it backward from its last layer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rabbet.dialects.cascade.body import IN_STEP, Slide
from rabbet.dialects.cascade.plan import Layout, Memory
from rabbet.dialects.mem.buffers import ALIGNMENT, Storage, bytes_held
from rabbet.dialects.npu.types import Array
from rabbet.passes.copying.planner import COPY_COMMAND_BYTES
from rabbet.passes.scheduling.graph import Graph
from rabbet.passes.scheduling.policies import Fetchings, Tilings
from rabbet.passes.scheduling.prices import DEPTHS, PriceList

STREAM, COPY, RESIDENT = range(3)
"""In the order of `Fetch`."""
SLACK = 1.03
"""Weights may pack this much larger than estimated."""


class Load(NamedTuple):
    """What some layers take, for each tiling (a row) and each way to fetch weights (a column)."""

    busy: Array
    spare: Array
    """Bytes that a DMA could fetch during `busy`."""
    copied: Array
    upfront: Array
    """Of `copied`, what must have arrived before the work can go on."""
    tail: Array
    """Of `spare`, what comes after the last copy is needed."""
    resident: Array
    slices: Array
    """Bytes to double-buffer the weights that are not resident."""

    def after(self, earlier: Load) -> Load:
        """These layers with another before them."""
        return Load(
            self.busy + earlier.busy,
            self.spare + earlier.spare,
            self.copied + earlier.copied,
            earlier.upfront + np.maximum(self.upfront - earlier.tail, 0),
            np.where(self.copied > 0, self.tail, self.spare + earlier.tail),
            self.resident + earlier.resident,
            np.maximum(self.slices, earlier.slices),
        )


class Decision(NamedTuple):
    """How one layer runs under each policy."""

    rows: Array
    depth: Array
    fetch: Array
    fused: Array
    """With the next layer, along the channels."""


@dataclass
class _Demand:
    """What the readers inside the cascade ask of a tensor.

    When the cascade has finished `r` rows, they have read up to row `r * stride + lead`, and will
    go on from row `r * stride + low`.
    """

    lead: float
    low: Array
    rows: Array
    """The most that one of their tiles advances by."""
    stripes: Array
    lag: Array
    """Rows that are still needed although the cascade has written the rows they correspond to."""
    columns: Slide


class Cascade(NamedTuple):
    first: int
    load: Load
    rings: Array
    lags: dict[int, Array]
    """For each input that is read in step with the result, the share of it that lags behind."""
    decisions: list[Decision]
    """From the last layer to the first."""


def fuses_with_next(graph: Graph, layer: int) -> bool:
    """Whether a layer's result can be made and used a few channels at a time."""
    result, output = graph.result(layer), graph.layers[layer].output
    if result.consumers != [layer + 1] or graph.escapes(output, layer + 1) or result.shape[3] <= DEPTHS[0]:
        return False
    inputs = graph.layers[layer].inputs
    follows = len(inputs) == 1 and graph.keeps_channels(layer, inputs[0])
    return (
        graph.layers[layer + 1].inputs == [output] and graph.keeps_channels(layer + 1, output) and not follows
    )


class Grower:
    def __init__(
        self, prices: PriceList, last: int, tilings: Tilings, fetchings: Fetchings, striped: bool
    ) -> None:
        self.prices, self.graph, self.last = prices, prices.graph, last
        self.tilings, self.fetchings, self.striped = tilings, fetchings, striped
        self.demands: dict[int, _Demand] = {}
        self.unordered: set[int] = set()
        """Tensors that some layer reads in no order that follows its rows."""
        self.nothing = np.zeros_like(tilings.rows, bool)

    def grow(self) -> Iterator[Cascade]:
        """The cascades that end in the last layer, from the shortest on."""
        graph, tilings = self.graph, self.tilings
        zeros = np.zeros_like(tilings.rows, float)
        load, decisions, fused = Load(*[zeros] * 7), list[Decision](), self.nothing
        kept, passing, previous = zeros, zeros, zeros
        demand = _Demand(0, zeros, tilings.rows, zeros, zeros, IN_STEP)
        for layer in range(self.last, -1, -1):
            height = graph.result(layer).shape[1]
            if layer == self.last:
                rows = advance = np.minimum(tilings.rows, height)
                stripes = np.ceil(height / rows)
            else:
                demand = self.demands.pop(graph.layers[layer].output)
                held = np.clip(np.ceil(demand.lead - demand.low + demand.rows), 1, height)
                pieces = np.ceil(demand.rows / tilings.cap)
                rows = np.where(fused, held, np.minimum(np.ceil(demand.rows / pieces), height)).astype(int)
                advance = np.where(fused, demand.rows, rows)
                warm_up = min(max(demand.lead, 0), height)
                stripes = np.where(
                    fused, demand.stripes, np.ceil(warm_up / rows) + np.ceil((height - warm_up) / rows)
                )
                ring, surcharge = self._ring(layer, held, fused, demand.columns)
                # A ring that is emptied by every step shares its bytes with all such but its neighbours.
                passes = fused | ((demand.lead <= demand.low) & (pieces == 1))
                kept, passing = kept + ring * ~passes, np.maximum(passing, ring * passes + previous)
                previous = ring * passes
                load = load._replace(busy=load.busy + surcharge)
            self._pass_on(layer, demand, advance, stripes, fused)

            own, decision = self._load(layer, rows, stripes, fused, fused, demand.columns)
            yield Cascade(layer, load.after(own), kept + passing, self._lags(), [*decisions, decision])

            earlier = graph.layers[layer - 1]
            if (
                not layer
                or earlier.on_cpu
                or earlier.output not in self.demands
                or earlier.output in self.unordered
            ):
                return
            if (
                graph.tensors[earlier.output].root != earlier.output
                or graph.result(self.last).root != graph.layers[self.last].output
            ):
                return
            if any(
                graph.root(tensor).producer == layer - 1 and tensor != earlier.output
                for tensor in (*self.demands, *self.unordered)
            ):
                return
            fused = self._fused(layer - 1)
            if fused.any():
                own, decision = self._load(layer, rows, stripes, self.nothing, fused, demand.columns)
            load, decisions = load.after(own), [*decisions, decision]

    def _fused(self, layer: int) -> Array:
        if not fuses_with_next(self.graph, layer):
            return self.nothing
        demand, result = self.demands[self.graph.layers[layer].output], self.graph.result(layer)
        rows = np.minimum(demand.lead - demand.low + demand.rows, result.shape[1]) * demand.stripes
        sliced = self.prices.slices(layer).counts[self.tilings.fused_depth] > 1
        fused: Array = sliced & (rows <= self.tilings.recompute * result.shape[1])
        return fused

    def _strip_share(self, layer: int, columns: Slide) -> Array:
        """How much of a layer's width one strip needs."""
        width, strips = self.graph.result(layer).shape[2], self.tilings.strips
        halo = (columns.stop - columns.start) * np.where(strips > 2, 1, 0.5)
        share: Array = np.minimum(1 / strips + halo / width, 1)
        return share

    def _ring(self, layer: int, rows: Array, fused: Array, columns: Slide) -> tuple[Array, Array | float]:
        """Its bytes, and the cycles that a thrifty layout costs. A tensor that escapes has no ring."""
        tensor, result = self.graph.layers[layer].output, self.graph.result(layer)
        if self.graph.escapes(tensor, self.last):
            return np.zeros_like(rows), 0
        fastest, surcharge = self.prices.fastest[tensor], np.zeros_like(rows)
        row = np.full_like(rows, bytes_held(result.shape[2:], fastest.layout, result.element_bytes))
        if self.prices.is_padded(tensor) and self.tilings.thrifty.any():
            thrifty = self.tilings.thrifty & ~fused
            row[thrifty] = bytes_held(result.shape[2:], Layout.NHWC, result.element_bytes)
            surcharge = thrifty * self.prices.surcharge(tensor, Storage(fastest.memory))
        depth = self.prices.slices(layer).depths[self.tilings.fused_depth]
        row = np.where(fused, result.shape[2] * depth * result.element_bytes, row)
        return rows * row * self._strip_share(layer, columns), surcharge

    def _pass_on(self, layer: int, demand: _Demand, advance: Array, stripes: Array, fused: Array) -> None:
        """Records what a layer asks of its inputs."""
        graph, body = self.graph, self.graph.layers[layer].body
        resumes = np.where(fused, demand.low, demand.lead)
        for tensor, slide, across in zip(
            graph.layers[layer].inputs, body.slides(1), body.slides(2), strict=True
        ):
            _, height, width, _ = graph.tensors[tensor].shape
            if body.shape[1] == 1:
                slide = Slide(height, 0, 0)
            if slide is None:
                self.unordered.add(tensor)
                continue
            low, rows = (
                resumes * slide.stride + slide.start,
                np.minimum(np.ceil(advance * slide.stride), height),
            )
            lag = rows * (layer == self.last) - low
            columns = demand.columns.then(across) if across else Slide(0, 0, 2 * width)
            asked = _Demand(demand.lead * slide.stride + slide.stop, low, rows, stripes, lag, columns)
            if other := self.demands.get(tensor):
                asked = _Demand(
                    max(asked.lead, other.lead),
                    np.minimum(low, other.low),
                    np.maximum(rows, other.rows),
                    stripes,
                    np.maximum(lag, other.lag),
                    columns.joined(other.columns),
                )
            self.demands[tensor] = asked

    def _lags(self) -> dict[int, Array]:
        in_order = (self.tilings.strips == 1) & (self.tilings.rows < self.graph.result(self.last).shape[1])
        return {
            tensor: np.where(in_order, np.clip(demand.lag / self.graph.tensors[tensor].shape[1], 0, 1), 1)
            for tensor, demand in self.demands.items()
            if tensor not in self.unordered
        }

    def _load(
        self, layer: int, rows: Array, stripes: Array, leads: Array, fused: Array, columns: Slide
    ) -> tuple[Load, Decision]:
        """One layer's. It is `fused` with a neighbour, and the first of the pair where it `leads`."""
        prices, fetchings, strips = self.prices, self.fetchings, self.tilings.strips
        slices, height, whole = prices.slices(layer), self.graph.result(layer).shape[1], len(DEPTHS) - 1
        fetch = np.where(
            slices.total <= fetchings.resident, RESIDENT, np.where(fetchings.slice, COPY, STREAM)
        )
        fetch *= slices.total > 0
        largest_fitting = np.maximum(np.searchsorted(slices.largest, fetchings.slice, "right") - 1, 0)
        depth = np.where(fused, self.tilings.fused_depth, np.where(fetch == COPY, largest_fitting, whole))

        figures = np.zeros((4, *depth.shape))
        for count in np.unique(strips).tolist():
            table, chosen = prices.stripes(layer, count, self.striped), strips[:, 0] == count
            index = np.searchsorted(table.heights, rows[chosen])
            figures[:, chosen] = np.stack(table[1:])[:, index, depth[chosen]] * (
                rows[chosen] / table.heights[index]
            )
        # The last stripe is shorter, which saves its arithmetic but not its weights.
        passes = stripes * strips
        full = (
            np.where(leads, stripes, (height / rows + stripes) / 2)
            * strips
            * strips
            * self._strip_share(layer, columns)
        )
        streams = (fetch == STREAM) & (slices.total > 0)
        busy = np.where(streams, figures[2] * np.maximum(full, (full + passes) / 2), figures[0] * full)
        spare = np.where(streams, figures[3], figures[1]) * full

        source = prices.target.device(Memory.CONSTANTS)
        pieces, piece = slices.counts[depth], slices.largest[depth]
        once = slices.total + pieces * (COPY_COMMAND_BYTES + source.read_latency * source.bytes_per_cycle)
        copies, keeps = fetch == COPY, fetch == RESIDENT
        # Only two slices can be fetched ahead, so other layers' time does not hide the rest.
        waiting = np.maximum((once - 2 * piece) * (passes - 1) - spare * (1 - 1 / passes), 0) * copies
        load = Load(
            busy + waiting / source.bytes_per_cycle,
            spare + waiting,
            once * np.where(copies, passes, keeps),
            (copies | keeps) * once / pieces,
            spare / np.where(copies, pieces * passes, np.where(keeps & (passes == 1), pieces, 1)),
            keeps * (slices.total * SLACK + 3 * ALIGNMENT * pieces),
            copies * np.minimum(pieces * passes, 2) * (piece * SLACK + 3 * ALIGNMENT),
        )
        return load, Decision(rows, slices.depths[depth], fetch, leads)
