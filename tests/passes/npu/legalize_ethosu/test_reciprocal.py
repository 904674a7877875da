"""The short softmax against TFLite's, on every total rather than on the cases that the fit looks at."""

import numpy as np
import pytest

from rabbet.dialects.npu.arithmetic import divide_away
from rabbet.dialects.npu.softmax import SUM_BITS, exponentials_8, quotients_8
from rabbet.passes.npu.legalize_ethosu.reciprocal import (
    LEAST_TOTAL,
    MOST_CLASSES,
    QUOTIENT_BITS,
    VARIANTS,
    fit_exponentials,
    reciprocals,
)


def steps(entry, reciprocal):
    return np.minimum(entry * reciprocal.astype(np.int64) + (1 << QUOTIENT_BITS - 1) >> QUOTIENT_BITS, 255)


def test_a_fitted_table_agrees_on_every_total_and_the_plain_one_does_not():
    table, classes = exponentials_8(0.7), 4
    fit, terms = fit_exponentials(table, classes), divide_away(table, 2**SUM_BITS)
    np.testing.assert_array_equal(divide_away(fit.table, 2**SUM_BITS), terms)
    totals = np.arange(LEAST_TOTAL, classes * LEAST_TOTAL + 1)
    (short,), plain_misses = reciprocals(totals, fit.variant), 0
    # Entries below 2**22 give less than half a step, before and after the fit.
    assert max(table[9:].max(), fit.table[9:].max()) < 2**22
    for at in range(9):
        possible = slice(terms[at] * (at > 0), terms[at] + (classes - 2) * LEAST_TOTAL + 1)
        wanted = np.minimum(quotients_8(table[at], totals[possible], 8), 255)
        np.testing.assert_array_equal(steps(fit.table[at], short[possible]), wanted)
        plain_misses += np.count_nonzero(steps(table[at], short[possible]) != wanted)
    assert plain_misses > 0


@pytest.mark.parametrize("variant", [VARIANTS[0], VARIANTS[-1]])
def test_the_reciprocal_falls_strictly_even_where_it_is_flattest(variant):
    totals = np.arange(MOST_CLASSES * LEAST_TOTAL - 2**18, MOST_CLASSES * LEAST_TOTAL + 1)
    assert np.diff(reciprocals(totals, variant)[0]).max() < 0


def test_there_is_no_fit_where_the_boundaries_conflict_or_classes_are_many():
    assert fit_exponentials(exponentials_8(0.015), 12) is None
    assert fit_exponentials(exponentials_8(0.75), MOST_CLASSES + 1) is None
