"""`rabbet targets`."""

from __future__ import annotations

import argparse

from rabbet.targets.description import builtin_names, load_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(arguments: argparse.Namespace) -> int:
    for target in map(load_target, builtin_names()):
        print(f"{target.name:16} {target.clock_mhz:g} MHz, weights in {target.roles.constants}")
    return 0
