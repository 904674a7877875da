import random
import shutil
import subprocess

import pytest

from rabbet.dialects.mem.banking.proof import Copy
from rabbet.dialects.mem.banking.schemes import Modular, Term
from rabbet.lowering.mem_to_verilog.emit import emit_verilog
from rabbet.tools.banking.api import bank
from tests.support import banking
from tests.support.banking import group, problem, stencil
from tests.support.verilog import simulate


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def filled(stated):
    """Adds a write of one word a cycle, so that every word holds something."""
    loops = dict(zip("ijk", stated["shape"], strict=False))
    return {**stated, "groups": [*stated["groups"], group("write", loops, ", ".join(loops))]}


WINDOW = [(i, j) for i in range(3) for j in range(3)]
SHAPES = [
    group("read", {"i": 13 - h, "j": 13 - w}, ("i+p, j+q", {"p": h, "q": w}))
    for h, w in [(2, 2), (1, 6), (6, 1)]
]
LENET = problem(
    [512],
    group("write", {"w": (0, 512, 8)}, ("w+v", {"v": 8})),
    group("read", {"d": (0, 20, 4)}, ("25*d+25*l+k", {"l": 4, "k": 25})),
)
OVERLAPPING = filled(problem([40], group("read", {"i": 32}, ("i+l+k", {"l": 3, "k": 4}))))
CASES = {
    "lenet": (LENET, {}),
    "capped": (LENET, {"max_banks": 32, "word_bits": 8}),
    "per dimension": (filled(stencil([10, 11], WINDOW)), {}),
    "block hyperplane": (filled(stencil([9, 9], [(0, 1), (1, 0), (1, 2), (2, 1)])), {}),
    "xor": (filled(stencil([50], [(0,), (1,), (4,)])), {}),
    "table": (filled(problem([12, 12], *SHAPES)), {}),
    "two ports": (filled(stencil([10, 11], WINDOW)), {"read_ports": 2}),
    "two write ports": (LENET, {"write_ports": 2, "max_banks": 5, "read_ports": 4, "word_bits": 8}),
    "three buffers": (filled(stencil([6, 7], WINDOW)), {"depth": 3, "read_ports": 3}),
    "broadcast": (OVERLAPPING, {"broadcast": True}),
    "broadcast on two ports": (OVERLAPPING, {"broadcast": True, "read_ports": 2}),
    "copies": (OVERLAPPING, {"split_lanes": True}),
}


@needs("iverilog")
@pytest.mark.parametrize(("stated", "options"), CASES.values(), ids=CASES)
def test_a_banked_ram_reads_what_a_flat_memory_does(tmp_path, stated, options):
    banked = bank(stated, **options)
    compared, wrong = simulate(tmp_path, banked.solutions[0].problem, banked.verilog(), cycles=20)
    assert compared > 40
    assert wrong == 0


@needs("iverilog")
@pytest.mark.parametrize("seed", range(8))
def test_random_rams_read_what_a_flat_memory_does(tmp_path, seed):
    rng = random.Random(seed)
    while len((stated := banking.random_problem(rng, writes=False))["shape"]) > 2:
        pass
    banked = bank(filled(stated), effort=0.05, broadcast=bool(seed % 2), word_bits=12)
    compared, wrong = simulate(tmp_path, banked.solutions[0].problem, banked.verilog())
    assert compared > 20
    assert wrong == 0


@needs("iverilog")
def test_the_bench_notices_a_banking_with_conflicts(tmp_path):
    memory = banking.parsed(filled(stencil([32], [(0,), (1,), (4,)])))
    copies = [Copy(Modular((Term((1,), 1, 4),)), frozenset(memory.lanes("read")))]
    assert simulate(tmp_path, memory, emit_verilog([(memory, copies)]))[1] > 0


@needs("iverilog")
def test_names_stay_text(tmp_path):
    names = ['1 "a"\nendmodule */ `define é', "module", "a-b", "a_b"]
    verilog = bank({"problems": [filled(stencil([8], [(0,), (1,)], name=name)) for name in names]}).verilog()
    (tmp_path / "ram.v").write_text(verilog, "ascii")
    subprocess.run(["iverilog", "-g2001", "-o", "ram", "ram.v"], cwd=tmp_path, check=True)
    assert sum(line.startswith("module") and line.endswith("_ram (") for line in verilog.splitlines()) == 4


@needs("yosys")
def test_each_bank_is_synthesised_as_one_memory(tmp_path):
    (tmp_path / "ram.v").write_text(bank(filled(stencil([768], [(0,), (1,), (2,)])), word_bits=16).verilog())
    writable = "t:$mem_v2 r:WR_PORTS=1 %i"
    script = f"read_verilog ram.v; prep -flatten -top m_ram; check -assert; select -assert-count 3 {writable}"
    assert subprocess.run(["yosys", "-q", "-p", script], cwd=tmp_path).returncode == 0
