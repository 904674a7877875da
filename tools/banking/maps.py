"""Draws which bank holds each word, with the words of one cycle marked."""

from __future__ import annotations

import colorsys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from rabbet.dialects.mem.banking.problem import Ints, Problem
from rabbet.dialects.mem.banking.proof import Copy
from rabbet.dialects.mem.banking.schemes import banks_at
from rabbet.passes.banking.descriptions import formula_of
from rabbet.passes.banking.solution import Solution
from rabbet.tools.output.text import printable

SIDE = 32
MOST_PLANES = 4
CELL = 24
MARGIN = 16
TEXT_HEIGHT = 22
LEGEND = "marked: the words of one cycle"


class _Plane(NamedTuple):
    caption: str
    banks: list[list[int]]
    marked: list[list[bool]]


def draw_text(solutions: Sequence[Solution]) -> str:
    lines = []
    for title, planes in _maps(solutions):
        lines += ["", title]
        for plane in planes:
            digits = len(str(max(map(max, plane.banks))))
            lines.append(plane.caption)
            for banks, marks in zip(plane.banks, plane.marked, strict=True):
                cells = (
                    f"{bank:>{digits}}{'*' if mark else ' '}" for bank, mark in zip(banks, marks, strict=True)
                )
                lines.append(f"  {' '.join(cells)}".rstrip())
    return "\n".join(lines[1:])


def draw_svg(solutions: Sequence[Solution]) -> str:
    root = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"})

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        ElementTree.SubElement(root, tag, named).text = text

    add("rect", width="100%", height="100%", fill="white")
    top, width = MARGIN, 0
    for title, planes in _maps(solutions):
        add("text", title, x=MARGIN, y=top + 12, font_size=14)
        left, top = MARGIN, top + 2 * TEXT_HEIGHT
        for plane in planes:
            add("text", plane.caption, x=left, y=top - 8, font_size=11, fill="#555")
            for row, (banks, marks) in enumerate(zip(plane.banks, plane.marked, strict=True)):
                for column, (bank, mark) in enumerate(zip(banks, marks, strict=True)):
                    x, y = left + column * CELL, top + row * CELL
                    border = "black" if mark else "none"
                    add(
                        "rect",
                        x=x + 1,
                        y=y + 1,
                        width=CELL - 2,
                        height=CELL - 2,
                        fill=_colour(bank),
                        stroke=border,
                        stroke_width=1.5,
                    )
                    add("text", str(bank), x=x + CELL // 2, y=y + 16, font_size=10, text_anchor="middle")
            left += max(len(plane.banks[0]) * CELL, 6 * len(plane.caption)) + MARGIN
        top += len(planes[0].banks) * CELL + MARGIN
        width = max(width, left, 2 * MARGIN + 8 * len(title))
    root.attrib |= {"width": str(width), "height": str(top), "viewBox": f"0 0 {width} {top}"}
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _colour(bank: int) -> str:
    """Hues a golden angle apart stay distinct for as long as any can."""
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(bank * 0.382 % 1, 0.8, 0.65)).hex()


def _maps(solutions: Sequence[Solution]) -> Iterator[tuple[str, list[_Plane]]]:
    for solution in solutions:
        for number, copy in enumerate(solution.copies):
            name = solution.problem.name + f", copy {number}" * (len(solution.copies) > 1)
            title = printable(f"{name}: bank = {formula_of(copy.scheme)}; {LEGEND}")
            yield title, list(islice(_planes(solution.problem, copy), MOST_PLANES))


def _planes(problem: Problem, copy: Copy) -> Iterator[_Plane]:
    """The corner of the memory. A line is wrapped into rows."""
    shape = problem.shape
    busiest = max(problem.load_on(copy.serves), key=lambda g: (len(g.lanes), g.kind == "read"), default=None)
    cycle = set(map(tuple, busiest.origins.tolist())) if busiest else set()

    def plane(caption: str, rows: list[Ints]) -> _Plane:
        banks = [banks_at(copy.scheme, shape, row).tolist() for row in rows]
        return _Plane(caption, banks, [[tuple(index) in cycle for index in row.tolist()] for row in rows])

    if len(shape) == 1:
        words = np.arange(min(shape[0], SIDE * SIDE))[:, None]
        yield plane(f"[0:{len(words)}], {SIDE} to a row", np.split(words, range(SIDE, len(words), SIDE)))
        return
    corner = [min(size, SIDE) for size in shape[-2:]]
    for outer in np.ndindex(*(min(size, MOST_PLANES) for size in shape[:-2])):
        rows = [np.array([(*outer, row, column) for column in range(corner[1])]) for row in range(corner[0])]
        yield plane(f"[{', '.join([*map(str, outer), *(f'0:{size}' for size in corner)])}]", rows)
