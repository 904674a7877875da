"""Shortens command streams, which the NPU fetches from the same memory as its weights."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.ethosu.ops import CommandOp, Launch, LaunchAttr, streams


@dataclass(frozen=True)
class DropRepeatedWrites(ModulePass):
    """Drops each register write of the value that the register holds already.

    Nothing is assumed at the start of a stream: the driver may reset the NPU between calls.
    """

    name = "drop-repeated-writes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stream in streams(op):
            held: dict[str, int] = {}
            for command in stream.region.ops:
                if isinstance(command, CommandOp):
                    launch = command.launch.data
                    changes = tuple([write for write in launch.writes if held.get(write[0]) != write[1]])
                    held.update(changes)
                    command.launch = LaunchAttr(Launch(launch.command, changes))
