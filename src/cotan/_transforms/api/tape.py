"""`Tape`: gradients of whatever runs in a `with` block."""

import warnings
from typing import Any

from cotan._core import tree
from cotan._core.tensor import Tensor, snapshot
from cotan._ir.errors import DTypeError, TraceError
from cotan._ops.movement import or_zeros
from cotan._transforms.api.derivatives import output_seeds, require_inexact
from cotan._transforms.api.trees import flatten_tensors
from cotan._transforms.engine.linearize import new_recording


class Tape:
    """A record of the ops that a `with` block applies to watched tensors, from which gradients are taken.

    Use it where wrapping the code in a function for `grad` is awkward. Tapes nest, for higher derivatives.

    Example:
        >>> w = ct.asarray([1.0, 2.0])
        >>> with ct.Tape() as tape:
        ...     tape.watch(w)
        ...     hidden = 3 * w
        ...     loss = (hidden**2).sum()
        >>> dw, d_hidden = tape.gradient(loss, [w, hidden])
        >>> print(dw, d_hidden)
        [18. 36.] [ 6. 12.]
    """

    def __init__(self) -> None:
        self._recording = new_recording()

    def __enter__(self) -> "Tape":
        self._recording.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._recording.__exit__(kind, error, traceback)

    def watch(self, *tensors: Any) -> None:
        """Record what is computed from these tensors, from here on.

        Args:
            *tensors: Float or complex tensors, or trees of them.

        Raises:
            TypeError: If a leaf holds integers or is not a tensor. Convert an array with `asarray` before it is used.
        """
        for x in _tensors(tensors, "watch", "args")[0]:
            self._recording.follow(x)

    def gradient(self, y: Any, xs: Any, seed: Any = None) -> Any:
        """Take the gradient of `y`. This may be called many times, inside the block or after it.

        Only the ops inside the block count. If none of those that it recorded leads to `y`, it warns.

        Args:
            y: A real scalar, or with `seed` any tree of tensors.
            xs: A tree of tensors that are watched, or were computed from watched ones.
            seed: The cotangent of `y`: a tree like it, with a weight for each element.

        Returns:
            A tree like `xs`, with zeros for a tensor that `y` does not depend on.

        Raises:
            TraceError: If the tape did not follow one of `xs`.
            TypeError: If `y` is not a real scalar and there is no `seed`.
        """
        (outputs, out_structure), (inputs, structure) = flatten_tensors(y), _tensors(xs, "gradient", "xs")
        for at, x in enumerate(inputs):
            if x._key not in self._recording.followed:
                raise TraceError(
                    f"gradient: this tape did not follow {tree.leaf_names(structure, 'xs')[at]}",
                    hint="call tape.watch on it before it is used",
                )
        if self._recording.sites and not any(y._key in self._recording.followed for y in outputs):
            warnings.warn(
                "gradient: nothing that this tape followed leads to y, so every gradient is zero. "
                "If y was computed after the `with` block, move that inside it",
                stacklevel=2,
            )
        parts = self._recording.backward(outputs, output_seeds(seed, out_structure, outputs, "gradient"), inputs)
        return structure.unflatten(map(snapshot, map(or_zeros, parts, inputs)))


def _tensors(values: Any, context: str, root: str) -> tuple[list[Tensor], tree.Structure]:
    leaves, structure = tree.flatten(values)
    for at, x in enumerate(leaves):
        if not isinstance(x, Tensor):
            raise DTypeError(
                f"{context}: {tree.leaf_names(structure, root)[at]} is a {type(x).__name__}, not a tensor",
                hint="a tape follows only tensors, so convert it with ct.asarray before it is used",
            )
    require_inexact(leaves, structure, context, root)
    return leaves, structure
