"""A kernel's schedule as data: steps that change the order of its work, and never its result."""

from __future__ import annotations

from typing import Annotated

import msgspec
from xdsl.irdl import irdl_attr_definition

from rabbet.dialects.record import Record, RecordAttr


class Step(Record, frozen=True, kw_only=True, tag_field="do"):
    """Applies to every loop over a variable, since earlier steps may have made several."""

    loop: str
    writing: str | None = None
    """Limits it to the loops that write this array."""


class Split(Step, frozen=True, kw_only=True, tag="split"):
    """`loop` counts blocks, and a new loop counts within each."""

    inner: str
    by: Annotated[int, msgspec.Meta(gt=0)]
    clip: bool = False
    """The last block is cut short as it runs. Otherwise it gets a copy of the code, and counts stay fixed."""


class Fuse(Step, frozen=True, kw_only=True, tag="fuse"):
    """`loop` takes in the one loop that is its body."""


class Reorder(Step, frozen=True, kw_only=True, tag="reorder"):
    """`loop` moves to just inside another. What it passes on the way gets a loop of its own."""

    inside: str


class Distribute(Step, frozen=True, kw_only=True, tag="distribute"):
    """`loop` becomes two, of which the second starts with the first statement that writes an array."""

    at: str


class CacheRead(Step, frozen=True, kw_only=True, tag="cache_read"):
    """Each iteration first copies the box that it reads of an array, padding included, to a local one."""

    array: str
    into: str
    type: str | None = None
    """A wider type for the copy."""


class CacheWrite(Step, frozen=True, kw_only=True, tag="cache_write"):
    """Each iteration works on a local copy of the one element that it writes of an array."""

    array: str
    into: str


class Lengthen(Step, frozen=True, kw_only=True, tag="lengthen"):
    """A sum of products gets more terms, such as to fill its last vector. They multiply zeros."""

    to: int
    array: str
    """The local array of factors that gains the zeros."""


class Bind(Step, frozen=True, kw_only=True, tag="bind"):
    """The cores share out the iterations."""


class Unroll(Step, frozen=True, kw_only=True, tag="unroll"):
    """The body is repeated for each iteration."""


class Vectorize(Step, frozen=True, kw_only=True, tag="vectorize"):
    """Iterations may run side by side, as the lanes of vectors."""


AnyStep = Split | Fuse | Reorder | Distribute | CacheRead | CacheWrite | Lengthen | Bind | Unroll | Vectorize


class Schedule(Record, frozen=True):
    """The steps that turn a plain nest into a fast one, in order."""

    steps: tuple[AnyStep, ...] = ()


@irdl_attr_definition
class ScheduleAttr(RecordAttr[Schedule]):
    name = "loop.schedule"
    record = Schedule
