"""Arm's three ways to use an SRAM and a slower memory, applied to any Ethos-U target."""

from __future__ import annotations

from enum import StrEnum

from msgspec.structs import replace

from rabbet.errors import RabbetError
from rabbet.targets.description import Roles, Target


class MemoryMode(StrEnum):
    SRAM_ONLY = "Sram_Only"
    """Weights and tensors are all in SRAM."""
    SHARED_SRAM = "Shared_Sram"
    """Tensors are in SRAM, and weights in the slower memory."""
    DEDICATED_SRAM = "Dedicated_Sram"
    """The arena is in the slower memory too. The SRAM takes what fits, and the rest spills."""


def mode_of(target: Target) -> MemoryMode:
    if target.roles.fast:
        return MemoryMode.DEDICATED_SRAM
    return MemoryMode.SRAM_ONLY if target.roles.constants == target.roles.arena else MemoryMode.SHARED_SRAM


def in_mode(target: Target, mode: MemoryMode) -> Target:
    """The same memories and budget, in other roles."""
    if mode == mode_of(target):
        return target
    sram = target.device_name(target.budgeted)
    others = [name for name in (target.roles.constants, *target.devices) if name != sram]
    if mode == MemoryMode.SRAM_ONLY:
        roles = Roles(constants=sram, arena=sram)
    elif not others:
        raise RabbetError(f"{mode} needs a second memory, and {target.name} has only {sram}")
    elif mode == MemoryMode.SHARED_SRAM:
        roles = Roles(constants=others[0], arena=sram)
    else:
        roles = Roles(constants=others[0], arena=others[0], fast=sram)
    return replace(target, name=f"{target.name.partition(':')[0]}:{mode}", roles=roles)
