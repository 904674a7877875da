from pathlib import Path

from rabbet.tools.operator_manual import updated


def test_the_operator_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text("utf-8")
    assert "the stride must be at most 3" in page
    assert page == updated(page), "run `python -m rabbet.tools.operator_manual docs/operators.md`"
