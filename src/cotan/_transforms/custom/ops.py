"""The ops that carry a user's derivative rule. A rule gives one mode, and its transpose gives the other."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import replay, trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import TraceError, UnsupportedError
from cotan._ir.graph import Graph, TensorType, define_op
from cotan._ir.sizes import Shape, Size, Symbol
from cotan._ops.movement import or_zeros, zeros
from cotan._ops.reduction import reduce
from cotan._support.locks import cached_property
from cotan._transforms.control.batching import LanesDiverge, batch_graph, lane_by_lane
from cotan._transforms.control.call import Call
from cotan._transforms.custom.linearity import LinearityCheck
from cotan._transforms.engine.linearize import fit, influencing, pick, present, record, spread
from cotan._transforms.engine.running import run_graph


class Rule(Primitive):
    """An op whose derivative in its last inputs, the arguments, is a linear map that the user wrote."""

    forward: bool  # the map takes the arguments' tangents to the results'; if not, cotangents the other way
    captures: int  # the inputs before the arguments

    has_own_rule = True

    def linear_map(self, at: Site, parts: Sequence[Tensor]) -> Sequence[Tensor]:
        raise NotImplementedError

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        arguments, tangents = at.inputs[self.captures :], tangents[self.captures :]
        if self.forward:
            return fit(self.linear_map(at, list(map(or_zeros, tangents, arguments))), at.outputs)
        return self._transposed(at, at.outputs, [y.dtype in INEXACT for y in at.outputs], tangents)

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        arguments, unruled = at.inputs[self.captures :], [None] * self.captures
        if self.forward:
            return [*unruled, *self._transposed(at, arguments, at.wanted[self.captures :], cotangents)]
        return [*unruled, *self.linear_map(at, list(map(or_zeros, cotangents, at.outputs)))]

    def _transposed(
        self, at: Site, like: Sequence[Tensor], wanted: Sequence[bool], seeds: Sequence[Maybe]
    ) -> list[Maybe]:
        mode, other = ("reverse", "custom_vjp") if self.forward else ("forward", "custom_jvp")
        problem = f"{mode} mode transposes this custom rule, so the rule must be linear, and made of cotan's functions"
        hint = f"give the rule for this mode, with ct.{other}"
        check = LinearityCheck()

        def checked(*parts: Tensor) -> Sequence[Tensor]:
            for x in pick(parts, wanted):
                check.follow(x)
            with check:
                return self.linear_map(at, parts)

        try:
            tape, inputs, outputs = record(checked, [zeros(type_of(x)) for x in like], wanted)
        except TraceError as error:
            raise UnsupportedError(problem, hint, at.source) from error
        if check.nonlinear:
            raise UnsupportedError(f"{problem}, but it applies {check.nonlinear[0]}", hint, at.source)
        masked = self.forward and at.masked
        return spread(tape.backward(outputs, fit(seeds, outputs), pick(inputs, wanted), masked), wanted)


class RuleOnValues(Rule):
    """What a tape records for a call on real values. The rule runs as Python, so it may branch and use NumPy."""

    captures = 0
    masks = False

    def __init__(self, forward: bool, function: Callable[[list[Tensor], Sequence[Tensor]], Sequence[Tensor]]) -> None:
        self.forward, self.function = forward, function

    def linear_map(self, at: Site, parts: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.function(at.inputs, parts)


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

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return any(node.op.graphs for node in self.body.nodes)

    def expand(self, *inputs: Tensor) -> Sequence[Tensor]:
        return replay(self.body, inputs)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [True] * len(followed), False

    def _rule_graph(self) -> Graph:
        return self.rule.graph.substitute(dict(zip(self.rule.symbols, self.rule_sizes)))

    def linear_map(self, at: Site, parts: Sequence[Tensor]) -> Sequence[Tensor]:
        return replay(self._rule_graph(), [*at.inputs, *parts])

    def _in_closure(self, flags: Sequence[bool]) -> list[bool]:
        used = influencing(self.body, [True] * len(self.body.outputs))
        return [at < self.captures and a and b for at, (a, b) in enumerate(zip(flags, used))]

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        closure, terms = self._in_closure(present(tangents)), [[None] * len(at.outputs)]
        if True in present(tangents[self.captures :]):
            terms.append(super().jvp(at, *tangents))  # type: ignore[arg-type]
        if True in closure:
            terms.append(Call(self.body).jvp(at, *spread(pick(tangents, closure), closure)))  # type: ignore[arg-type]
        return [_total(parts) if y.dtype in INEXACT else None for y, *parts in zip(at.outputs, *terms)]

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        closure = Site(self, at.inputs, at.outputs, at.source)
        closure.wanted, closure.masked = self._in_closure(at.wanted), at.masked
        terms = [Call(self.body).vjp(closure, *cotangents)]
        if True in at.wanted[self.captures :]:
            terms.append(super().vjp(at, *cotangents))
        return [_total(parts) for parts in zip(*terms)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        if self.body.defined_sizes & frozenset().union(*(type.symbols for type in self.body.output_types)):
            return None
        types, arguments = [type_of(x) for x in inputs], batched[self.captures :]
        body = trace_closed(lambda *xs: _over_lanes(self.body, xs, batched, size), types)

        def derive() -> Graph:
            flags = [*batched, *(arguments if self.forward else [True] * len(body.outputs))]

            def linear(*xs: Tensor) -> list[Tensor]:
                parts = _over_lanes(self._rule_graph(), xs, flags, size)
                return (
                    parts if self.forward else [x if has else reduce("add", x, [0]) for x, has in zip(parts, arguments)]
                )

            return trace_closed(linear, [*types, *(types[self.captures :] if self.forward else body.output_types)])

        rule = LazyGraph(derive, body.symbols | self.symbols | sizes.symbols_of(size), (self.rule, *batched))
        return apply(Custom.of(body, rule, self.forward, self.captures), inputs)


def _over_lanes(graph: Graph, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    try:
        return replay(batch_graph(graph, batched, size, [True] * len(graph.outputs))[0], inputs)
    except LanesDiverge:
        return lane_by_lane(lambda *xs: replay(graph, xs), inputs, batched, size)


def _total(parts: Sequence[Maybe]) -> Maybe:
    given = [part for part in parts if part is not None]
    return sum(given[1:], given[0]) if given else None
