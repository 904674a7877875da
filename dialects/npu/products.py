"""Sums of products: exact for integers, and in TFLite Micro's order for floats."""

from __future__ import annotations

import numpy as np

from rabbet.dialects.npu.arithmetic import Scaling, along_axis
from rabbet.dialects.npu.types import Array, Quantization


def product_scaling(lhs: Quantization, rhs: Quantization, result: Quantization) -> Scaling:
    return Scaling.of(lhs.scale * np.array(rhs.scales) / result.scale)


def factors(
    lhs: Array, lhs_type: Quantization, rhs: Array, rhs_type: Quantization, terms: int
) -> tuple[Array, Array]:
    """Both operands less their zero points, in the fastest type that sums `terms` products exactly."""
    if lhs.dtype.kind == "f":
        return lhs, rhs
    exact = terms * 256 ** (lhs.itemsize + rhs.itemsize) <= 2**53
    dtype = np.float64 if exact else np.int64  # only floats get BLAS
    return (
        lhs.astype(dtype) - along_axis(lhs_type.zero_points, lhs_type, lhs.ndim),
        rhs.astype(dtype) - along_axis(rhs_type.zero_points, rhs_type, rhs.ndim),
    )


def add_product(total: Array, lhs: Array, rhs: Array) -> None:
    """`total += lhs @ rhs`."""
    if total.dtype == np.float32:
        for term in range(lhs.shape[-1]):  # each addition rounds, so their order is part of the result
            total += lhs[..., term, None] * rhs[..., term, None, :]
    elif rhs.ndim == 2:
        total += (lhs.reshape(-1, lhs.shape[-1]) @ rhs).reshape(total.shape)
    else:
        total += lhs @ rhs
