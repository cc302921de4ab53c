"""Logarithms, exponentials and inverses with the same bits on every machine.

Those of libm and LAPACK depend on the processor. These use only + - * /, in a fixed order.
"""

import math

import numpy as np

from gpuhist.backends.cpu.jit import kernel
from gpuhist.core.blocks import HostArray

_LOG_2 = 0.6931471805599453


@kernel
def log(value: float) -> float:
    fraction, exponent = math.frexp(value)
    ratio = (fraction - 1) / (fraction + 1)
    series = 0.0
    for odd in range(31, 0, -2):
        series = series * (ratio * ratio) + 1 / odd
    return 2 * ratio * series + exponent * _LOG_2


def exp(values: HostArray) -> HostArray:
    """Of values up to 0. Those below -700 count as -700."""
    doublings, rest = np.divmod(np.maximum(values, -700), _LOG_2)
    series = np.ones_like(rest)
    for order in range(16, 0, -1):
        series = 1 + series * rest / order
    return np.asarray(np.ldexp(series, doublings.astype(np.int32)))


@kernel
def invert(matrix: HostArray) -> float:
    """Invert a positive definite matrix in place. Returns the determinant that it had."""
    determinant = 1.0
    for i in range(len(matrix)):
        pivot, matrix[i, i] = matrix[i, i], 1.0
        determinant *= pivot
        for column in range(len(matrix)):
            matrix[i, column] /= pivot
        for row in range(len(matrix)):
            if row != i:
                factor, matrix[row, i] = matrix[row, i], 0.0
                for column in range(len(matrix)):
                    matrix[row, column] -= factor * matrix[i, column]
    return determinant
