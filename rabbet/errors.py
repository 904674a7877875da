"""The one exception that rabbet raises on purpose."""

from xdsl.utils.exceptions import DiagnosticException


class RabbetError(DiagnosticException):
    """A refusal in the user's words: the layer, the rule, the value and the way out."""

    def __init__(self, message: str, layer: str | None = None) -> None:
        super().__init__(message, layer)
        self.message = message
        self.layer = layer

    def __str__(self) -> str:
        return f"layer {self.layer!r}: {self.message}" if self.layer else self.message
