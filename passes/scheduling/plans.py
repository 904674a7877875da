"""Spells out a route as a plan for each layer."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import Fetch, Layout, Loop, Plan
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.passes.scheduling.routes import Choice, Route
from rabbet.passes.scheduling.segments import Segments

ROWS, COLUMNS, CHANNELS = 1, 2, 3


def plans_of(route: Route, segments: Segments) -> list[Plan]:
    """The plans have no blocks yet."""
    graph, plans = segments.graph, list[Plan]()
    # Results take turns at the low and the high end of memory. One at the high end is written from its
    # last row on, so that it grows toward its input from the side that the input gives up first.
    lies_low: dict[int | None, bool] = {}
    for choice in route.choices():
        segment = choice.segment
        input_low = lies_low.get(segment.main, False)
        lies_low[graph.result(segment.last).root] = input_low if choice.in_place else not input_low
        if graph.layers[segment.last].on_cpu:
            plans.append(Plan(graph.result(segment.last).shape))
        else:
            plans += _segment_plans(
                choice, segments, reverse=input_low and segment.options.lag[choice.option] < 1
            )
    return plans


def _segment_plans(choice: Choice, segments: Segments, reverse: bool) -> Iterator[Plan]:
    graph, prices, segment = segments.graph, segments.prices, choice.segment
    tiling, cascade = segments.replay(segment, choice.option)
    layers = range(segment.first, segment.last + 1)
    decisions = dict(zip(layers, reversed(cascade.decisions), strict=True))
    strips = tiling.strips.item()
    pair = len(layers) == 2 and decisions[segment.first].fused.item()
    striped = any(
        decision.rows.item() < graph.result(layer).shape[ROWS] for layer, decision in decisions.items()
    )

    loops = [Loop(segment.last, COLUMNS)] * (strips > 1)
    loops += [Loop(segment.last, ROWS, bool(reverse))] * (striped or (len(layers) > 1 and not pair))
    for layer, decision in decisions.items():
        result, tensor, is_last = graph.result(layer), graph.layers[layer].output, layer == segment.last
        leads, follows = decision.fused.item(), layer > segment.first and decisions[layer - 1].fused.item()
        storage = choice.storage if is_last else prices.fastest[tensor]
        thrifty = tiling.thrifty.item() and not (is_last or leads or tensor in segment.escaping)
        width = -(-result.shape[COLUMNS] // strips) if is_last else result.shape[COLUMNS]
        yield Plan(
            tile=(1, decision.rows.item(), width, decision.depth.item()),
            weights=list(Fetch)[decision.fetch.item()],
            memory=storage.memory,
            layout=Layout.NHWC if thrifty and prices.is_padded(tensor) else storage.layout,
            overwrites=segment.overwrites if choice.in_place and not loops else None,
            staging=round_up(math.ceil(segment.options.staging[choice.option]), ALIGNMENT) * is_last,
            loops=(*loops, *[Loop(layer + leads, CHANNELS)] * (leads or follows)),
        )
