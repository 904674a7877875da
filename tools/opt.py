"""`rabbet-opt`: xDSL's driver, with rabbet's model formats and pipelines."""

from __future__ import annotations

from xdsl.xdsl_opt_main import xDSLOptMain


def main() -> None:
    xDSLOptMain("Runs passes over rabbet's IR.").run()  # type: ignore[no-untyped-call]
