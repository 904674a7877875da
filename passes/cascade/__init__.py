"""Gathers operators into layers, and gives those an order and a plan."""
