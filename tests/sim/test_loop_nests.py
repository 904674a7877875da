"""Random loop nests, banked and then run: the interpreter's clock checks the analysis, and the other way."""

import random

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerAttr

from rabbet.dialects.mem.banking.syntax import UNROLL
from rabbet.errors import RabbetError
from rabbet.sim.nests.run import run_nest
from rabbet.tools.banking.api import bank


@pytest.fixture
def banked(tmp_path):
    def from_text(text, **options):
        (tmp_path / "nest.mlir").write_text(text)
        return bank(tmp_path / "nest.mlir", **options)

    return from_text


def random_nest(rng, type, markings):
    """Sums words of %m, weighted so that the order matters, in a tree of loops."""
    names = (f"%v{number}" for number in range(1000))

    def body(counters, total):
        lines = []
        for _ in range(rng.randint(1, 2)):
            word, scaled, result = next(names), next(names), next(names)
            if len(counters) < 3 and rng.random() < 0.9 - 0.25 * len(counters):
                start = rng.choice([0, 0, 1, *counters[-1:]])
                stop, marking = rng.randint(3, 7), rng.choice(markings) * isinstance(start, int)
                bounds = f"{word} = {start} to {stop} step {rng.choice([1, 1, 2])}"
                lines += [f"{result} = affine.for {bounds} iter_args({scaled} = {total}) -> i32 {{"]
                inner, last = body([*counters, word], scaled)
                lines += [*inner, f"affine.yield {last} : i32", f"}} {marking}"]
            else:
                index = [
                    " + ".join(
                        [*rng.sample(counters, min(len(counters), rng.randint(1, 2))), str(rng.randint(0, 2))]
                    )
                    for _ in range(2)
                ]
                lines += [f"{word} = affine.load %m[{', '.join(index)}] : {type}"]
                lines += [
                    f"{scaled} = arith.muli {total}, %three : i32",
                    f"{result} = arith.addi {scaled}, {word} : i32",
                ]
            total = result
        return lines, total

    lines, total = body([], "%three")
    store = f"affine.store %three, %m[%i, 1] : {type}"
    fill = f"affine.for %i = 0 to 16 {{ {store} }} {{mem.unroll = {rng.randint(2, 3)}}}"
    start = f"func.func @f(%m: {type}) -> i32 {{ %three = arith.constant 3 : i32"
    return "\n".join([start, fill, *lines, f"func.return {total} : i32 }}"])


LOCKSTEP = ["", "{mem.unroll}", "{mem.unroll = 2}", "{mem.unroll = 3}"]


@pytest.mark.parametrize("seed", range(25))
def test_a_banked_nest_gives_the_same_results_with_no_conflicts(banked, seed):
    rng = random.Random(seed)
    text = random_nest(rng, "memref<16x16xi32>", [*LOCKSTEP, "{mem.unroll = 2, mem.unsynchronised}"])
    result = banked(text, effort=0.02, broadcast=bool(seed % 2), read_ports=1 + (seed % 5 == 0))
    result.modules[1].verify()
    ((_, before, after),) = result.run()
    assert before.conflicts > 0
    assert after.conflicts == 0


@pytest.mark.parametrize("seed", range(15))
def test_predicted_stalls_are_those_that_a_run_counts(banked, seed):
    rng = random.Random(seed)
    while True:
        text = random_nest(rng, f"memref<16x{rng.choice([16, 20, 32])}xi32>", LOCKSTEP)
        result = banked(text, fixed=rng.choice(["2x4", "4x8", "gap9"]), effort=0.02)
        if not result.solutions[0].problem.widened:
            break
    unpadded, padded = result.solutions[0].stalls
    assert result.run()[0][2].stalls == padded.total <= unpadded.total


CORES = """
func.func @f(%m: memref<2048xi8>) {
  affine.for %core = 0 to 8 {
    affine.for %i = 0 to 256 {
      %a = affine.load %m[%core * 256 + %i] : memref<2048xi8>
      %b = arith.addi %a, %a : i8
      affine.store %b, %m[%core * 256 + %i] : memref<2048xi8>
    }
  } {mem.unroll}
  func.return
}"""


def test_an_offset_for_each_core_removes_the_stalls_of_a_shared_buffer(banked):
    result = banked(CORES, fixed="gap9")
    (solution,) = result.solutions
    assert [stalls.total for stalls in solution.stalls] == [2 * 256 * 7, 0]
    assert (solution.copies[0].scheme.share, solution.copies[0].scheme.gap) == (256, 4)
    assert result.run()[0][2].stalls == 0


def test_no_padding_helps_cores_that_drift(banked):
    (solution,) = banked(
        CORES.replace("mem.unroll", "mem.unroll, mem.unsynchronised"), fixed="gap9"
    ).solutions
    assert solution.stalls == ((None, 7), (None, 7))


def test_the_interpreter_counts_the_conflicts_of_a_wrong_banking(banked):
    module = banked(CORES.replace("mem.unroll", "mem.unroll = 2")).modules[1]
    loop = next(op for op in module.walk() if UNROLL in op.attributes)
    loop.attributes[UNROLL] = IntegerAttr(8, 64)
    data = np.arange(2048).astype(np.int8)
    run = run_nest(module.body.block.first_op, [data])
    assert run.conflicts["m"] == (2 * 2048, 2 * 256 * 6, 2 * 256 * 3)
    assert run.outputs[0].tolist() == (data * 2).tolist()


def test_scalars_branches_and_globals_run(banked):
    text = """
    "memref.global"() <{sym_name = "g", sym_visibility = "private", type = memref<4xi8>,
                        initial_value = dense<[100, -7, 3, -128]> : tensor<4xi8>}> : () -> ()
    func.func @f(%out: memref<4xf32>) {
      %g = memref.get_global @g : memref<4xi8>
      %two = arith.constant 2 : i8
      affine.for %i = 0 to 4 {
        %x = affine.load %g[%i] : memref<4xi8>
        %negative = arith.cmpi slt, %x, %two : i8
        %y = scf.if %negative -> (i8) {
          %half = arith.divsi %x, %two : i8
          scf.yield %half : i8
        } else {
          %twice = arith.muli %x, %two : i8
          scf.yield %twice : i8
        }
        %wide = arith.extui %y : i8 to i32
        %real = arith.sitofp %wide : i32 to f32
        affine.store %real, %out[%i] : memref<4xf32>
      } {mem.unroll = 2}
      func.return
    }"""
    result = banked(text)
    assert [solution.problem.name for solution in result.solutions] == ["out", "g"]
    assert run_nest(result.modules[1].body.block.last_op, [np.zeros(4)]).outputs[0].tolist() == [
        200,
        253,
        6,
        192,
    ]


def test_a_run_that_would_take_hours_is_refused(banked):
    text = CORES.replace("affine.for %core", "affine.for %again = 0 to 1000000 { affine.for %core")
    with pytest.raises(RabbetError, match="would run 8,000,000 times"):
        banked(text.replace("func.return", "} func.return")).run()
