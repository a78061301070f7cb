"""Which of a file's float constants are weights, and so fit to hand an optimiser.

What the file says of a tensor comes first. Where it says nothing, how the graph reads the tensor decides.
"""

from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cotan._formats.importing.graphs import reachable
from cotan._ir.dtypes import FLOATS, INEXACT

Key = Hashable  # names one tensor of the graph
_MASKING = -1e4  # what an additive mask holds, or less, where it hides a score


class Role(Enum):
    """The kinds of op that tell something about their operands."""

    MOVE = auto()  # selects, rearranges or casts
    DISCRETE = auto()  # passes no gradient back
    ADD = auto()
    SUBTRACT = auto()
    NEGATE = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # reciprocals too
    MAXIMUM = auto()
    ROOT = auto()  # a square root or its reciprocal
    QUANTISE = auto()  # gives levels, and the scale that it chose for them
    INTEGER_PRODUCT = auto()
    OTHER = auto()


class Step(NamedTuple):
    """A node, whatever its format. The `inputs` of a move are only those whose elements it passes on."""

    role: Role
    inputs: Sequence[Key]
    outputs: Sequence[Key]
    settings: Sequence[Key] = ()  # statistics, exponents, bounds and scales


class Dataflow:
    """`steps` are in an order in which they can run. `params` gives the name of each stored tensor."""

    def __init__(self, steps: Sequence[Step], params: Mapping[Key, str], inputs: Container[Key]) -> None:
        self.steps, self.params, self.inputs = steps, params, inputs
        self.producers = {key: step for step in steps for key in step.outputs}
        self.origins: dict[Key, Key] = {}
        for step in steps:
            if step.role is Role.MOVE and len(step.inputs) == 1:
                self.origins.update(dict.fromkeys(step.outputs, self.operands(step)[0]))

    def operands(self, step: Step) -> list[Key]:
        """Its inputs, from before they were moved."""
        return [self.origins.get(key, key) for key in step.inputs]

    def operands_of(self, key: Key, *roles: Role) -> list[Key]:
        """Those of the step that gives `key`, if it has one of these roles."""
        step = self.producers.get(key)
        return self.operands(step) if step is not None and step.role in roles else []

    def params_behind(self, keys: Iterable[Key]) -> set[str]:
        """The params whose elements are moved into these tensors."""

        def moved_from(key: Key) -> Sequence[Key]:
            step = self.producers.get(key)
            return step.inputs if step is not None and step.role is Role.MOVE else ()

        return {self.params[key] for key in reachable(keys, moved_from) if key in self.params}

    def inputs_to(self, roles: Container[Role]) -> list[Key]:
        return [key for step in self.steps if step.role in roles for key in step.inputs]


def trainable_params(
    flow: Dataflow,
    outputs: Sequence[Key],
    arrays: Mapping[str, np.ndarray],
    declared: Mapping[str, bool],
    quantised: Mapping[Key, int],
) -> list[str]:
    """`declared` is what the file says of some params, and `quantised` has the size of each 8-bit constant."""
    settings = flow.params_behind(key for step in flow.steps for key in step.settings)
    differentiated = flow.params_behind([*outputs, *flow.inputs_to(set(Role) - {Role.MOVE, Role.DISCRETE})])
    gates = flow.params_behind(flow.inputs_to((Role.MULTIPLY, Role.SUBTRACT)))
    fixed = flow.params_behind([*_statistics(flow), *_standardisers(flow), *_scales(flow, arrays, quantised)])

    def is_weight(name: str, x: np.ndarray) -> bool:
        if x.dtype not in INEXACT or not x.ndim or not x.size or name in settings or name not in differentiated:
            return False
        if name in declared:
            return declared[name]
        return name not in fixed and not (x.dtype in FLOATS and _is_mask(x, name in gates))

    return [name for name, x in arrays.items() if is_weight(name, x)]


def _is_mask(x: np.ndarray, is_gate: bool) -> bool:
    """Does it hold infinities, hide scores by adding to them, or gate a matrix with zeros and ones?"""
    with np.errstate(invalid="ignore"):
        low, high = float(x.min()), float(x.max())
    if not np.isfinite([low, high]).all() or (low <= 0.99 * _MASKING and high == 0):  # bfloat16 rounds -1e4 up
        return True
    is_matrix = x.ndim > 1 and min(x.shape[-2:]) > 1
    return is_gate and is_matrix and (low, high) == (0, 1) and bool(np.all((x == 0) | (x == 1)))


def _statistics(flow: Dataflow) -> Iterator[Key]:
    """The mean and the variance of a normalisation that is written out.

    (x - mean) / max(sqrt(variance), eps)    or    x * s + (beta - mean * s), with s = rsqrt(variance + eps) * gamma
    """
    factors: set[Key] = set()  # the root of a stored variance, and its products with other params
    for step in flow.steps:
        operands = flow.operands(step)
        if step.role is Role.ROOT and operands:
            terms = flow.operands_of(operands[0], Role.ADD) or operands
            if all(term in flow.params for term in terms):
                yield from terms
                factors.update(step.outputs)
        elif step.role in (Role.MULTIPLY, Role.DIVIDE, Role.MAXIMUM) and not factors.isdisjoint(operands):
            for operand in operands:
                yield from flow.operands_of(operand, Role.NEGATE, Role.SUBTRACT)[-1:]
            if all(operand in factors or operand in flow.params for operand in operands):
                factors.update(step.outputs)
        elif step.role is Role.SUBTRACT and operands and operands[-1] in factors:
            yield from flow.operands_of(operands[-1], Role.MULTIPLY)


def _standardisers(flow: Dataflow) -> Iterator[Key]:
    """The mean and the deviation in `(pixels / 255 - mean) / deviation`, where `pixels` is an input of the model."""
    for step in flow.steps:
        if step.role is Role.DIVIDE and len(step.inputs) == 2:
            centred, deviation = flow.operands(step)
            if (
                len(terms := flow.operands_of(centred, Role.SUBTRACT)) == 2
                and {terms[1], deviation} <= flow.params.keys()
            ):
                sources = flow.operands_of(terms[0], Role.MULTIPLY, Role.DIVIDE) or terms[:1]
                if any(source in flow.inputs for source in sources):
                    yield from (terms[1], deviation)


def _scales(flow: Dataflow, arrays: Mapping[str, np.ndarray], quantised: Mapping[Key, int]) -> Iterator[Key]:
    """The zero points and scales in `(cast(levels) - zero) * scale`, which dequantises without the op for it."""
    levels: dict[Key, float] = dict(quantised)  # a scale has fewer elements than its levels, where a weight has not

    def are_smaller_params(keys: Collection[Key], size: float) -> list[Key]:
        return [key for key in keys if key in flow.params and arrays[flow.params[key]].size < size]

    for step in flow.steps:
        operands = flow.operands(step)
        if step.role is Role.INTEGER_PRODUCT:
            levels.update(dict.fromkeys(step.outputs, np.inf))
        elif step.role in (Role.SUBTRACT, Role.MULTIPLY) and (sizes := [levels[x] for x in operands if x in levels]):
            others = [x for operand in operands for x in flow.operands_of(operand, Role.MULTIPLY) or [operand]]
            found = are_smaller_params(others, max(sizes))
            yield from found
            by_dynamic_scale = any(flow.operands_of(operand, Role.QUANTISE) for operand in operands)
            if step.role is Role.SUBTRACT or (by_dynamic_scale and not found):
                levels.update(dict.fromkeys(step.outputs, max(sizes)))
