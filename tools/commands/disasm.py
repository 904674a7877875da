"""`rabbet disasm`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from rabbet.api.assembling import write_listings
from rabbet.tools.commands.stream_forms import add_stream_arguments, output_form, read_source
from rabbet.tools.output.files import write_whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, help="a .s, .hex, .bin or .mlir (default: print it)")
    add_stream_arguments(parser, "asm", "operations")


def main(arguments: argparse.Namespace) -> int:
    form = output_form(arguments)
    data = write_listings(read_source(arguments), form, arguments.level, arguments.bare)
    if arguments.output:
        write_whole(arguments.output, data)
    else:
        sys.stdout.buffer.write(data)
    return 0
