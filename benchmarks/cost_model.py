"""Our estimates for Vela's builds, to set beside cycle counts that others have published.

python -m benchmarks.cost_model TARGET MODEL...
"""

import sys
from pathlib import Path

from rabbet.sim.program import Program
from rabbet.targets.description import load_target
from tests.support.vela import compile_all

MODES = "Sram_Only", "Shared_Sram"

if __name__ == "__main__":
    name, *paths = sys.argv[1:]
    models = [Path(path).read_bytes() for path in paths]
    builds = [compile_all(models, name, "--memory-mode", mode) for mode in MODES]
    print(f"| Model | {' | '.join(MODES)} |\n|---|--:|--:|")
    for path, *files in zip(paths, *builds, strict=True):
        estimates = (
            Program(file).estimate(load_target(f"{name}:{mode}"))
            for file, mode in zip(files, MODES, strict=True)
        )
        print(f"| {Path(path).stem} | {' | '.join(f'{timing.cycles:,}' for timing in estimates)} |")
