"""The names by which IR and pipelines refer to this package."""

from xdsl.ir import Dialect
from xdsl.universe import Universe

from acme.median import MedianOp
from acme.passes import DropSoftmax

UNIVERSE = Universe(
    all_dialects={"acme": lambda: Dialect("acme", [MedianOp])},
    all_passes={DropSoftmax.name: lambda: DropSoftmax},
)
