"""For a compiler engineer: compiles for the two chips of the package in acme/, with its pass and operators.

pip install examples/acme && python examples/new_chip.py MODEL
"""

import sys
from pathlib import Path

import numpy as np

import rabbet


def compare_chips(model: Path) -> None:
    outputs = []
    for target in ("acme-a1", "acme-d1"):
        compiled = rabbet.compile(rabbet.transform(model, target, passes="acme-drop-softmax"))
        print(f"{target}: {compiled.sram:,} bytes of SRAM, about {compiled.milliseconds:.3f} ms")
        outputs.append(rabbet.run(compiled).outputs)
    if not all(map(np.array_equal, *outputs)):
        sys.exit("the two chips disagree")
    print("both give the same outputs")


if __name__ == "__main__":
    compare_chips(*map(Path, sys.argv[1:]))
