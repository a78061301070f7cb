"""Sums of products whose operands broadcast as the frameworks' do."""

from collections.abc import Sequence

from cotan._array.einsum import einsum
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.broadcasting import broadcast_to, common_shape
from cotan._ir.sizes import Shape


def broadcast_einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """`einsum`, where any axis may turn out to be 1."""
    equation = equation.replace(" ", "")
    labels = [_labels(term, x.ndim) for term, x in zip(equation.partition("->")[0].split(","), operands, strict=True)]
    lengths: dict[str | int, Shape] = {}
    for names, x in zip(labels, operands):
        for name, size in zip(names, shape_of(x), strict=True):
            lengths[name] = common_shape([lengths.get(name, ()), (size,)], "einsum")
    aligned = [
        broadcast_to(x, tuple(1 if size == 1 else lengths[name][0] for name, size in zip(names, shape_of(x))))
        for names, x in zip(labels, operands)
    ]
    return einsum(equation, *aligned)


def _labels(term: str, rank: int) -> list[str | int]:
    """A letter for each axis, or for those of the ellipsis a number that counts from its end."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]
