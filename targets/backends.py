"""Picks the model of a layer that suits a target."""

from __future__ import annotations

from rabbet.dialects.cascade.body import Body
from rabbet.dialects.ethosu.shram import BANK_BYTES, TABLE_BANKS
from rabbet.targets.c.model import CLayer
from rabbet.targets.description import Target
from rabbet.targets.ethosu.model import EthosuLayer
from rabbet.targets.model import LayerModel


def layer_model(target: Target, body: Body) -> LayerModel:
    return EthosuLayer(target, body) if target.accelerator else CLayer(target, body)


def table_capacity(target: Target) -> int:
    """Bytes of lookup tables that the accelerator holds at once."""
    return TABLE_BANKS * BANK_BYTES if target.accelerator else 0
