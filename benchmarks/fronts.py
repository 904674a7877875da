"""Plots our front of SRAM against cycles for each model, with Vela's two builds, on the U55-128."""

import io
import math

import matplotlib.pyplot as plt
import numpy as np

import rabbet
from benchmarks.builds import integer_model, measured
from benchmarks.sections import NINE, Figures, Inputs
from tests.support.vela import compile_all

TARGET = "ethos-u55-128"


def plot(axes, name, model):
    front = rabbet.pareto(model, TARGET)
    vela = [measured(*compile_all([model], TARGET, "--optimise", goal)) for goal in ("Size", "Performance")]
    shown = [point for point in front if point.cycles < 3 * vela[0].cycles]
    axes.step(
        [p.sram / 1024 for p in shown], [p.cycles / 1000 for p in shown], ".-", where="post", label="rabbet"
    )
    axes.plot(
        [b.sram / 1024 for b in vela], [b.cycles / 1000 for b in vela], "D", label="Vela: Size, Performance"
    )
    axes.set_xscale("log", base=2)
    left, right = np.log2(axes.get_xlim())
    axes.set(title=name, xlim=(2 ** np.floor(left), 2 ** np.ceil(right)), ylim=(0, 1.1 * axes.get_ylim()[1]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)


def figures(inputs: Inputs) -> Figures:
    paths, picture = inputs.models(*NINE), io.BytesIO()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fronts", "font.size": 9})
    rows = math.ceil(len(paths) / 3)
    figure, grid = plt.subplots(rows, 3, figsize=(10, 2.6 * rows), layout="constrained", squeeze=False)
    for axes, path in zip(grid.flat, paths, strict=False):
        plot(axes, path.stem, integer_model(path))
    grid.flat[0].legend()
    figure.supxlabel("SRAM (KiB)")
    figure.supylabel("Estimated cycles (thousands)")
    figure.savefig(picture, format="svg", metadata={"Date": None})
    yield "fronts.svg", picture.getvalue()
