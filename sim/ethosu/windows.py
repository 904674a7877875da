"""The accumulators of convolutions and pools, from inputs that have lost their zero point."""

from __future__ import annotations

from typing import Any

import numpy as np

from rabbet.dialects.ethosu.operations import Kernel, Kind, Upscale
from rabbet.dialects.npu.arithmetic import divide_away
from rabbet.dialects.npu.types import Array


def exact_type(weights: Array, largest_input: int) -> np.dtype[Any]:
    """The narrowest float that holds every partial sum exactly. Only floats multiply through BLAS."""
    largest_sum = int(np.abs(weights).sum(axis=(1, 2, 3)).max()) * largest_input
    return np.dtype(np.float32 if largest_sum <= 2**24 else np.float64)


def convolve(kernel: Kernel, ifm: Array, weights: Array) -> Array:
    """`weights` is `[height, width, inputs, outputs]`, of the same float type as `ifm`."""
    windows = _windows(kernel, ifm)
    if kernel.function.kind == Kind.DEPTHWISE:
        return np.asarray(np.einsum("yxijc,ijc->yxc", windows, weights[:, :, 0]), np.int64)
    height, width, depth = kernel.shape
    sums = np.zeros((height * width, depth), ifm.dtype)
    for row, taps in enumerate(weights):  # a row at a time, so that large windows need little memory
        sums += windows[:, :, row].reshape(height * width, -1) @ taps.reshape(-1, depth)
    return sums.astype(np.int64).reshape(kernel.shape)


def pool(kernel: Kernel, ifm: Array) -> Array:
    match kernel.function.kind:
        case Kind.MAX_POOL:
            return np.asarray(_windows(kernel, ifm, padding=-(2**32)).max(axis=(2, 3)))
        case Kind.SUM:
            return np.asarray(_windows(kernel, ifm).sum(axis=(2, 3, 4))[..., None])
    sums: Array = _windows(kernel, ifm).sum(axis=(2, 3))
    if not any(kernel.pad):
        return sums
    real_taps = _windows(kernel, np.ones_like(ifm[..., :1])).sum(axis=(2, 3))
    return divide_away(sums, np.maximum(real_taps, 1))


def _windows(kernel: Kernel, ifm: Array, padding: int = 0) -> Array:
    """A view with the axes OFM row, OFM column, tap row, tap column and channel."""
    f, (top, left, bottom, right) = kernel.function, kernel.pad
    height, width = ((kernel.shape[axis] - 1) * f.stride[axis] + f.span(axis) for axis in range(2))
    if f.upscale:
        ifm = ifm.repeat(2, axis=0).repeat(2, axis=1)
        if f.upscale == Upscale.ZEROS:
            ifm[1::2] = ifm[:, 1::2] = 0
    if f.upscale or any(kernel.pad):
        padded = np.full((height, width, ifm.shape[2]), padding, ifm.dtype)
        inside = padded[top : height - bottom, left : width - right]
        inside[...] = ifm[: inside.shape[0], : inside.shape[1]]
        ifm = padded
    row, column, channel = ifm.strides
    strides = row * f.stride[0], column * f.stride[1], row * f.dilation[0], column * f.dilation[1], channel
    return np.ndarray((*kernel.shape[:2], *f.taps, ifm.shape[2]), ifm.dtype, ifm, 0, strides)
