"""Evaluating a polynomial with fixed coefficients, on tensors or arrays."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from cotan._core.tensor import Tensor

Values = TypeVar("Values", Tensor, np.ndarray)


def horner(coefficients: Sequence[float], x: Values) -> Values:
    """The polynomial of degree 1 or more with these coefficients, lowest power first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total
