"""The tape: the ops applied to followed tensors, and both derivative modes as walks along them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from cotan._core.adjoints import Adjoints
from cotan._core.failures import raise_the_cause
from cotan._core.primitive import Maybe, Primitive, Site
from cotan._core.state import state
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import blaming
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import TraceError
from cotan._ir.graph import Value
from cotan._ir.source import blame, user_source

_ARRAY = np.ndarray  # NumPy's module has a `__getattr__`, which makes each lookup in it slow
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
            if type(data) is _ARRAY and data.size > _WORTH_DROPPING:
                large = True
        for y in outputs:
            data, key = y._data, y._key
            if data.dtype.kind == "f" or data.dtype in INEXACT:  # the first test is the quick one
                if key is None:
                    key = y._key = object()
                followed.add(key)
            results.append(Tensor(data, key))
            if type(data) is _ARRAY and data.size > _WORTH_DROPPING:
                large = True
        is_eager = state.trace is None and not state.detecting_nan
        if large and is_eager:
            keep_inputs, keep_outputs = op.keeps([x._key in followed for x in inputs])
            for x, keep in zip(saved + results, [*keep_inputs, *[keep_outputs] * len(results)]):
                if not keep:
                    x._data = Value(type_of(x), None, _DROPPED)
        self.sites.append(Site(op, saved, results, None if is_eager else user_source()))

    def pass_over(self, op: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Told of each op whose derivative is zero."""

    def between(self, inputs: Sequence[Tensor]) -> list[tuple[Site, list[bool]]]:
        """The sites that depend on `inputs`, each with which of its own inputs do."""
        dependent = {x._key for x in inputs} - {None}
        path = []
        for site in self.sites:
            wanted = []
            for x in site.inputs:
                wanted.append(x._key in dependent)
            if True in wanted:
                path.append((site, wanted))
                results = site.outputs
                for y in results if len(results) == 1 else compress(results, site.op.active_results(wanted)):
                    if y._key is not None:
                        dependent.add(y._key)
        return path

    def backward(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Maybe],
        inputs: Sequence[Tensor],
        masked: bool = False,
        totals: Sequence[Maybe] = (),
    ) -> list[Maybe]:
        """The cotangents of `inputs`, given those of `outputs`. Each is added to its entry in `totals`, if any."""
        path = self.between(inputs)
        started = {x._key: total for x, total in zip(inputs, totals) if total is not None}
        adjoints = Adjoints((site for site, _ in path), {x._key for x in inputs}, started)
        adjoints.sums.update(started)
        with blaming(blame.source), np.errstate(all="ignore"):
            for y, seed in zip(outputs, seeds):
                if seed is not None and y._key is not None:
                    adjoints.add(y, seed, masked)
            for site, wanted in reversed(path):
                site.wanted = wanted
                adjoints.pull(site)
            return [adjoints.total(x, started.get(x._key, x).dtype) for x in inputs]

    def forward(
        self, inputs: Sequence[Tensor], seeds: Sequence[Maybe], outputs: Sequence[Tensor], masked: bool = False
    ) -> list[Maybe]:
        """The tangents of `outputs`, given those of `inputs`."""
        needed = {y._key for y in outputs} - {None}
        path = []
        for site in reversed(self.sites):
            if any(y._key in needed for y in site.outputs):
                path.append(site)
                needed.update(x._key for x in site.inputs if x._key is not None)
        tangents = {x._key: seed for x, seed in zip(inputs, seeds) if seed is not None and x._key is not None}
        with_zeros = set(tangents) if masked else set()
        with blaming(blame.source), np.errstate(all="ignore"):
            for site in reversed(path):
                incoming = [tangents.get(x._key) for x in site.inputs]
                site.wanted = [part is not None for part in incoming]
                if True in site.wanted:
                    blame.source, site.masked = site.source, any(x._key in with_zeros for x in site.inputs)
                    if site.masked or site.op.masks or site.op.fills:
                        with_zeros.update(y._key for y in site.outputs if y._key is not None)
                    for y, part in zip(site.outputs, site.op.jvp(site, *incoming)):
                        if part is not None and y._key is not None:
                            tangents[y._key] = part
        return [tangents.get(y._key) for y in outputs]


class _Dropped:
    """The scope of a tensor whose data the tape let go, so that a rule which reads it fails loudly."""

    finished = True


_DROPPED = _Dropped()
