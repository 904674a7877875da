"""Compares a compiled model with the model that it came from."""

from __future__ import annotations

from rabbet.dialects.record import Record


class Comparison(Record, frozen=True, omit_defaults=False):
    """How far one tensor is from a reference, over all the inferences that were run."""

    name: str
    reference: str
    """What computed the expected values, such as `tflite-micro` or `onnxruntime`."""
    elements: int
    differing: int
    largest: float
    """The largest difference, in steps of a quantised tensor."""
    tolerance: float = 0

    @property
    def passed(self) -> bool:
        return self.largest <= self.tolerance
