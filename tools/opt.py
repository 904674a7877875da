"""`rabbet-opt`: runs passes over IR or a model."""

from __future__ import annotations

from importlib import import_module

from rabbet.tools.exits import exit_status
from rabbet.tools.startup import short_process


@short_process()
def main() -> int:
    return exit_status("rabbet-opt", lambda: import_module("rabbet.tools.opt_driver").run())
