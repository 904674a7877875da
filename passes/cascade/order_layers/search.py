"""The order of some steps in which the fewest bytes are live at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import pairwise
from typing import NamedTuple

TRIES_PER_PLACE = 256
"""How many steps are tried for each place in the order. A search that needs no more is exact."""
WORTH_A_CHANGE = 0.9
"""Of the peak, unless the change also brings a chain together."""


class Step(NamedTuple):
    """Tensors are numbers."""

    reads: frozenset[int]
    writes: int


class _Way(NamedTuple):
    """The start of an order. Its first fields say how good it is."""

    peak: int
    live: int
    """Like `peak`, relative to what was live before the first step."""
    done: int
    """A bit for each chain."""
    ready: tuple[int, ...]
    last: int
    earlier: _Way | None


class Region:
    """Steps in an order that works. `lasting` tensors are still needed after them all."""

    def __init__(self, steps: Sequence[Step], sizes: Mapping[int, int], lasting: Set[int]) -> None:
        self.steps, self.sizes, self.lasting = steps, sizes, lasting
        self.writer = {step.writes: at for at, step in enumerate(steps)}
        self.readers: dict[int, list[int]] = defaultdict(list)
        for at, step in enumerate(steps):
            for tensor in step.reads:
                self.readers[tensor].append(at)

    def best_order(self) -> list[int]:
        """The given order stays unless another is clearly better, and no worse with cascades or without.

        Changing it is not free: it also decides which weights can be fetched during which layers.
        """
        best = given = list(range(len(self.steps)))
        limits, links = self.peaks(given), self.links()
        least = sum(limits) * (WORTH_A_CHANGE if self.joined(given) == links else 1)
        for order in (self.searched_order(), self._without(links).searched_order()):
            peaks = self.peaks(order)
            if sum(peaks) <= least and all(peak <= most for peak, most in zip(peaks, limits, strict=True)):
                best, least = order, sum(peaks)
        return best

    def searched_order(self) -> list[int]:
        """The order with the lowest peak, of those that keep each chain together."""
        return _Search(self).order()

    def peaks(self, order: Sequence[int]) -> tuple[int, int]:
        """With whole tensors, and if what passes between neighbours in a chain takes no room."""
        return self._peak(order), self._without(self.joined(order))._peak(order)

    def links(self) -> set[int]:
        """The steps after which a chain goes on."""
        return {link for link in map(self.link_before, range(len(self.steps))) if link is not None}

    def joined(self, order: Sequence[int]) -> set[int]:
        """The links that an order leaves together, so that they can cascade."""
        return {before for before, at in pairwise(order) if self.link_before(at) == before}

    def _without(self, links: Set[int]) -> Region:
        sizes = {tensor: self.sizes[tensor] for tensor in (*self.readers, *self.writer)}
        return Region(self.steps, sizes | {self.steps[link].writes: 0 for link in links}, self.lasting)

    def _peak(self, order: Sequence[int]) -> int:
        unread = {tensor: len(readers) for tensor, readers in self.readers.items()}
        peak = live = sum(self.sizes[tensor] for tensor in unread if tensor not in self.writer)
        for step in (self.steps[at] for at in order):
            live += self.sizes[step.writes]
            peak = max(peak, live)
            for tensor in step.reads:
                unread[tensor] -= 1
                live -= self.sizes[tensor] * (not unread[tensor] and tensor not in self.lasting)
        return peak

    def link_before(self, at: int) -> int | None:
        """The step whose result is all that this one reads, if nothing else reads it."""
        if len(self.steps[at].reads) != 1:
            return None
        (tensor,) = self.steps[at].reads
        return (
            self.writer.get(tensor) if self.readers[tensor] == [at] and tensor not in self.lasting else None
        )


class _Search:
    """Dynamic programming over the sets of chains that have run, which keeps the best sets of each size."""

    def __init__(self, region: Region) -> None:
        self.region, self.chains = region, list[list[int]]()
        chain_of: dict[int, int] = {}
        for at in range(len(region.steps)):
            if (link := region.link_before(at)) is None:
                self.chains.append([])
            chain_of[at] = len(self.chains) - 1 if link is None else chain_of[link]
            self.chains[chain_of[at]].append(at)
        steps, sizes = region.steps, region.sizes
        self.reads = [steps[chain[0]].reads for chain in self.chains]
        self.sizes = [[sizes[steps[at].writes] for at in chain] for chain in self.chains]
        self.humps = [max(map(sum, zip([0, *own], own, strict=False))) for own in self.sizes]
        self.readers = {tensor: _bits(chain_of[at] for at in own) for tensor, own in region.readers.items()}
        self.needs = [
            _bits(chain_of[region.writer[t]] for t in own if t in region.writer) for own in self.reads
        ]
        self.feeds = [
            [chain_of[at] for at in region.readers.get(steps[own[-1]].writes, ())] for own in self.chains
        ]

    def order(self) -> list[int]:
        ways = [_Way(0, 0, 0, tuple(at for at, needs in enumerate(self.needs) if not needs), -1, None)]
        for _ in self.chains:
            best: dict[int, _Way] = {}
            for _, way in zip(range(TRIES_PER_PLACE), self._longer(ways), strict=False):
                if way.done not in best or way.peak < best[way.done].peak:
                    best[way.done] = way
            ways = sorted(best.values(), key=lambda way: (way.peak, way.live))
        way, backward = ways[0], list[int]()
        while way.earlier:
            backward += reversed(self.chains[way.last])
            way = way.earlier
        return backward[::-1]

    def _longer(self, ways: Sequence[_Way]) -> Iterator[_Way]:
        """What has just become ready comes first, so that among equals a branch is followed to its end."""
        for way in ways:
            for place, chain in enumerate(way.ready):
                done, sizes = way.done | 1 << chain, self.sizes[chain]
                dying = (t for t in self.reads[chain] if not self.readers[t] & ~done)
                left = way.live - sum(self.region.sizes[t] for t in dying if t not in self.region.lasting)
                fed = (later for later in self.feeds[chain] if not self.needs[later] & ~done)
                ready = *fed, *way.ready[:place], *way.ready[place + 1 :]
                peak = max(way.peak, way.live + sizes[0], left + self.humps[chain])
                yield _Way(peak, left + sizes[-1], done, ready, chain, way)


def _bits(places: Iterable[int]) -> int:
    return sum({1 << place for place in places})
