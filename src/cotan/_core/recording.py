"""The tape: the ops applied to followed tensors, and both derivative modes as walks along them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cotan._core.failures import raise_the_cause
from cotan._core.primitive import Maybe, Primitive, Site
from cotan._core.state import state
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import blaming
from cotan._ir.dtypes import FLOAT32, HALVES, INEXACT
from cotan._ir.errors import TraceError
from cotan._ir.graph import Value
from cotan._ir.source import blame, user_source

_WORTH_DROPPING = 256  # elements; finding out whether a smaller array is needed costs more than keeping it


class Recording:
    """Follows tensors by key, real and traced alike, so one mechanism serves eager and compiled derivatives."""

    def __init__(self) -> None:
        self.followed: set[object] = set()
        self.sites: list[Site] = []

    def __enter__(self) -> Recording:
        if self in state.tapes:
            raise TraceError("this tape is already recording", hint="nest a second tape instead")
        state.tapes += (self,)
        state.refresh()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        state.tapes = tuple(tape for tape in state.tapes if tape is not self)
        state.refresh()
        raise_the_cause(error)

    def follow(self, x: Tensor) -> None:
        if x._key is None:
            x._key = object()
        self.followed.add(x._key)

    def record(self, op: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        followed = self.followed
        for x in inputs:
            if x._key in followed:
                break
        else:
            return
        saved, results, large = [], [], False
        for x in inputs:
            saved.append(Tensor(data := x._data, x._key))
            large = large or (type(data) is np.ndarray and data.size > _WORTH_DROPPING)
        for y in outputs:
            if (data := y._data).dtype in INEXACT:
                if y._key is None:
                    y._key = object()
                followed.add(y._key)
            results.append(Tensor(data, y._key))
            large = large or (type(data) is np.ndarray and data.size > _WORTH_DROPPING)
        is_eager = state.trace is None and not state.detecting_nan
        if large and is_eager:
            keep_inputs, keep_outputs = op.keeps([x._key in followed for x in inputs])
            for x, keep in zip(saved + results, [*keep_inputs, *[keep_outputs] * len(results)]):
                if not keep:
                    x._data = Value(type_of(x), None, _DROPPED)
        self.sites.append(Site(op, saved, results, None if is_eager else user_source()))

    def pass_over(self, op: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Told of each op whose derivative is zero."""

    def backward(
        self, outputs: Sequence[Tensor], seeds: Sequence[Maybe], inputs: Sequence[Tensor], masked: bool = False
    ) -> list[Maybe]:
        """The cotangents of `inputs`, given those of `outputs`. Only sites between the two are visited."""
        sources = {x._key for x in inputs} - {None}
        dependent = set(sources)
        path = []
        for site in self.sites:
            wanted = [x._key in dependent for x in site.inputs]
            if True in wanted:
                path.append((site, wanted))
                for y in site.outputs:
                    if y._key is not None:
                        dependent.add(y._key)
        cotangents: dict[object, Tensor] = {}
        through_where: set[object] = set()

        with blaming(blame.source), np.errstate(all="ignore"):
            for y, seed in zip(outputs, seeds):
                if seed is not None and (key := y._key) in dependent:
                    cotangents[key] = accumulate(cotangents[key], seed) if key in cotangents else seed
                    through_where.update([key] * masked)
            for site, wanted in reversed(path):
                incoming, is_masked, is_reached = [], False, False
                for y in site.outputs:
                    key = y._key
                    part = cotangents.get(key) if key in sources else cotangents.pop(key, None)
                    incoming.append(rounded(part, y))
                    is_masked, is_reached = is_masked or key in through_where, is_reached or part is not None
                if not is_reached:
                    continue
                blame.source, site.wanted, site.masked = site.source, wanted, is_masked
                is_masked = is_masked or site.op.masks
                for x, want, part in zip(site.inputs, wanted, site.op.vjp(site, *incoming)):
                    if want and part is not None:
                        key = x._key
                        cotangents[key] = accumulate(cotangents[key], part) if key in cotangents else part
                        if is_masked:
                            through_where.add(key)
        return [rounded(cotangents.get(x._key), x) for x in inputs]

    def forward(self, inputs: Sequence[Tensor], seeds: Sequence[Maybe], outputs: Sequence[Tensor]) -> list[Maybe]:
        """The tangents of `outputs`, given those of `inputs`."""
        needed = {y._key for y in outputs} - {None}
        path = []
        for site in reversed(self.sites):
            if any(y._key in needed for y in site.outputs):
                path.append(site)
                needed.update(x._key for x in site.inputs if x._key is not None)
        tangents = {x._key: seed for x, seed in zip(inputs, seeds) if seed is not None and x._key is not None}
        with blaming(blame.source), np.errstate(all="ignore"):
            for site in reversed(path):
                incoming = [tangents.get(x._key) for x in site.inputs]
                site.wanted = [part is not None for part in incoming]
                if True in site.wanted:
                    blame.source = site.source
                    for y, part in zip(site.outputs, site.op.jvp(site, *incoming)):
                        if part is not None and y._key is not None:
                            tangents[y._key] = part
        return [tangents.get(y._key) for y in outputs]


def accumulate(total: Tensor, part: Tensor) -> Tensor:
    """A running sum of cotangents. In half precision it would stop growing, so it is kept in float32."""
    return (total.astype(FLOAT32) if total._data.dtype in HALVES else total) + part


def rounded(total: Maybe, like: Tensor) -> Maybe:
    """A finished sum from `accumulate`, in the dtype of the tensor whose cotangent it is."""
    return total if total is None or total._data.dtype == like._data.dtype else total.astype(like.dtype)


class _Dropped:
    """The scope of a tensor whose data the tape let go, so that a rule which reads it fails loudly."""

    finished = True


_DROPPED = _Dropped()
