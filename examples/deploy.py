"""For a firmware engineer: from a quantised PyTorch export to a checked file that fits 256K of SRAM.

python examples/deploy.py examples/lenet.onnx lenet.tflite
"""

import sys
from pathlib import Path

import rabbet


def deploy(model: Path, output: Path) -> None:
    # With int8 ends nothing is left for the CPU, and the camera's bytes take a quarter of the room.
    compiled = rabbet.compile(model, "ethos-u55-128", sram=256 * 1024, input_type="int8", output_type="int8")
    if not rabbet.run(compiled, check=model).passed:
        sys.exit(f"the compiled model does not agree with {model}")
    output.write_bytes(compiled.data)
    print(f"{output}: {compiled.sram:,} bytes of SRAM, {compiled.flash:,} of flash")
    print(f"about {compiled.milliseconds:.2f} ms, with {len(compiled.cpu_layers)} layers on the CPU")


if __name__ == "__main__":
    try:
        deploy(*map(Path, sys.argv[1:]))
    except rabbet.RabbetError as error:
        sys.exit(str(error))
