"""What the maker of an imaginary chip adds to rabbet."""

from pathlib import Path

TARGET = Path(__file__).with_name("acme-a1.toml")
