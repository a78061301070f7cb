"""`einsum`, as contractions of two tensors at a time."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

from cotan._array import regions
from cotan._array.arguments import tensor
from cotan._array.matrices import diagonal
from cotan._array.products import Labels, without_broadcast_axes
from cotan._array.views import viewing
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import as_dtype
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ops.checks import conform
from cotan._ops.contraction import contract
from cotan._ops.elementwise import convert, promote_as_arrays
from cotan._ops.movement import replaced, transpose
from cotan._ops.reduction import reduce

__all__ = ["einsum"]

Term = tuple[Tensor, list[Hashable]]
_SUBSCRIPTS = re.compile(r"[^\W\d_]*(\.\.\.)?[^\W\d_]*")


def _split(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[list[Any]], list[Any] | None]:
    """The operands, their subscripts and those of the result, from either of NumPy's notations."""
    if not isinstance(arguments[0], str):
        paired, result = (arguments[:-1], list(arguments[-1])) if len(arguments) % 2 else (arguments, None)
        return paired[::2], [list(labels) for labels in paired[1::2]], result
    text, *operands = arguments
    left, arrow, right = text.replace(" ", "").partition("->")
    groups = [*left.split(","), right]
    if not all(map(_SUBSCRIPTS.fullmatch, groups)) or len(groups) != len(operands) + 1:
        raise ArgumentError(
            f"einsum: {text!r} does not describe {len(operands)} operands",
            hint="give each operand letters and at most one ..., as in '...ij,jk->...ik'",
        )
    *given, result = [[... if x == "." else x for x in group.replace("...", ".")] for group in groups]
    return operands, given, result if arrow else None


def _spelled_out(labels: list[Any], count: int) -> list[Hashable]:
    """`labels` with `count` axes for the ellipsis, which are numbered from the right so that they broadcast.

    With a count of 2, `[..., "i"]` becomes `[(..., -2), (..., -1), "i"]`.
    """
    return [x for label in labels for x in ([(..., at) for at in range(-count, 0)] if label is ... else [label])]


def _term(x: Tensor, subscripts: list[Any]) -> Term:
    """An operand with a label per axis, and a diagonal taken wherever one repeats."""
    labels = _spelled_out(subscripts, x.ndim - len(subscripts) + 1)
    if len(labels) != x.ndim:
        raise ShapeError(f"einsum: {type_of(x)} does not have the axes {''.join(map(str, labels))!r}")
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
            x = diagonal(conform(x, replaced(shape_of(x), second, shape_of(x)[first]), "einsum"), 0, first, second)
            labels = [*(other for axis, other in enumerate(labels) if axis not in (first, second)), label]
    return x, labels


def _summed(term: Term, needed: set[Hashable]) -> Term:
    x, labels = term
    private = [axis for axis, label in enumerate(labels) if label not in needed]
    return reduce("add", x, private), [label for label in labels if label in needed]


@lru_cache(maxsize=1024)
def _path(given: tuple[Labels, ...], result: Labels, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[int, ...]]:
    import opt_einsum

    distinct = dict.fromkeys(label for labels in given for label in labels)
    letters = {label: opt_einsum.get_symbol(at) for at, label in enumerate(distinct)}
    *left, right = ["".join(letters[label] for label in labels) for labels in (*given, result)]
    path, _ = opt_einsum.contract_path(f"{','.join(left)}->{right}", *shapes, shapes=True)
    return list(path)


def _steps(terms: list[Term], result: Labels) -> list[tuple[int, ...]]:
    """Which terms to join in turn. Their product goes to the end of the list."""
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    lengths = {label: sizes.estimate(size) for x, labels in terms for label, size in zip(labels, shape_of(x))}
    shapes = tuple(tuple(max(lengths[label], 1) for label in labels) for _, labels in terms)
    return _path(tuple(tuple(labels) for _, labels in terms), tuple(result), shapes)


def einsum(*arguments: Any, dtype: Any = None, optimize: Any = True) -> Tensor:
    """A sum of products in NumPy's subscript notation. The order of contraction is always optimised."""
    if len(arguments) < 2:
        raise ArgumentError("einsum: takes subscripts and at least one operand")
    operands, given, wanted = _split(arguments)
    tensors = promote_as_arrays(*operands) if dtype is None else [convert(x, as_dtype(dtype)) for x in operands]
    terms = [_term(tensor(x), subscripts) for x, subscripts in zip(tensors, given)]
    known = {label for _, labels in terms for label in labels}
    leading = {label for label in known if isinstance(label, tuple)}
    if wanted is None:
        written = [label for subscripts in given for label in subscripts if label is not ...]
        wanted = [..., *sorted(label for label in written if written.count(label) == 1)]
    result = _spelled_out(wanted, len(leading))
    if len(set(result)) < len(result) or not leading <= set(result) <= known:
        raise ArgumentError("einsum: the result must name axes of the operands, each once, and keep those of ...")
    wide = {label for x, labels in terms for label, size in zip(labels, shape_of(x)) if size != 1}
    terms = [without_broadcast_axes(x, labels, wide) for x, labels in terms]
    for step in _steps(terms, result):
        chosen = [terms[at] for at in step]
        terms = [term for at, term in enumerate(terms) if at not in step]
        while len(chosen) > 1:
            first, second, *chosen = chosen
            needed = {*result, *(label for _, labels in terms + chosen for label in labels)}
            (a, left), (b, right) = _summed(first, {*needed, *second[1]}), _summed(second, {*needed, *first[1]})
            kept = [x for x in dict.fromkeys(left + right) if x in needed] if terms or chosen else result
            chosen.append((contract(a, left, b, right, kept, "einsum"), kept))
        terms += chosen
    x, labels = _summed(terms[0], set(result))
    x = transpose(x, map(labels.index, result))
    if len(operands) > 1 or dtype is not None or set(result) != known:
        return x
    # One operand that is only rearranged would be a view in NumPy.
    numbers = {label: label if label is ... else at for at, label in enumerate(dict.fromkeys([*given[0], ...]))}
    subscripts = tuple(tuple(numbers[label] for label in side) for side in (given[0], wanted))
    return viewing(operands[0], x, (regions.rearranged, subscripts))
