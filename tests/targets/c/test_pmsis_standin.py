"""The stand-in must catch what would go wrong on the chip, or passing on it would mean nothing."""

import subprocess
from pathlib import Path

import pytest

import rabbet
from rabbet.errors import RabbetError
from rabbet.tools.output.folders import write_folder
from tests.support.gap9 import built, needs_cc, needs_rv32
from tests.support.integer_models import random_cnn

pytestmark = needs_cc


@pytest.fixture(scope="module")
def network():
    net, output = random_cnn(3)
    return net, rabbet.compile(net.model(output), "gap9", input_type="uint8")


@pytest.fixture(scope="module")
def misuse(tmp_path_factory, network):
    folder = tmp_path_factory.mktemp("standin")
    write_folder(folder, network[1].c_files())
    sources = [
        Path(__file__).with_name("misuse_pmsis.c"),
        "standin_cluster.c",
        "standin_dma.c",
        "standin_threads.c",
    ]
    subprocess.run(["cc", "-I.", *sources, "-pthread"], cwd=folder, check=True)
    return lambda rule: subprocess.run([folder / "a.out", rule], capture_output=True, text=True)


def test_a_copy_lands_at_its_wait_and_is_counted(misuse):
    done = misuse("none")
    assert done.returncode == 0
    assert "counter dma_bytes 4\ncounter dma_transfers 1\n" in done.stdout


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("size", "1 to 65535 bytes"),
        ("local", "local end of a copy must lie in L1"),
        ("external", "external end of a copy must not lie in L1"),
        ("cores", "more cores than the cluster"),
        ("counters", "at most 16 copies"),
        ("unawaited", "must be awaited before the task ends"),
        ("twice", "awaited exactly once"),
        ("closed", "cluster must be open"),
        ("stacks", "the stacks must fit L1"),
    ],
)
def test_a_broken_rule_ends_the_program(misuse, rule, message):
    done = misuse(rule)
    assert done.returncode == 3
    assert message in done.stderr


@needs_rv32
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("task.slave_stack_size = ", "task.slave_stack_size = 64 + 0 * ", "stay within its stack"),
        ("(void)dma;", "if (core == 3) return;", "every core must reach each barrier"),
    ],
)
def test_a_fault_of_a_core_shows_on_rv32(tmp_path, network, old, new, message):
    net, compiled = network
    folder = built(compiled, tmp_path, "rv32")
    source = folder.build / "model.c"
    source.write_text(source.read_text().replace(old, new))
    with pytest.raises(RabbetError, match=message):
        folder.run(net.feeds())
