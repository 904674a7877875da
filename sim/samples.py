"""Seeded inputs for checks.

White noise drives a classifier into a few saturated outputs, which hides errors. So most samples are
smooth, like images and spectrograms, and they differ in contrast and brightness.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rabbet.dialects.boxes import Shape
from rabbet.dialects.npu.arithmetic import code_range, saturate
from rabbet.dialects.npu.capacity import MOST_FILE_BYTES
from rabbet.dialects.npu.types import Array
from rabbet.errors import RabbetError
from rabbet.sim.tensors import Port

MOST_RUNS = 1_000_000
_WIDE_INTEGERS = (0, 100)
"""32-bit and 64-bit inputs are counts and indices more often than signals."""


def sample_runs(ports: Sequence[Port], count: int, seed: int = 0) -> list[list[Array]]:
    """Inputs for `count` inferences. Of every four, one is full-range noise and one is faint."""
    if count > (most := min(MOST_FILE_BYTES // max(sum(port.size for port in ports), 1), MOST_RUNS)):
        raise RabbetError(f"at most {most:,} inferences can have random inputs, not {count:,}")
    if seed < 0:
        raise RabbetError(f"a seed must not be negative, as {seed} is")
    rng = np.random.default_rng(seed)
    return [[_sample(rng, port, run % 4) for port in ports] for run in range(count)]


def _sample(rng: np.random.Generator, port: Port, style: int) -> Array:
    noise = rng.uniform(-1, 1, port.shape)
    field = noise if style == 1 else 0.85 * _smooth(rng, port.shape) + 0.15 * noise
    contrast, brightness = [(1, 0), (1, 0), (0.15, 0), (1.5, rng.uniform(-0.5, 0.5))][style]
    field = np.clip(field * contrast + brightness, -1, 1)
    if port.dtype.kind == "f":
        return np.asarray(field, port.dtype)
    lowest, highest = _WIDE_INTEGERS if port.dtype.itemsize >= 4 else code_range(port.dtype)
    half = (highest - lowest) / 2
    middle = np.clip(port.quantization.zero_points[0], lowest + half * contrast, highest - half * contrast)
    return saturate(np.asarray(np.rint((middle if style == 2 else lowest + half) + field * half)), port.dtype)


def _smooth(rng: np.random.Generator, shape: Shape) -> Array:
    """Values from -1 to 1: a few random ones along each axis, with straight lines between them."""
    knots = [min(size, int(rng.integers(3, 9))) for size in shape]
    field = np.asarray(rng.uniform(-1, 1, knots))
    for axis, (count, size) in enumerate(zip(knots, shape, strict=True)):
        shares, below = np.modf(np.linspace(0, count - 1, size))
        lower, upper = (field.take(below.astype(int) + step, axis, mode="clip") for step in (0, 1))
        upper -= lower
        upper *= shares.reshape(-1, *[1] * (len(shape) - 1 - axis))
        field = np.add(lower, upper, out=lower)
    return np.asarray(field / np.abs(field).max(initial=1e-9))
