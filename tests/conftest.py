from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public models and outside checks beside the project."""
    if not SHARED.is_dir():
        pytest.skip("../shared is not there")
    return SHARED
