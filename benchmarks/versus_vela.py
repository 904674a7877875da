"""Compiles TFLite models with rabbet and with Vela, and prices both streams with our simulator.

    python -m benchmarks.versus_vela MODEL... [--contest NAME]...

Each of our programs must first match TFLite Micro bit for bit in the simulator.
"""

import argparse
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np

import rabbet
from benchmarks.builds import integer_model, measured
from benchmarks.sections import NINE, Figures, Inputs
from rabbet.dialects.cascade.plan import Fetch, Memory
from rabbet.passes.scheduling.prices import PriceList
from rabbet.sim.oracles.tflite import run_reference
from rabbet.sim.program import Program
from rabbet.tools.manual.markdown import table
from tests.support.networks import layered
from tests.support.tflite_models import random_inputs
from tests.support.vela import compile_all

U65_SRAM = 384 * 1024
CONTESTS = {
    "speed": ("ethos-u55-128", "--optimise", "Performance"),
    "tight": ("ethos-u55-128", "--optimise", "Size"),
    "memory": ("ethos-u55-128", "--optimise", "Size"),
    "u65": ("ethos-u65-256", "--optimise", "Performance", "--arena-cache-size", str(U65_SRAM)),
}
HEADLINES = {
    "memory": ("The least SRAM, at about the speed of Vela's Size build", "less SRAM"),
    "tight": ("Speed, in the SRAM of Vela's Size build", "faster"),
    "speed": ("Speed, in the SRAM of Vela's Performance build", "faster"),
    "u65": ("Speed on a U65 with DRAM and 384 KiB", "faster"),
}


def arithmetic(prices, layer):
    ports, shape = prices.graph.layers[layer], prices.graph.result(layer).shape
    storages = tuple(prices.fastest[tensor] for tensor in (*ports.inputs, ports.output))
    block, _ = prices.exact(layer, shape, storages, Fetch.COPY)
    return prices.works(layer)(shape, block, storages, prices.target.budgeted).compute


def floor(model, contest, target, budget):
    """About the best that any schedule of these layers could do.

    SRAM holds the model's inputs at the start and its outputs at the end. For cycles, each layer runs
    whole, with its best block and its weights at hand, and at most `budget` bytes of weights come early.
    """
    graph, description = layered(model, target)
    if contest == "memory":
        return max(
            sum(graph.tensors[tensor].size() for tensor in ends) for ends in (graph.inputs, graph.outputs)
        )
    prices = PriceList(graph, description)
    layers = [index for index, layer in enumerate(graph.layers) if not layer.on_cpu]
    cycles = np.array([arithmetic(prices, layer) for layer in layers])
    weights = np.array([prices.slices(layer).total for layer in layers])
    before, rate = cycles.cumsum() - cycles, description.device(Memory.CONSTANTS).bytes_per_cycle
    fetching = (weights[::-1].cumsum()[::-1] - budget) / rate
    return round(max(cycles.sum(), (before + fetching).max(), weights.sum() / rate))


def ours(model, contest, target, vela):
    if contest == "memory":
        compiled = rabbet.compile(model, target, optimize="memory", max_cycles=int(1.1 * vela.cycles))
    else:
        compiled = rabbet.compile(model, target, sram=U65_SRAM if contest == "u65" else vela.sram)
    inputs = random_inputs(model)
    for found, expected in zip(Program(compiled.data).run(inputs), run_reference(model, inputs), strict=True):
        np.testing.assert_array_equal(found, expected)
    return measured(compiled.data)


def run_contest(contest, models):
    """Its table, and each model's ratio."""
    target, *options = CONTESTS[contest]
    figure, rows, ratios, strict, sizes = "sram" if contest == "memory" else "cycles", [], [], [], []
    for (name, model), theirs in zip(
        models.items(), compile_all(models.values(), target, *options), strict=True
    ):
        vela = measured(theirs)
        build = ours(model, contest, target, vela)
        ratios.append(getattr(vela, figure) / getattr(build, figure))
        strict.append(vela.strict_cycles / build.strict_cycles)
        sizes.append(build.file / vela.file)
        least = floor(model, contest, target, U65_SRAM if contest == "u65" else vela.sram)
        both = getattr(vela, figure), getattr(build, figure)
        rows.append([name, *both, f"{ratios[-1]:.2f}", f"{strict[-1]:.2f}", least, f"{sizes[-1]:.2f}"])
    rows += [
        [
            "Geometric mean",
            "",
            "",
            f"**{geometric_mean(ratios):.2f}**",
            f"{geometric_mean(strict):.2f}",
            "",
            "",
        ],
        ["Median", "", "", f"{median(ratios):.2f}", f"{median(strict):.2f}", "", ""],
        ["Mean", "", "", "", "", "", f"{fmean(sizes):.2f}"],
    ]
    penalties = "Speed, with penalties" if contest == "memory" else "With penalties"
    return table(["Model", "Vela", "rabbet", "Ratio", penalties, "Floor", "File"], rows), ratios


def figures(inputs: Inputs) -> Figures:
    models, headlines = {path.stem: integer_model(path) for path in inputs.models(*NINE)}, []
    for contest, (asked, gain) in HEADLINES.items():
        text, ratios = run_contest(contest, models)
        headlines.append([asked, f"{geometric_mean(ratios):.2f}x {gain}", f"{median(ratios):.2f}x"])
        yield contest, text
    yield "headlines", table(["Asked for", "Gain over Vela", "Median"], headlines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--contest", choices=CONTESTS, action="append")
    arguments = parser.parse_args()
    models = {path.stem: integer_model(path) for path in arguments.models}
    for contest in arguments.contest or CONTESTS:
        print(f"\n{contest}\n\n{run_contest(contest, models)[0]}", flush=True)


if __name__ == "__main__":
    main()
