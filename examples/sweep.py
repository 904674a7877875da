"""For an architecture search: estimates variants of a network in several processes, and ranks those that fit.

python examples/sweep.py [COUNT]
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import rabbet

SRAM = 48 * 1024


class Variant(NamedTuple):
    pixels: int
    width: int
    depth: int


def network(variant: Variant) -> onnx.ModelProto:
    """A stack of 3x3 convolutions with random weights and one made-up scale. Estimates need no training."""
    rng, nodes = np.random.default_rng(0), []
    constants = {"scale": np.array(0.02, np.float32), "zero": np.array(0, np.int8)}

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [result := f"t{len(nodes)}"], **attributes))
        return result

    x, channels = "image", 3
    for layer in range(variant.depth):
        constants[f"w{layer}"] = rng.integers(-20, 20, (variant.width, channels, 3, 3), np.int8)
        real, weights = (add("DequantizeLinear", codes, "scale", "zero") for codes in (x, f"w{layer}"))
        convolved = add("Conv", real, weights, pads=[1] * 4, strides=[1 + layer % 2] * 2)
        x, channels = add("QuantizeLinear", add("Relu", convolved), "scale", "zero"), variant.width

    image = helper.make_tensor_value_info(
        "image", onnx.TensorProto.INT8, (1, 3, variant.pixels, variant.pixels)
    )
    stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "variant", [image], [helper.make_empty_tensor_value_info(x)], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def measure(variant: Variant) -> rabbet.Estimate | rabbet.RabbetError:
    try:
        return rabbet.estimate(network(variant), "ethos-u55-128", sram=SRAM, nhwc=True)
    except rabbet.RabbetError as error:
        return error


def sweep(count: int = 200) -> None:
    grid = itertools.product(range(16, 96, 16), range(8, 72, 8), range(2, 7))
    variants = list(itertools.starmap(Variant, grid))[:count]
    with ProcessPoolExecutor() as pool:
        results = dict(zip(variants, pool.map(measure, variants), strict=True))
    fitting = {variant: result for variant, result in results.items() if isinstance(result, rabbet.Estimate)}
    for variant, result in sorted(fitting.items(), key=lambda entry: entry[1].cycles):
        print(f"{variant}: {result.sram:,} bytes, {result.cycles:,} cycles")
    print(f"{len(fitting)} of {len(variants)} fit {SRAM:,} bytes")


if __name__ == "__main__":
    sweep(*map(int, sys.argv[1:]))
