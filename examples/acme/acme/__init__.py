"""What the maker of two imaginary chips adds to rabbet."""

from pathlib import Path

A1 = Path(__file__).with_name("acme-a1.toml")
D1 = Path(__file__).with_name("acme-d1.toml")
