"""What ops that are linear in their tensors have in common."""

from collections.abc import Iterable, Sequence

from cotan._core.primitive import Maybe, Primitive, Site, apply


class Linear(Primitive):
    """Linear in its first input; any others are indices. Its tangent is itself, and `vjp` is its transpose."""

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [position > 0 for position in range(len(followed))], False

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return [None] if tangents[0] is None else apply(self, [tangents[0], *at.inputs[1:]])


class Bilinear(Primitive):
    """Linear in each of its two inputs, so its tangent comes from the product rule."""

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return followed[::-1], False

    def jvp(self, at: Site, da: Maybe, db: Maybe) -> Sequence[Maybe]:
        a, b = at.inputs
        return [sum_of_parts([None if da is None else self(da, b), None if db is None else self(a, db)])]


def sum_of_parts(parts: Iterable[Maybe]) -> Maybe:
    """The sum of tangents or cotangents, where None is zero."""
    given = [part for part in parts if part is not None]
    return sum(given[1:], given[0]) if given else None
