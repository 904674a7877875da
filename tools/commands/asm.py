"""`rabbet asm`."""

from __future__ import annotations

import argparse
from pathlib import Path

from rabbet.api.assembling import write_listings
from rabbet.frontend.files import read_file
from rabbet.lowering.asm_to_tflite import replace_streams
from rabbet.tools.commands.stream_forms import add_stream_arguments, output_form, read_source
from rabbet.tools.output.files import write_whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .bin, .hex, .mlir or .tflite")
    parser.add_argument("--into", type=Path, metavar="MODEL", help="the .tflite whose streams to replace")
    add_stream_arguments(parser, "bin", "registers")


def main(arguments: argparse.Namespace) -> int:
    if not arguments.into:
        form = output_form(arguments)
        data = write_listings(read_source(arguments), form, arguments.level, arguments.bare)
    elif arguments.emit or arguments.bare:
        arguments.usage_error("--into writes a .tflite, so it does not go with --emit or --bare")
    else:
        data = replace_streams(read_file(arguments.into), read_source(arguments))
    write_whole(arguments.output, data)
    return 0
