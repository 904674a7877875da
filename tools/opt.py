"""`rabbet-opt`: xDSL's driver, with rabbet's model formats and its pipeline."""

from __future__ import annotations

import argparse
import inspect
import sys
from codecs import BOM_UTF8
from dataclasses import replace
from io import BytesIO, StringIO
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import get_pass_option_infos
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from rabbet.dialects.npu.recipe import Recipe
from rabbet.lowering.npu_to_ethosu import NpuToEthosu
from rabbet.passes.preparation import import_model
from rabbet.tools.files import write_whole
from rabbet.tools.universe import all_passes


class _Output(StringIO):
    """Holds the text until all has gone well, so that a failure leaves the output file as it was."""

    def close(self) -> None:
        pass


class RabbetOpt(xDSLOptMain):
    output: _Output | None = None

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.add_argument(
            "--list-passes", action="store_true", help="List rabbet's passes and their options"
        )

    def register_all_frontends(self) -> None:
        super().register_all_frontends()  # type: ignore[no-untyped-call]
        for extension in ("tflite", "onnx"):
            self.available_frontends[extension] = self._import_model

    def _import_model(self, stream: IO[bytes]) -> ModuleOp:
        # ONNX finds its external data through the path.
        return import_model(Path(self.args.input_file) if self.args.input_file else stream.read(), Recipe())

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        stream, extension = super().get_input_stream()
        with stream:
            return BytesIO(stream.read().removeprefix(BOM_UTF8)), extension.lower()

    def prepare_output(self) -> IO[str]:
        self.output = _Output() if self.args.output_file else None
        return self.output or sys.stdout

    def apply_passes(self, prog: ModuleOp) -> None:
        """Spells out the named pipeline, so that its passes are timed, printed and verified one by one."""
        passes = self.pipeline.passes
        start = next((i for i, found in enumerate(passes) if isinstance(found, NpuToEthosu)), len(passes))
        replace(self.pipeline, passes=passes[:start]).apply(self.ctx, prog)
        if start < len(passes) and isinstance(named := passes[start], NpuToEthosu):
            replace(self.pipeline, passes=(*named.passes(prog), *passes[start + 1 :])).apply(self.ctx, prog)


def _list_passes() -> None:
    for found in sorted(all_passes(), key=lambda found: found.name):
        options = " ".join(f"{option.name.replace('_', '-')}=..." for option in get_pass_option_infos(found))
        print(found.name + (f"{{{options}}}" if options else ""))
        print(f"    {(inspect.getdoc(found) or '').splitlines()[0]}")


def main() -> int:
    try:
        driver = RabbetOpt("Runs passes over rabbet's IR, or over a .tflite or .onnx model.")
    except (ValueError, ArgSpecParseError) as error:
        print(f"rabbet-opt: {error}", file=sys.stderr)
        return 2
    if driver.args.list_passes:
        _list_passes()
        return 0
    try:
        driver.run()  # type: ignore[no-untyped-call]
        if driver.output:
            write_whole(Path(driver.args.output_file), driver.output.getvalue().encode())
    except (DiagnosticException, ParseError, OSError, ValueError) as error:
        print(f"rabbet-opt: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    return 0
