"""The cotangents of a reverse pass: one running sum for each tensor, added to in place where that saves work."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence

from cotan._core.primitive import Maybe, Site
from cotan._core.state import state
from cotan._core.tensor import Tensor, type_of
from cotan._ir.dtypes import FLOAT32, HALVES, DType
from cotan._ir.source import blame
from cotan._support.locks import cached_property

Key = object  # a tensor's identity on the tape
Loan = tuple[Tensor, list[Site]]
_NO_LOANS: dict[int, Loan] = {}


class Adjoints:
    """The gradient of `x[i] * x[j]` adds two elements to the sum for `x`. It never makes zeros to add to it.

    The sums of `kept` stay to the end. Those of `carried` live on from step to step, so they keep their dtype.

    An op that can add to a sum in place is lent it, and returns it with its own part added. So the reverse pass of
    a loop that reads `x[i]` takes the sum for `x` as a carry. For `x.reshape(...)[i]`, the sum of `x` is reshaped, lent
    and reshaped back.
    """

    def __init__(self, sites: Iterable[Site], kept: set[Key], carried: Iterable[Key] = ()) -> None:
        self.kept, self.carried = kept, set(carried)
        self.sums: dict[Key, Tensor] = {}
        self.masked: set[Key] = set()
        # Reads of a small tensor wait, so that each distinct window is padded once, however often it was read.
        self._reads: dict[Key, dict[Hashable, tuple[Site, Tensor]]] = {}
        self._sites = list(sites)
        self._aliases = {site.outputs[0]._key: site for site in self._sites if site.op.is_alias}

    @cached_property
    def _readers(self) -> dict[Key, list[Site]]:
        readers: dict[Key, list[Site]] = {}
        for site in self._sites:
            for x in site.inputs:
                readers.setdefault(x._key, []).append(site)
        return readers

    def add(self, x: Tensor, part: Tensor, masked: bool = False) -> None:
        key = x._key
        self.sums[key] = accumulate(self.sums[key], part) if key in self.sums else part
        if masked:
            self.masked.add(key)

    def total(self, x: Tensor, dtype: DType | None = None) -> Maybe:
        """The finished cotangent of `x`, in `dtype` or its own."""
        key = x._key
        if key in self._reads:
            first, *rest = (_pulled(site, rounded(grad, x.dtype)) for site, grad in self._reads.pop(key).values())
            for part in rest:
                first = accumulate(first, part)
            self.add(x, first)
        total = self.sums.get(key) if key in self.kept else self.sums.pop(key, None)
        dtype = x._data.dtype if dtype is None else dtype
        return total if total is None or total._data.dtype is dtype else rounded(total, dtype)

    def pull(self, site: Site, rule: Callable[..., Sequence[Maybe]] | None = None) -> None:
        """Take the cotangents of a site's results to its inputs, by its op's `vjp` or by `rule`."""
        incoming, is_masked, is_reached = [], False, False
        for y in site.outputs:
            incoming.append(part := self.total(y))
            is_masked, is_reached = is_masked or y._key in self.masked, is_reached or part is not None
        if not is_reached:
            return
        op, site.masked = site.op, is_masked
        blame.source = site.source and site.source.for_derivative
        if op.reads_part:
            return self._add_read(site, *incoming)
        is_masked = is_masked or op.masks
        if op.looks_ahead:
            site = copy.copy(site)  # or the tape would hold itself
            site.readers = self._readers
        loans = self._lend_totals(site) if op.accumulates and state.trace is not None else _NO_LOANS
        for at, part in enumerate((rule or op.vjp)(site, *incoming)):
            if at in loans:
                total, aliases = loans[at]
                self._repay(site.inputs[at], total if part is None else part, aliases)
            elif part is not None and site.wanted[at]:
                self.add(site.inputs[at], part, is_masked)
        if loans:
            site.totals = {}

    def _lend_totals(self, site: Site) -> dict[int, Loan]:
        loans = {at: loan for at in site.op.accumulates if site.wanted[at] and (loan := self._lend(site.inputs[at]))}
        site.totals = {at: total for at, (total, _) in loans.items()}
        return loans

    def _add_read(self, site: Site, grad: Maybe) -> None:
        x, op = site.inputs[0], site.op
        assert grad is not None
        self.masked.add(x._key)
        if op.is_sparse(whole := type_of(x)):
            if loan := self._lend(x):
                return self._repay(x, op.add_cotangent(site, grad, loan[0]), loan[1])
        elif whole.is_small:
            reads = self._reads.setdefault(x._key, {})
            reads[op] = site, accumulate(reads[op][1], grad) if op in reads else grad
            return
        self.add(x, _pulled(site, grad))

    def _lend(self, x: Tensor) -> Loan | None:
        """Take out the sum of `x`, or of the tensor that `x` is an alias of, with the sites between the two."""
        key, aliases = x._key, list[Site]()
        while key not in self.sums:
            if key in self.kept or key not in self._aliases:
                return None
            aliases.append(self._aliases[key])
            key = aliases[-1].inputs[0]._key
        total = self.sums.pop(key)
        if total.dtype in HALVES and key not in self.carried:
            total = total.astype(FLOAT32)
        for site in reversed(aliases):
            total = site.op(total, *site.inputs[1:])
        return total, aliases

    def _repay(self, x: Tensor, total: Tensor, aliases: Sequence[Site]) -> None:
        for site in aliases:
            x, total = site.inputs[0], _pulled(site, total)
        self.add(x, total, masked=True)


def _pulled(site: Site, grad: Tensor) -> Tensor:
    """The cotangent of the first input of a linear op."""
    part = site.op.vjp(site, grad)[0]
    assert part is not None
    return part


def accumulate(total: Tensor, part: Tensor) -> Tensor:
    """A running sum of cotangents. In half precision it would stop growing, so it is kept in float32."""
    dtype = total._data.dtype
    return (total.astype(FLOAT32) if dtype.itemsize == 2 and dtype in HALVES else total) + part


def rounded(total: Tensor, dtype: DType) -> Tensor:
    return total if total._data.dtype == dtype else total.astype(dtype)
