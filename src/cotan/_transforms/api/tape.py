"""`Tape`: gradients of whatever runs in a `with` block."""

import warnings
from typing import Any

from cotan._core import tree
from cotan._core.tensor import Tensor, snapshot
from cotan._ir.errors import DTypeError, TraceError
from cotan._ops.movement import or_zeros
from cotan._transforms.api.control_flow import flatten_tensors
from cotan._transforms.api.derivatives import output_seeds, require_inexact
from cotan._transforms.engine.linearize import new_recording


class Tape:
    """Records the ops that its `with` block applies to watched tensors. Tapes nest, for higher orders."""

    def __init__(self) -> None:
        self._recording = new_recording()

    def __enter__(self) -> "Tape":
        self._recording.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._recording.__exit__(kind, error, traceback)

    def watch(self, *tensors: Any) -> None:
        """Follow these tensors, or trees of them, from here on."""
        for x in _tensors(tensors, "watch", "args")[0]:
            self._recording.follow(x)

    def gradient(self, y: Any, xs: Any, seed: Any = None) -> Any:
        """The gradient of `y` in each of `xs`, which are watched or computed from what is.

        `y` is a real scalar unless `seed` gives its cotangent. Only ops inside the block count. It may be called again.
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
