"""Recognising `V @ diag(f(w)) @ V.T` on the tape, from the ops that read a decomposition.

Where `f` is 0 at a repeated value, its vectors get the cotangent 0, just as if they had been sliced away. Yet the
derivative needs them. The numbers cannot tell the two apart, but the ops can.
"""

from collections.abc import Iterable, Mapping, Sequence

from cotan._core.primitive import Site
from cotan._core.tensor import Tensor, type_of
from cotan._ir import sizes
from cotan._ops.contraction import Contract
from cotan._ops.reduction import Reduce

Readers = Mapping[object, Sequence[Site]]


def may_drop_vectors(at: Site, values: int) -> bool:
    """May a vector's cotangent of 0 mean that it is dropped? `values` is the values' position among the results."""
    vectors = [y for position, y in enumerate(at.outputs) if position != values]
    return at.masked and not _sums_over_spectrum(at.readers, at.outputs[values], vectors)


def _sums_over_spectrum(readers: Readers, values: Tensor, vectors: Sequence[Tensor]) -> bool:
    """Are all the vectors weighted by a function of all the values, and then summed?"""
    weights = _derived([values._key], readers, through_masks=True)
    basis = _derived([x._key for x in vectors], readers, through_masks=False)
    projections = [site.outputs[0]._key for site in _sites(basis, readers) if isinstance(site.op, Contract)]
    basis |= _derived(projections, readers, through_masks=False)
    return any(_is_sum(site) and any(x._key in weights for x in site.inputs) for site in _sites(basis, readers))


def _sites(keys: Iterable[object], readers: Readers) -> list[Site]:
    return [site for key in keys for site in readers.get(key, ())]


def _is_sum(site: Site) -> bool:
    return isinstance(site.op, Contract) or (isinstance(site.op, Reduce) and site.op.combiner == "add")


def _derived(keys: Iterable[object], readers: Readers, through_masks: bool) -> set[object]:
    """These tensors, and those that have an element for each of theirs: transposes, permutations, functions."""
    found, pending = set[object](), list(keys)
    while pending:
        if (key := pending.pop()) in found:
            continue
        found.add(key)
        for site in readers.get(key, ()):
            op = site.op
            if len(site.outputs) != 1 or isinstance(op, (Contract, Reduce)):
                continue
            is_whole = sizes.at_most(type_of(site.inputs[0]).size, type_of(site.outputs[0]).size)
            if is_whole if op.reads_part else through_masks or not op.masks:
                pending.append(site.outputs[0]._key)
    return found
