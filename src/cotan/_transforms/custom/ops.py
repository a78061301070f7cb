"""The ops that carry a user's derivative rule. A rule gives one mode, and its transpose gives the other."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._core.trace import Flat, replay, trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import TraceError, UnsupportedError
from cotan._ir.graph import Graph, TensorType, define_op
from cotan._ir.sizes import Shape, Size, Symbol
from cotan._ops.checks import Assert
from cotan._ops.linear import sum_of_parts
from cotan._ops.movement import or_zeros, zeros
from cotan._ops.reduction import reduce
from cotan._support.lists import pick, present, spread
from cotan._support.locks import cached_property
from cotan._transforms.control.batching import over_lanes
from cotan._transforms.control.call import Call
from cotan._transforms.custom.linearity import LinearityCheck, zero_values
from cotan._transforms.engine.activity import drops_elements, influencing
from cotan._transforms.engine.effects import repeating, setting, without_effects
from cotan._transforms.engine.linearize import fit, record
from cotan._transforms.engine.running import run_graph

LinearMap = Callable[[list[Tensor], Sequence[Tensor]], Sequence[Tensor]]  # of the arguments, and then the parts

_MOST_TRANSPOSES = 8  # of rules inside each other; past that, a rule is taken to call itself for ever
_open_transposes = ContextVar("open_transposes", default=0)
_on_tangents = ContextVar("on_tangents", default=False)  # the ops being differentiated were applied to a rule's parts


class _NotLinear(Exception):
    """Says what keeps a function from being transposed."""


def _transpose(
    function: Flat, inputs: Sequence[Tensor], wanted: Sequence[bool], seeds: Sequence[Maybe], masked: bool
) -> tuple[list[Maybe], Sequence[Tensor]]:
    """The transpose of `function` in its `wanted` inputs, which is its reverse derivative there, and its results."""
    check = LinearityCheck()

    def checked(*parts: Tensor) -> Sequence[Tensor]:
        for x in pick(parts, wanted):
            check.follow(x)
        with check:
            return function(*parts)

    try:
        tape, inputs, outputs = record(checked, inputs, wanted)
    except TraceError as error:
        raise _NotLinear("and made of cotan's functions") from error
    if check.nonlinear:
        raise _NotLinear(f"but it applies {check.nonlinear[0]}")
    with setting(_on_tangents, True):
        return spread(tape.backward(outputs, fit(seeds, outputs), pick(inputs, wanted), masked), wanted), outputs


class Rule(Primitive):
    """An op whose derivative in its last inputs, the arguments, is a linear map that the user wrote."""

    forward: bool  # the map takes the arguments' tangents to the results'; if not, cotangents the other way
    captures: int  # the inputs before the arguments

    has_own_rule = True

    def primal(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The function itself, without its rule."""
        raise NotImplementedError

    def linear_map(self, at: Site, parts: Sequence[Tensor]) -> Sequence[Tensor]:
        raise NotImplementedError

    def _apply_rule(self, at: Site, *parts: Tensor) -> Sequence[Tensor]:
        with setting(_on_tangents, False):  # the user's code may take derivatives of its own
            return self.linear_map(at, parts)

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        arguments, tangents = at.inputs[self.captures :], tangents[self.captures :]
        if self.forward:
            return fit(self._apply_rule(at, *map(or_zeros, tangents, arguments)), at.outputs)
        return self._transposed(at, at.outputs, [y.dtype in INEXACT for y in at.outputs], tangents)

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        arguments, wanted, unruled = at.inputs[self.captures :], at.wanted[self.captures :], [None] * self.captures
        if not self.forward:
            return [*unruled, *self._apply_rule(at, *map(or_zeros, cotangents, at.outputs))]
        if _on_tangents.get():
            # A rule may apply its own function to tangents, as in d(solve(a, b)) = solve(a, db - da @ x). Transposing
            # that call by the rule would meet the same call again, so the function is transposed where it can be.
            with suppress(_NotLinear), setting(_on_tangents, False), setting(repeating, True):
                function = partial(self.primal, *at.inputs[: self.captures])
                return [*unruled, *_transpose(function, arguments, wanted, cotangents, at.masked)[0]]
        return [*unruled, *self._transposed(at, arguments, wanted, cotangents)]

    def _transposed(
        self, at: Site, like: Sequence[Tensor], wanted: Sequence[bool], seeds: Sequence[Maybe]
    ) -> list[Maybe]:
        mode, other = ("reverse", "custom_vjp") if self.forward else ("forward", "custom_jvp")
        problem = f"{mode} mode transposes this custom rule, so the rule must be linear"
        hint = f"give the rule for this mode, with ct.{other}"
        depth, first_node = _open_transposes.get(), len(state.trace.nodes) if state.trace else 0
        try:
            if depth == _MOST_TRANSPOSES:
                raise _NotLinear("but it calls itself on tangents, and its function cannot be transposed either")
            with setting(_open_transposes, depth + 1):
                origin, masked = [zeros(type_of(x)) for x in like], self.forward and at.masked
                parts, at_origin = _transpose(partial(self._apply_rule, at), origin, wanted, seeds, masked)
        except _NotLinear as reason:
            raise UnsupportedError(f"{problem}, {reason}", hint, at.source) from reason.__cause__
        # A transpose would drop a constant term in silence. What is not zero by construction is tested by value.
        proved = zero_values(state.trace.nodes[first_node:] if state.trace else [], [])
        offsets = [y for y in at_origin if y.dtype in INEXACT and (is_concrete(y) or y._data not in proved)]
        if not offsets:
            return parts
        is_zero = [reduce("minimum", (y == 0) | (y != y)) for y in offsets]  # a NaN may be 0 * inf
        check = Assert("unsupported", f"{problem}, but it adds a term that is not 0 for zero input", hint)
        ok = functools.reduce(operator.and_, is_zero)
        return [check(or_zeros(part, x), ok) if want else None for part, x, want in zip(parts, like, wanted)]


