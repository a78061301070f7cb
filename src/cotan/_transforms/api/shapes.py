"""Shapes written as text, and `assert_shape`."""

from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any

from cotan._core.dim import as_dim, as_size
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size
from cotan._ops.creation import as_tensor

Axis = Size | str | None | EllipsisType  # a size, a name, any size, or any axes


def parse_shape(spec: str | Iterable[Any]) -> tuple[Axis, ...]:
    """The axes of `"batch _ 64"` or `("batch", None, 64)`."""
    words = spec.replace(",", " ").split() if isinstance(spec, str) else spec
    pattern = tuple(_parse_axis(word, spec) for word in words)
    if pattern.count(...) > 1:
        raise ArgumentError(f"the shape {spec!r} has more than one `...`")
    return pattern


def _parse_axis(word: Any, spec: Any) -> Axis:
    if word is None or word is ...:
        return word
    if not isinstance(word, str):
        size = as_size(word)
        if not isinstance(size, int) or size >= 0:
            return size
    elif word in ("_", "..."):
        return None if word == "_" else ...
    elif word.isdecimal():
        return int(word)
    elif word.isidentifier():
        return word
    raise ArgumentError(
        f"{word!r} in the shape {spec!r} is not an axis", hint="write sizes, names, _ and ..., as in 'batch _ 64'"
    )


def without_ellipsis(pattern: tuple[Axis, ...], rank: int) -> tuple[Any, ...]:
    """`pattern` with as many axes of any size in the place of `...` as give it this rank, if any number does."""
    if ... not in pattern:
        return pattern
    at = pattern.index(...)
    return (*pattern[:at], *[None] * (rank - len(pattern) + 1), *pattern[at + 1 :])


def assert_shape(x: Any, spec: str | Iterable[Any], dims: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Check the shape of `x`, and give its sizes by name.

    What cannot be decided while tracing is checked when the code runs.

    Args:
        x: A tensor or an array.
        spec: A shape such as `"batch time 64"`. A number is a fixed size, a name is the same size wherever it stands,
            `_` is any size and `...` is any number of axes. A tuple such as `("batch", None, 64)` serves too.
        dims: Sizes that names already have, as an earlier call returned them.

    Returns:
        A new dict of `dims` and the sizes of the new names. Each is an int or a `Dim`.

    Raises:
        ShapeError: If `x` does not match.
        ValueError: If `spec` is not a shape.

    Example:
        >>> dims = ct.assert_shape(np.ones((8, 3)), "batch 3")
        >>> ct.assert_shape(np.ones((8, 5, 2)), "batch time ...", dims)
        {'batch': 8, 'time': 5}
    """
    shape, pattern = shape_of(x if isinstance(x, Tensor) else as_tensor(x)), parse_shape(spec)
    written = show_shape("_" if axis is None else "..." if axis is ... else axis for axis in pattern)
    problem = f"assert_shape: {show_shape(shape)} does not match {written}"
    axes = without_ellipsis(pattern, len(shape))
    if len(axes) != len(shape):
        raise ShapeError(f"{problem}, as it has {len(shape)} axes")
    known = {name: as_size(size) for name, size in (dims or {}).items()}
    for number, (axis, size) in enumerate(zip(axes, shape)):
        if axis is None:
            continue
        expected = known.setdefault(axis, size) if isinstance(axis, str) else axis
        message = f"{problem}, as axis {number} is {{}} and {f'{axis} is' if isinstance(axis, str) else 'not'} {{}}"
        require_size(size - expected, message, size, expected)
        require_size(expected - size, message, size, expected)
    return {name: as_dim(size) for name, size in known.items()}
