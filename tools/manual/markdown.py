"""Markdown tables, and the marked places in a page where generated text goes.

A place lies between `<!-- SOURCE NAME -->` and `<!-- end -->`, on lines of their own or within a line.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rabbet.errors import RabbetError

_PLACE = re.compile(r"(<!-- (?P<source>\w+) (?P<name>[\w -]+) -->\n?).*?(\n?<!-- end -->)", re.DOTALL)


def pages_of(root: Path) -> dict[Path, str]:
    return {path: path.read_text("utf-8") for path in (root / "README.md", *sorted(root.glob("docs/*.md")))}


def places(page: str) -> list[tuple[str, str]]:
    """The source and the name of each."""
    return [(found["source"], found["name"]) for found in _PLACE.finditer(page)]


def changed_pages(root: Path, source: str, texts: Mapping[str, str]) -> dict[Path, bytes]:
    """The pages that differ once each text of `source` stands in the places of its name."""
    pages = pages_of(root)
    marked = {name for page in pages.values() for owner, name in places(page) if owner == source}
    if unmatched := sorted(marked ^ texts.keys()):
        fault = "is marked, but not generated" if unmatched[0] in marked else "is on no page"
        raise RabbetError(f"<!-- {source} {unmatched[0]} --> {fault}")

    def fill(found: re.Match[str]) -> str:
        return found[1] + texts[found["name"]] + found[4] if found["source"] == source else found[0]

    return {path: new.encode() for path, old in pages.items() if (new := _PLACE.sub(fill, old)) != old}


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A column after the first is aligned right if it holds only figures."""
    cells = [[_cell(value) for value in row] for row in rows]
    rules = [
        "--:"
        if index and all(re.fullmatch(r"(\**\d\S*( of \S+| s)?|-)?", row[index]) for row in cells)
        else "---"
        for index in range(len(titles))
    ]
    head, *body = (f"| {' | '.join(row)} |".replace("  ", " ") for row in (titles, *cells))
    return "\n".join([head, f"|{'|'.join(rules)}|", *body])


def described(kind: type) -> str:
    """A class's own docstring, on one line. `dataclass` makes one up of the signature, which is left out."""
    text = " ".join((vars(kind).get("__doc__") or "").split())
    return "" if text.startswith(f"{kind.__name__}(") else text


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value).replace("|", r"\|")
