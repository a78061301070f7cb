"""How an op passes NaNs on, element by element.

The origins of an array are an array of its shape: 0 for a clean element, and otherwise the number of the op whose NaN
the element depends on. They pass into booleans and integers too. Where several meet, the greatest number wins.

    x = [-1, 4]    log(x) has [7, 0]    log(x) > 1 has [7, 0]    where(x > 0, log(x), 0) has [0, 0]
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cotan._core.primitive import Primitive
from cotan._ir.dtypes import BOOL, INEXACT
from cotan._ir.errors import Error
from cotan._ir.interpreter import evaluate
from cotan._ops.checks import Assert, Expect
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.indexing import Gather, WrapIndex
from cotan._ops.movement import Concat, Pad, View
from cotan._ops.reduction import ArgReduce
from cotan._ops.updating import UpdateSlice

NUMBER = np.dtype("uint32")


class Flow(NamedTuple):
    """What became of one result."""

    inherited: np.ndarray  # the origins that came from the inputs
    made: np.ndarray  # the elements that are NaN by this op's own doing


def is_nan(array: np.ndarray) -> np.ndarray:
    return np.isnan(array) if array.dtype in INEXACT else np.zeros(array.shape, BOOL)


def clean(array: np.ndarray) -> np.ndarray:
    return np.broadcast_to(NUMBER.type(0), array.shape)


def is_nan_test(op: Primitive, inputs: Sequence[np.ndarray]) -> bool:
    """Is it `x != x` or `x == x`, whose answer a NaN does not spoil?"""
    return isinstance(op, Elementwise) and op.function in ("equal", "not_equal") and inputs[0] is inputs[1]


def follow(
    op: Primitive, inputs: Sequence[np.ndarray], origins: Sequence[np.ndarray], results: Sequence[np.ndarray]
) -> list[Flow]:
    """The flow into each result of an op that holds no graph."""
    if isinstance(op, (Elementwise, Cast)):
        given = functools.reduce(np.logical_or, map(is_nan, inputs))
        inherited = np.broadcast_to(_elementwise(op, inputs, origins), results[0].shape)
        return [Flow(inherited, is_nan(results[0]) & ~given)]
    if (moved := _moved(op, inputs, origins)) is not None:
        return [Flow(moved, np.zeros(moved.shape, BOOL))]
    if not any(part.any() or is_nan(x).any() for x, part in zip(inputs, origins)):
        return [Flow(clean(y), is_nan(y)) for y in results]
    return _probed(op, inputs, origins, results) or spread_everywhere(origins, results)


def spread_everywhere(origins: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> list[Flow]:
    """For an op of which nothing is known: each element depends on every input."""
    greatest = max((part.max(initial=0) for part in origins), default=NUMBER.type(0))
    return [Flow(np.broadcast_to(greatest, y.shape), np.zeros(y.shape, BOOL)) for y in results]


def _elementwise(op: Primitive, inputs: Sequence[np.ndarray], origins: Sequence[np.ndarray]) -> np.ndarray:
    if is_nan_test(op, inputs):
        return clean(inputs[0])
    if op.name == "where":
        condition, on_true, on_false = origins
        chosen, dropped = np.where(inputs[0], on_true, on_false), np.where(inputs[0], on_false, on_true)
        # `where(isfinite(y), y, 0)` looks at a NaN only to drop it.
        return np.maximum(chosen, np.where(condition == dropped, 0, condition))
    combined = functools.reduce(np.maximum, origins)
    if op.name == "masked_multiply":
        return np.where(inputs[0] == 0, origins[0], combined)
    if op.name in ("bitwise_and", "bitwise_or") and inputs[0].dtype == BOOL:
        first, second = ((x == (op.name == "bitwise_or")) & (part == 0) for x, part in zip(inputs, origins))
        return np.where(first | second, 0, combined)  # a clean operand decides it alone
    return combined


def _moved(op: Primitive, inputs: Sequence[np.ndarray], origins: Sequence[np.ndarray]) -> np.ndarray | None:
    """The origins of the result, if the op only moves or picks elements."""
    if isinstance(op, (View, Pad, Concat)):
        return evaluate(op, origins)[0]
    if isinstance(op, (Assert, Expect)):
        return origins[0]
    if isinstance(op, Gather) and not any(part.any() for part in origins[1:]):
        return evaluate(op, [origins[0], *inputs[1:]])[0]
    if isinstance(op, UpdateSlice) and op.combiner is None:
        return evaluate(op, origins)[0]
    if isinstance(op, WrapIndex):
        return origins[0]
    if isinstance(op, ArgReduce):
        return np.asarray(origins[0].max(op.axis))
    return None


def _probed(
    op: Primitive, inputs: Sequence[np.ndarray], origins: Sequence[np.ndarray], results: Sequence[np.ndarray]
) -> list[Flow] | None:
    """Run the op again with the NaNs of one origin at a time, and see where they come out. None if it cannot tell."""
    tracked = [x for x, part in zip(inputs, origins) if part.any()]
    if op.has_effects or op.can_fail or not all(x.dtype in INEXACT for x in (*tracked, *results)):
        return None

    def nans_from(number: int | None) -> list[np.ndarray]:
        arrays = [x.copy() for x in inputs]
        for x, part in zip(arrays, origins):
            if x.dtype in INEXACT:
                x[is_nan(x)] = 1
                x[part == number] = np.nan
        return [is_nan(y) for y in evaluate(op, arrays)]

    inherited = [np.zeros(y.shape, NUMBER) for y in results]
    try:
        regardless = nans_from(None)
        for number in np.unique(np.concatenate([part[part != 0] for part in origins])):
            for part, reached in zip(inherited, nans_from(number)):
                part[reached] = number
    except (Error, np.linalg.LinAlgError):
        return None
    made = [own & is_nan(y) for own, y in zip(regardless, results)]
    return [Flow(np.where(own, 0, part), own) for part, own in zip(inherited, made)]
