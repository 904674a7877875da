"""A metaclass for operations that passes tell apart all the time."""

from __future__ import annotations

from abc import ABCMeta


class Nominal(ABCMeta):
    """Only inheritance makes an instance. xDSL's `ABCMeta` also asks a registry, at five times the cost."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__
