import operator

import numpy as np
import pytest

from rabbet.dialects.mem.banking.signals import circuit, index_signals, lookup

OPERATORS = {"+": operator.add, "*": operator.mul, "/": operator.floordiv, "%": operator.mod}


@pytest.mark.parametrize("size", [5, 100, 5000])
def test_the_circuit_for_a_division_is_right_for_every_input_and_fits_its_wires(size):
    (dividend,) = index_signals((size,))
    for divisor in [*range(1, 70), 100, 131, 504, 1000]:
        values = {dividend: np.arange(size)}
        outputs = divmod(dividend, divisor)
        for signal in circuit(*outputs)[1:]:
            left, right = (values.get(operand, operand) for operand in signal.operands)
            values[signal] = (
                lookup(right, left)
                if signal.operator == "lookup"
                else OPERATORS[signal.operator](left, right)
            )
            assert values[signal].max() <= signal.most
        for output, expected in zip(outputs, np.divmod(np.arange(size), divisor), strict=True):
            assert np.all(values.get(output, output) == expected)
