import re

import pytest

from benchmarks import __main__ as command
from benchmarks.sections import ROOT, Inputs
from rabbet.errors import RabbetError
from rabbet.tools.manual.markdown import pages_of, places

PAGE = "Before\n<!-- estimates table -->\nold\n<!-- end -->\nAfter\n"
OWN = Inputs(ROOT, [ROOT / "examples/lenet.onnx"])


@pytest.fixture
def readme(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "ROOT", tmp_path)
    (tmp_path / "README.md").write_text(PAGE)
    return tmp_path / "README.md"


def test_every_marked_place_has_a_section_and_every_section_is_in_the_manual():
    pages = pages_of(ROOT)
    assert {source for page in pages.values() for source, _ in places(page)} <= {
        *command.SECTIONS,
        "reference",
    }
    assert [name for name in command.SECTIONS if f"`{name}`" not in pages[ROOT / "docs/benchmarks.md"]] == []


def test_a_section_rewrites_its_table_in_place(readme, monkeypatch):
    monkeypatch.setattr(Inputs, "files", lambda self, *patterns: self.own)
    command.run_section("estimates", OWN, write=False)
    assert readme.read_text() == PAGE
    command.run_section("estimates", OWN, write=True)
    assert re.fullmatch(PAGE.replace("old", r"\| Model .*\n\| lenet \| \d.*"), readme.read_text(), re.DOTALL)


def test_missing_inputs_change_nothing(readme):
    with pytest.raises(RabbetError, match="--inputs"):
        command.run_section("estimates", Inputs(readme.parent), write=True)
    assert readme.read_text() == PAGE
