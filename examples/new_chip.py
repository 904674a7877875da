"""For a compiler engineer: compiles with the pass, the operator and the target of the package in acme/.

pip install examples/acme && python examples/new_chip.py MODEL OUTPUT
"""

import sys
from pathlib import Path

import acme

import rabbet


def build(model: Path, output: Path) -> None:
    compiled = rabbet.compile(rabbet.transform(model, acme.TARGET, passes="acme-drop-softmax"))
    output.write_bytes(compiled.data)
    print(f"{compiled.target.name}: {compiled.sram:,} bytes of SRAM, about {compiled.milliseconds:.3f} ms")
    print(f"{len(compiled.npu_layers)} layers on the NPU, {len(compiled.cpu_layers)} on the CPU")


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
