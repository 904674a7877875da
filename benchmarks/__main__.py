"""Measures again, and rewrites the figures in README.md and docs/.

A section is a module here with a function `figures`. It fills the places marked `<!-- SECTION NAME -->`.
"""

import argparse
import importlib
import sys
import time
from pathlib import Path

from benchmarks.sections import ROOT, Inputs
from rabbet.errors import RabbetError, refusing
from rabbet.tools.exits import exit_status
from rabbet.tools.manual.markdown import changed_pages
from rabbet.tools.output.files import write_all

SECTIONS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef figures(" in path.read_text("utf-8")
)


def run_section(section: str, inputs: Inputs, write: bool) -> None:
    """Nothing is written until the whole section has been measured."""
    texts, pictures = {}, {}
    for name, figure in importlib.import_module(f"benchmarks.{section}").figures(inputs):
        if isinstance(figure, bytes):
            pictures[ROOT / "docs" / name] = figure
        else:
            texts[name] = figure
            print(f"\n<!-- {section} {name} -->\n{figure}", flush=True)
    if write:
        write_all(files := changed_pages(ROOT, section, texts) | pictures)
        print(*(f"wrote {path.relative_to(ROOT)}" for path in files), sep="\n", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}")
    add("--inputs", type=Path, default=ROOT.parent / "shared", metavar="FOLDER", help="default: ../shared")
    add("--files", type=Path, nargs="+", default=(), help="measure these in place of those, and only print")
    add("--print", action="store_true", help="leave the manual as it is")
    arguments, failed = parser.parse_args(), []
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    for section in arguments.sections or SECTIONS:
        started = time.monotonic()
        try:
            with refusing():
                inputs = Inputs(arguments.inputs, arguments.files)
                run_section(section, inputs, write=not (arguments.print or arguments.files))
            print(f"{section}: {time.monotonic() - started:.0f} s", file=sys.stderr)
        except RabbetError as error:
            print(f"{section} failed, and its figures stay as they were: {error}", file=sys.stderr)
            failed.append(section)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks", main))
