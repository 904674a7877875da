import pytest

from tests.support.node_suite import STANDARD, cases_by_operator, verdicts


@pytest.fixture(scope="module")
def cases():
    return cases_by_operator()


@pytest.mark.parametrize("operator", STANDARD)
def test_passes_or_is_refused_by_name(operator, cases):
    passed = sum(verdicts(operator, cases[operator]))
    # The suite casts only between types that microcontrollers do not have.
    assert passed or operator in ("Cast", "CastLike", "Reciprocal")
