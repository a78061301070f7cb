"""What ops that are linear in their tensors have in common."""

from collections.abc import Sequence

from cotan._core.primitive import Maybe, Primitive, Site, apply


class Linear(Primitive):
    """Linear in its first input; any others are indices. Its tangent is itself, and `vjp` is its transpose."""

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [position > 0 for position in range(len(followed))], False

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return [None] if tangents[0] is None else apply(self, [tangents[0], *at.inputs[1:]])
