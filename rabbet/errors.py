"""The one family of exceptions that rabbet raises on purpose."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from xdsl.utils.exceptions import DiagnosticException


class RabbetError(DiagnosticException):
    """A refusal in the user's words: the layer, the rule, the value and the way out.

    `layer` is the model's name for it. `location` is a file, followed by `:line:column` in text.
    """

    def __init__(self, message: str, layer: str | None = None, location: str | None = None) -> None:
        super().__init__(message, layer)
        self.message, self.layer, self.location = message, layer, location

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.location, self.layer and f"layer {self.layer!r}", self.message)))


class TooSlow(RabbetError):
    """No schedule meets a limit on cycles."""

    def __init__(self, limit: float, cycles: float) -> None:
        super().__init__(f"no schedule meets {limit:,.0f} cycles; the fastest takes {cycles:,.0f}")
        self.args = (limit, cycles)


class TooLarge(RabbetError):
    """No schedule fits the budget. `least` is the smallest that would do, in bytes."""

    def __init__(self, message: str, least: int) -> None:
        super().__init__(message)
        self.args, self.least = (message, least), least


@contextmanager
def refusing() -> Iterator[None]:
    """Brings what the operating system and xDSL's verifiers refuse into the family. Also a decorator."""
    try:
        yield
    except OSError as error:
        location = str(error.filename) if error.filename else None
        raise RabbetError(error.strerror or str(error), location=location) from error
    except MemoryError as error:
        raise RabbetError("out of memory") from error
    except RabbetError:
        raise
    except DiagnosticException as error:
        raise RabbetError(str(error)) from error


@contextmanager
def located(source: object) -> Iterator[None]:
    """Refusals that name no file get this one, if it is a path."""
    try:
        yield
    except RabbetError as error:
        if isinstance(source, PathLike) and not error.location:
            error.location = str(source)
        raise
