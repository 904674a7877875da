"""What holds for every trace, and a small model to trace."""

import numpy as np

import rabbet
from rabbet.frontend.tflite import read_model
from rabbet.lowering.npu_to_tflite import write_model
from tests.support.tflite_models import Net

NAMES = [
    "stem",
    "=1+1",
    "</title><script>document.title='hacked'</script>",
    'sum "\x1b[31m"',
    "höhe",
    "chances",
]


def named_model(seed=0, on_cpu=False):
    """Six layers that bear `NAMES`. The large weights of the fifth keep the NPU waiting."""
    net = Net(seed)
    stem = net.conv(net.input((1, 16, 16, 3)), 16, size=3)
    wide = net.depthwise(stem)
    narrow = net.conv(wide, 16)
    total = net.binary("ADD", narrow, stem)
    dense = net.fully_connected(net.reshape(total, (1, 4096)), 8)
    layers = [stem, wide, narrow, total, dense, net.softmax(dense)]
    model = read_model(net.finish(net.convert(layers[-1], np.float32) if on_cpu else layers[-1]))
    for tensor, name in zip(layers, NAMES, strict=True):
        model.tensors[tensor].name = name
    return write_model(model)


def check_sums(trace):
    """Every way of dividing the total gives the total, and no two of a unit's stalls overlap."""
    tables = rabbet.trace_tables(trace)
    for unit in tables["units"]:
        causes = [row["cycles"] for row in tables["causes"] if row["unit"] == unit["unit"]]
        assert sum(causes) == unit["busy"] + unit["stalled"] == trace.cycles
        end = 0
        for stall in (row for row in tables["stalls"] if row["unit"] == unit["unit"]):
            assert stall["start"] >= end and stall["cycles"] > 0
            end = stall["start"] + stall["cycles"]
    if trace.steps:
        assert sum(row["cycles"] for row in tables["critical_path"]) == trace.cycles
        assert sum(row["cycles"] for row in tables["layers"]) == trace.cycles
    return tables
