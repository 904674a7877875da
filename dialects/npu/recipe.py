"""How a module was made from the user's model, where that was more than importing it."""

from __future__ import annotations

from typing import Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_attr_definition

from rabbet.dialects.record import Record, RecordAttr

Precision = Literal["int8", "int16x8"]
EndType = Literal["int8", "uint8", "int16", "int32", "float32"]

RECIPE_METADATA = "rabbet.recipe"
"""Under this name a compiled file holds its recipe as JSON, so that a check can repeat it."""


class Recipe(Record, frozen=True):
    """By default the model stays as it is."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Other shapes for inputs, by name. The name of a model's only input may be empty."""
    cut: tuple[str, ...] = ()
    """The tensors to end at."""
    nhwc: bool = False
    """Whether inputs and outputs that are NCHW become NHWC."""
    input_type: EndType | None = None
    output_type: EndType | None = None
    precision: Precision = "int8"
    state: tuple[tuple[str, str], ...] = ()
    """Pairs of an input and an output that is kept as that input for the next inference."""
    ranges: tuple[float, ...] = ()
    """From calibration: the least and the greatest value of each float tensor that gets a scale."""


@irdl_attr_definition
class RecipeAttr(RecordAttr[Recipe]):
    name = "npu.recipe"
    record = Recipe


def recipe_of(module: ModuleOp) -> Recipe | None:
    attribute = module.attributes.get(RecipeAttr.name)
    return attribute.data if isinstance(attribute, RecipeAttr) else None
