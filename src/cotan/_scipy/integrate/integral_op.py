"""The op behind `quad`. The derivative of an integral is another integral, which gets a subdivision of its own.

It needs one: `x**p` at `p = 1` is exact on one interval, where its derivative `x log(x)` is off in the fifth digit.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from cotan._array import namespace as xp
from cotan._array import trees
from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import Flat, replay
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ir.errors import DTypeError
from cotan._ir.graph import Graph, TensorType, define_op
from cotan._ops.functions import masked_multiply
from cotan._ops.movement import or_zeros
from cotan._scipy.integrate.kronrod import integrate
from cotan._scipy.solving import (
    from_pairs,
    to_pairs,
    with_derivative_of,
)
from cotan._support.lists import intersection, nonzero, pick, present, spread
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.derivatives import stop_gradient
from cotan._transforms.api.vmap import vmap
from cotan._transforms.engine.activity import influencing
from cotan._transforms.engine.effects import without_effects
from cotan._transforms.engine.linearize import pull_back, push_forward

_SCALAR = TensorType((), FLOAT64)


@define_op
class Integrate(Primitive):
    """Takes `edges, epsabs, epsrel, *parameters`, and integrates the real vector `body(x, *parameters)[0]` over `x`.

    It gives the integral, its error, and the number of intervals. The edges rise or fall. If the first or the last is
    infinite, there are no others. The body's second result does not depend on `x`, and is the unit of `epsabs`.
    """

    body: Graph
    most_pieces: int

    masks = has_own_rule = True  # its tangent is linear in the seeds, though they set the unit of the tolerance

    def infer(
        self, edges: TensorType, epsabs: TensorType, epsrel: TensorType, *given: TensorType
    ) -> Sequence[TensorType]:
        (result, *others), takes = self.body.output_types, self.body.input_types == [_SCALAR, *given]
        are_vectors = all(x.rank == 1 and x.dtype == FLOAT64 for x in (edges, result)) and others == [_SCALAR]
        if not (takes and are_vectors and epsabs == epsrel == _SCALAR and self.most_pieces > 0):
            raise DTypeError(f"integrate: {[edges, *given]} do not fit an integrand of {self.body.input_types}")
        return result, result, TensorType((), INT64)

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        with recording_into(None):
            return [x._data for x in self.expand(*map(Tensor, inputs))]

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return True

    def expand(self, edges: Tensor, epsabs: Tensor, epsrel: Tensor, *parameters: Tensor) -> Sequence[Tensor]:
        # An infinite range is reached by x = origin + (1 - |t|) / t, with t in [-1, 0] and [0, 1].
        low, high = xp.minimum(edges[0], edges[-1]), xp.maximum(edges[0], edges[-1])
        sign = xp.sign(edges[-1] - edges[0])
        is_mapped = xp.isinf(low) | xp.isinf(high)
        origin = xp.where(xp.isinf(low), xp.where(xp.isinf(high), 0, high), low)

        def integrand(t: Tensor) -> Tensor:
            y, _ = replay(self.body, [xp.where(is_mapped, origin + (1 - abs(t)) / t, t), *parameters])
            return xp.where(is_mapped, sign * y / t / t, y)

        ends = xp.stack([xp.where(xp.isinf(low), -1.0, 0), xp.where(xp.isinf(high), 1.0, 0)])
        ends = xp.where(low == high, 0.0, ends)
        mapped = xp.concat([ends[:1], xp.zeros(edges.shape[0] - 1), ends[1:]])
        edges = xp.where(is_mapped & ~xp.isnan(low), mapped, xp.append(edges, edges[-1]))
        value, error, pieces = integrate(integrand, edges, epsabs * self._unit(parameters), epsrel, self.most_pieces)
        return value, error, pieces - xp.sum(edges[1:] == edges[:-1])

    def _at(self, x: Tensor) -> Flat:
        return lambda *parameters: replay(self._part(0), [x, *parameters])

    def _unit(self, parameters: Sequence[Tensor]) -> Tensor:
        return replay(self._part(1), [xp.zeros(()), *parameters])[0]

    def _part(self, at: int) -> Graph:
        return without_effects(Graph(self.body.inputs, self.body.nodes, [self.body.outputs[at]])).pruned()

    def _derivative(self, at: Site, integrand: Callable[[Tensor], Tensor], seeds: Sequence[Tensor]) -> Tensor:
        """Its absolute tolerance is in proportion to the seeds, which it is linear in."""
        edges, epsabs, epsrel, *parameters = at.inputs

        def body(x: Tensor) -> tuple[Tensor, Tensor]:
            size = functools.reduce(xp.maximum, (xp.max(abs(seed), initial=0) for seed in stop_gradient(list(seeds))))
            return integrand(x), self._unit(parameters) * xp.where(size > 0, size, 1)

        return integral_of(Closure.of(body, epsabs), edges, epsabs, epsrel, self.most_pieces)[0]

    def _jumps(self, at: Site) -> Tensor:
        """For each edge, the integrand just before it less the integrand just after it, which is Leibniz's rule."""
        edges, parameters = at.inputs[0], at.inputs[3:]
        fixed = stop_gradient(edges)

        def beside(ends: slice, others: slice) -> Tensor:
            is_finite = xp.isfinite(fixed[ends])
            near = with_derivative_of(edges[ends], xp.nextafter(fixed[ends], fixed[others]))
            values = vmap(lambda x: self._at(x)(*parameters)[0])(xp.where(is_finite, near, 0.5))
            return xp.where(is_finite[:, None], values, 0)

        later, earlier = slice(1, None), slice(None, -1)
        return xp.pad(beside(later, earlier), ((1, 0), (0, 0))) - xp.pad(beside(earlier, later), ((0, 1), (0, 0)))

    def jvp(self, at: Site, d_edges: Maybe, *tangents: Maybe) -> Sequence[Maybe]:
        parameters, seeds, terms = at.inputs[3:], tangents[2:], []
        if True in present(seeds):

            def tangent(x: Tensor) -> Tensor:
                (y,), (dy,) = push_forward(self._at(x), parameters, seeds)
                return or_zeros(dy, y)

            terms.append(self._derivative(at, tangent, nonzero(seeds)))
        if d_edges is not None:
            terms.append(xp.sum(masked_multiply(d_edges[:, None], self._jumps(at)), axis=0))
        return [functools.reduce(operator.add, terms) if terms else None, None, None]

    def vjp(self, at: Site, grad: Maybe, *_: Maybe) -> Sequence[Maybe]:
        if grad is None:
            return [None] * len(at.inputs)
        parameters, parts = at.inputs[3:], []
        wanted = intersection(at.wanted[3:], influencing(self.body, [True, False])[1:])
        if True in wanted:
            unpack = _as_real_vector(pick(parameters, wanted))[1]

            def gradient(x: Tensor) -> Tensor:
                found = pull_back(self._at(x), parameters, wanted, [grad], at.masked)
                return _as_real_vector(pick(map(or_zeros, found, parameters), wanted))[0]

            parts = unpack(self._derivative(at, gradient, [grad]))
        d_edges = xp.sum(masked_multiply(grad, self._jumps(at)), axis=1) if at.wanted[0] else None
        return [d_edges, None, None, *spread(parts, wanted)]


def _as_real_vector(parts: Sequence[Tensor]) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
    vector, unravel = trees.ravel(list(parts))
    if vector.dtype.kind == "c":
        return xp.astype(to_pairs(vector), FLOAT64), lambda x: unravel(xp.astype(from_pairs(x), vector.dtype))
    return xp.astype(vector, FLOAT64), lambda x: unravel(xp.astype(x, vector.dtype))


def integral_of(f: Closure, edges: Tensor, epsabs: Tensor, epsrel: Tensor, most_pieces: int) -> list[Tensor]:
    *parameters, x = f.graph.inputs
    body = Graph([x, *parameters], f.graph.nodes, f.graph.outputs)
    return apply(Integrate(body, most_pieces), [edges, epsabs, epsrel, *f.parameters])
