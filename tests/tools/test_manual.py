from pathlib import Path

import pytest

from rabbet.errors import RabbetError
from rabbet.tools.manual.__main__ import stale_pages
from rabbet.tools.manual.markdown import changed_pages, table

PAGE = "It is <!-- speed gain -->1<!-- end -->x.\n<!-- speed rows -->\nold\n<!-- end -->\n"
PAGE += "<!-- size rows -->a<!-- end -->"


def test_the_references_are_current():
    assert not stale_pages(Path(__file__).parents[2]), "run `python -m rabbet.tools.manual`"


def test_a_source_fills_only_its_own_places(tmp_path):
    (readme := tmp_path / "README.md").write_text(PAGE)
    filled = PAGE.replace(">1<", r">\2<").replace("old", "new\nlines")
    assert changed_pages(tmp_path, "speed", {"gain": r"\2", "rows": "new\nlines"}) == {
        readme: filled.encode()
    }
    assert not changed_pages(tmp_path, "size", {"rows": "a"})


@pytest.mark.parametrize(
    ("texts", "message"),
    [({}, "size rows --> is marked, but not"), ({"rows": "", "x": ""}, "size x --> is on no page")],
)
def test_texts_and_places_must_match(texts, message, tmp_path):
    (tmp_path / "README.md").write_text(PAGE)
    with pytest.raises(RabbetError, match=message):
        changed_pages(tmp_path, "size", texts)


def test_a_table_groups_digits_and_aligns_figures():
    text = table(["A", "B", "C"], [["x", 1000, "a|b"], ["y", "", "2"]])
    assert text == "| A | B | C |\n|---|--:|---|\n| x | 1,000 | a\\|b |\n| y | | 2 |"
