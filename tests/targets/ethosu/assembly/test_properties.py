import numpy as np
import pytest

from tests.support.damage import TRIALS, damaged_stream, random_stream


@pytest.mark.parametrize("trial", TRIALS)
def test_any_input_gives_a_result_or_a_refusal(trial):
    outcomes = {trial(np.random.default_rng(seed)) for seed in range(100)}
    # Any words have a text. Of other inputs some must pass, or the damage is too gross to test much.
    assert outcomes == ({True} if trial in (random_stream, damaged_stream) else {True, False})
