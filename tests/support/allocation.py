"""Random allocation problems, and checks by brute force."""

from itertools import count, pairwise, permutations
from operator import add

import numpy as np

from rabbet.dialects.mem.liveness import Lifetime, Touch


def solid(size, first, last):
    return Lifetime.of(size, [Touch(first, 0, size), Touch(last, 0, size)])


def scattered(chance, buffers, times):
    """Buffers touched in any rows at any times, so that they fill, drain and lie dead in between."""
    lifetimes = []
    for _ in range(buffers):
        rows, touches = chance.randint(1, 8), []
        for time in sorted(chance.sample(range(times), chance.randint(2, 4))):
            start, stop = sorted(chance.sample(range(rows + 1), 2)) if chance.random() < 0.6 else (0, rows)
            touches.append(Touch(time, 16 * start, 16 * stop, chance.random() < 0.2))
        lifetimes.append(Lifetime.of(16 * rows, touches))
    return lifetimes


def chain(chance, cascades):
    """Cascades that each drain a tensor through a few rings into the next, some with a skip connection."""
    clock, stripes = count(), 4
    sizes, touches, source = [stripes * 16 * chance.randint(20, 100)], [[]], 0
    touches[0].append(Touch(next(clock), 0, sizes[0]))

    def new(size):
        sizes.append(size)
        touches.append([])
        return len(sizes) - 1

    def touch(time, buffer, stripe=None):
        row = sizes[buffer] // stripes
        span = (0, sizes[buffer]) if stripe is None else (stripe * row, (stripe + 1) * row)
        touches[buffer].append(Touch(time, *span))

    skipped = None
    for _ in range(cascades):
        rings = [new(16 * chance.randint(2, 30)) for _ in range(chance.randint(0, 5))]
        result = new(stripes * 16 * chance.randint(20, 100))
        for stripe in range(stripes):
            for read, written in zip([source, *rings], [*rings, result], strict=True):
                time = next(clock)
                touch(time, read, stripe if read == source else None)
                touch(time, written, stripe if written == result else None)
            if skipped is not None:
                touch(time, skipped, stripe)
        skipped = source if skipped is None and chance.random() < 0.2 else None
        source = result
    return list(map(Lifetime.of, sizes, touches))


def tight_chain(chance, height, layers):
    """Tensors that must alternate between the two ends of `height`, with rings filling all between."""
    rows = height // 16
    tensors = [chance.randint(rows // 4, rows // 2 - 1) for _ in range(layers + 1)]
    lifetimes = [solid(16 * size, 2 * index, 2 * index + 3) for index, size in enumerate(tensors)]
    for index, pair in enumerate(pairwise(tensors), 1):
        left = rows - sum(pair)
        cuts = sorted({0, left, *(chance.randint(0, left) for _ in range(chance.randint(0, 3)))})
        lifetimes += [solid(16 * (stop - start), 2 * index, 2 * index + 1) for start, stop in pairwise(cuts)]
    return lifetimes


def jigsaw(chance, height, pieces):
    """A rectangle of time and bytes, cut up and shuffled: it fits `height` with no byte to spare."""
    rectangles = [(0, 1024, height // 16)]
    while len(rectangles) < pieces:
        rectangles.sort(key=lambda piece: (piece[1] - piece[0]) * piece[2])
        start, stop, rows = rectangles.pop()
        if chance.random() < 0.5 and rows > 1:
            cut = chance.randrange(1, rows)
            rectangles += [(start, stop, cut), (start, stop, rows - cut)]
        else:
            cut = chance.randrange(start + 1, stop)
            rectangles += [(start, cut, rows), (cut, stop, rows)]
    chance.shuffle(rectangles)
    return [solid(16 * rows, start, stop - 1) for start, stop, rows in rectangles]


def shares_a_byte(lifetimes, offsets):
    """Whether two buffers ever have a live byte at one address."""
    placed = list(zip(lifetimes, offsets, strict=True))
    shape = max(life.last for life in lifetimes) + 1, max(life.size + offset for life, offset in placed)
    owners = np.zeros(shape, np.uint8)
    for life, offset in placed:
        for time, low, high in zip(count(life.first), life.low, life.high):
            owners[time, offset + low : offset + max(low, high)] += 1
    return owners.max() > 1


def least_height(sizes, separations):
    """Tries both orders of every pair, and finds the lowest offsets for each set of orders."""
    pairs = [(a, b) for a, row in enumerate(separations) for b in row if a < b]
    least = sum(sizes) + 16 * len(sizes)

    def extend(orders, offsets):
        nonlocal least
        while late := [(a, b) for a, b in orders if offsets[b] < offsets[a] + separations[a][b]]:
            for a, b in late:
                offsets[b] = max(offsets[b], offsets[a] + separations[a][b])
            if max(map(add, offsets, sizes)) >= least:
                return
        if len(orders) == len(pairs):
            least = min(least, max(map(add, offsets, sizes)))
            return
        for order in permutations(pairs[len(orders)]):
            extend([*orders, order], offsets.copy())

    extend([], [0] * len(sizes))
    return least
