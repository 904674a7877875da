"""Shows on a terminal what a long search is doing."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
CLEAR_LINE = "\r\x1b[K"


class _StatusLine(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.due = time.monotonic() + QUIET_SECONDS

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() >= self.due:
            print(CLEAR_LINE + record.getMessage(), end="", file=sys.stderr, flush=True)


@contextmanager
def status_line() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    logger, handler = logging.getLogger("rabbet.progress"), _StatusLine()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        print(CLEAR_LINE, end="", file=sys.stderr, flush=True)
