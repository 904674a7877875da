"""Resize. ONNX has dozens of conventions and the dialect has three, so they are matched by their effect."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from xdsl.ir import SSAValue

from rabbet.dialects.npu.base import ConstOp
from rabbet.dialects.npu.capacity import require_size
from rabbet.dialects.npu.movement import Resampling, ResizeOp, Sampling
from rabbet.dialects.npu.types import Array, shape_of
from rabbet.dialects.verifying import require
from rabbet.frontend.onnx.builder import Unsupported, refuse_unless, shape
from rabbet.frontend.onnx.node import Node, imports

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@imports("Resize", "Upsample")
def resize(node: Node) -> SSAValue:
    node.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")  # for modes that are refused
    refuse_unless(not node.attribute("antialias", 0), "antialias = 1")
    mode, modern = node.attribute("mode", "nearest"), node.opset >= 11
    refuse_unless(mode in ("nearest", "linear"), f"mode = {mode}")
    convention = node.attribute("coordinate_transformation_mode", "half_pixel" if modern else "asymmetric")
    rounding = _ROUNDINGS[node.attribute("nearest_mode", "round_prefer_floor" if modern else "floor")]

    x = node.input() if mode == "nearest" else node.real(node.input())
    sources, targets = [], _targets(node)
    require_size(sizes := [resized for resized, _ in targets])
    require(min(sizes) > 0, f"every size must be positive, not {sizes}")
    for size, (resized, scale) in zip(shape_of(x), targets, strict=True):
        positions = _positions(convention, size, resized, scale)
        sources.append(np.clip(rounding(positions) if mode == "nearest" else positions, 0, size - 1))

    kept = [
        np.array_equal(source, np.arange(size)) for source, size in zip(sources, shape_of(x), strict=True)
    ]
    if node.rank in (3, 4) and all(kept[:2]):
        sampling = Sampling.NEAREST if mode == "nearest" else Sampling.BILINEAR
        image, pixels = node.to_nhwc(x), [np.zeros(1), *sources[2:]][-2:]
        for corners, centers in ((False, False), (False, True), (True, False)):
            resampling = Resampling(sampling, corners, centers, rounds_positions=mode == "linear")
            if all(map(_samples_at, [resampling] * 2, shape_of(image)[1:3], pixels)):
                result = node.emit(ResizeOp(image, [len(source) for source in pixels], resampling))
                return node.from_nhwc(result, node.rank)
    refuse_unless(mode == "nearest", f"linear {convention} sampling at these scales")
    for axis, source in enumerate(sources):
        x = node.take(x, source.astype(int).tolist(), axis)
    return x


def _targets(node: Node) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    sizes = shape(node.tensor(0))
    axes = [node.axis(axis) for axis in node.attribute("axes", range(node.rank))]
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    if scales := node.setting("scales", 2 if node.opset >= 11 else 1):
        chosen = [(int(np.float32(s) * sizes[axis]), s) for axis, s in zip(axes, scales, strict=True)]
    else:
        refuse_unless(policy == "stretch", f"keep_aspect_ratio_policy = {policy}")
        chosen = [(new, new / sizes[axis]) for axis, new in zip(axes, node.constant(3).tolist(), strict=True)]
    by_axis = dict(zip(axes, chosen, strict=True))
    return [by_axis.get(axis, (size, 1.0)) for axis, size in enumerate(sizes)]


def _positions(convention: str, size: int, resized: int, scale: float) -> Array:
    """Where each element of the result lies in the input."""
    index = np.arange(resized, dtype=float)
    if scale == 1:
        return index
    match convention:
        case "asymmetric":
            return index / scale
        case "half_pixel" | "pytorch_half_pixel":
            return (index + 0.5) / scale - 0.5 if resized > 1 or convention == "half_pixel" else index
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "align_corners":
            # Runtimes disagree on where the last corner is when the scale leaves a fraction of a pixel.
            refuse_unless(np.isclose(size * scale, resized), "align_corners and a fractional size")
            return index * (size - 1) / max(1, resized - 1)
    raise Unsupported(f"coordinate_transformation_mode = {convention}")


def _samples_at(resampling: Resampling, size: int, positions: Array) -> bool:
    """Resizing a ramp shows where a convention samples."""
    ramp = ConstOp(np.arange(size, dtype=np.float32).reshape(1, 1, size, 1))
    sampled = ResizeOp(ramp.result, (1, len(positions)), resampling).evaluate(ramp.evaluate())
    return np.allclose(sampled.ravel(), positions, rtol=1e-6, atol=1e-5)