class RuleOnValues(Rule):
    """What a tape records for a call on real values. The rule runs as Python, so it may branch and use NumPy."""

    captures = 0
    masks = False

    def __init__(self, forward: bool, function: Flat, rule: LinearMap) -> None:
        self.forward, self.function, self.rule = forward, function, rule

    def primal(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.function(*inputs)

    def linear_map(self, at: Site, parts: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.rule(at.inputs, parts)


class LazyGraph:
    """The graph of a rule, made when it is first needed, as a rule may call the function that it belongs to."""

    def __init__(self, derive: Callable[[], Graph], symbols: frozenset[Symbol], identity: Hashable) -> None:
        self.derive, self.symbols, self.identity = derive, sorted(symbols), identity

    @cached_property
    def graph(self) -> Graph:
        return self.derive()

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LazyGraph) and self.identity == other.identity

    def __repr__(self) -> str:
        return "<rule>"


@define_op
class Custom(Rule):
    """A call to `body`. The graph of `rule` takes the same inputs, and then the tangents or cotangents.

    The first inputs are tensors that the function or its rule closed over. Their derivative is the body's own.
    """

    body: Graph
    rule: LazyGraph
    rule_sizes: Shape  # what has become of the rule's symbols
    forward: bool
    captures: int

    defines_sizes = True

    @classmethod
    def of(cls, body: Graph, rule: LazyGraph, forward: bool, captures: int) -> Custom:
        return cls(body, rule, tuple(symbol.poly for symbol in rule.symbols), forward, captures)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return Call(self.body).infer(*inputs)

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return run_graph(self.body, inputs)

    @cached_property
    def masks(self) -> bool:
        return drops_elements(self.body)

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return any(node.op.graphs for node in self.body.nodes)

    def expand(self, *inputs: Tensor) -> Sequence[Tensor]:
        return replay(self.body, inputs)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True] * len(followed), False

    def primal(self, *inputs: Tensor) -> Sequence[Tensor]:
        return replay(without_effects(self.body), inputs)

    def _rule_graph(self) -> Graph:
        return self.rule.graph.substitute(dict(zip(self.rule.symbols, self.rule_sizes)))

    def linear_map(self, at: Site, parts: Sequence[Tensor]) -> Sequence[Tensor]:
        return replay(self._rule_graph(), [*at.inputs, *parts])

    def _in_closure(self, flags: Sequence[bool]) -> list[bool]:
        used = influencing(self.body, [True] * len(self.body.outputs))
        return [at < self.captures and a and b for at, (a, b) in enumerate(zip(flags, used))]

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        closure = self._in_closure(present(tangents))
        terms: list[Sequence[Maybe]] = [[None] * len(at.outputs)]
        if True in present(tangents[self.captures :]):
            terms.append(super().jvp(at, *tangents))
        if True in closure:
            terms.append(Call(self.body).jvp(at, *spread(pick(tangents, closure), closure)))
        return [sum_of_parts(parts) if y.dtype in INEXACT else None for y, *parts in zip(at.outputs, *terms)]

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        closure = Site(self, at.inputs, at.outputs, at.source)
        closure.wanted, closure.masked = self._in_closure(at.wanted), at.masked
        terms = [Call(self.body).vjp(closure, *cotangents)]
        if True in at.wanted[self.captures :]:
            terms.append(super().vjp(at, *cotangents))
        return [sum_of_parts(parts) for parts in zip(*terms)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        if self.body.defined_sizes & frozenset().union(*(type.symbols for type in self.body.output_types)):
            return None
        types, arguments = [type_of(x) for x in inputs], batched[self.captures :]
        body = trace_closed(lambda *xs: over_lanes(self.body, xs, batched, size), types)

        def derive() -> Graph:
            flags = [*batched, *(arguments if self.forward else [True] * len(body.outputs))]

            def linear(*xs: Tensor) -> list[Tensor]:
                parts = over_lanes(self._rule_graph(), xs, flags, size)
                if self.forward:
                    return parts
                return [x if has else reduce("add", x, [0]) for x, has in zip(parts, arguments)]  # lanes that share it

            return trace_closed(linear, [*types, *(types[self.captures :] if self.forward else body.output_types)])

        rule = LazyGraph(derive, body.symbols | self.symbols | sizes.symbols_of(size), (self.rule, *batched))
        return apply(Custom.of(body, rule, self.forward, self.captures), inputs)
