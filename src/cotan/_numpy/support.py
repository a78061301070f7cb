"""What the modules of this package share."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import flattened, tensor
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather
from cotan._ops.movement import reshape
from cotan._transforms.api.control_flow import scan

_SHORT = 32  # steps


def short_scan(step: Callable[..., tuple[Any, Any]], carry: Any, *sequences: Tensor) -> tuple[Any, Any]:
    """`scan` of `step(carry, *rows)`. A few steps are unrolled, so that they fuse, and need no compilation if eager."""
    count = shape_of(sequences[0])[0]
    if not isinstance(count, int) or not 0 < count <= _SHORT:
        return scan(lambda carry, rows: step(carry, *rows), carry, sequences)
    outputs = []
    for at in range(count):
        carry, output = step(carry, *(x[at] for x in sequences))
        outputs.append(output)
    return carry, None if outputs[0] is None else xp.stack(outputs)


def checked(x: Tensor, holds: Any, problem: str, hint: str | None = None) -> Tensor:
    """`x`, if `holds` is true everywhere. Otherwise a `ValueError`, which compiled code raises as it runs."""
    return Assert("value", problem, hint)(x, xp.all(holds))


def integers(x: Any, context: str) -> Tensor:
    """`x` as int64. An empty list counts, though it converts to floats."""
    x = tensor(x)
    if x.dtype.kind not in "iub" and type_of(x).size != 0:
        raise DTypeError(f"{context}: takes integers, not {type_of(x)}", hint="convert with astype")
    return cast(x, INT64)


def natural_number(value: Any, name: str) -> int:
    if operator.index(value) < 0:
        raise ArgumentError(f"{name} cannot be {value}")
    return operator.index(value)


def within(indices: Tensor, size: Size, mode: str, context: str) -> Tensor:
    """Indices in `range(size)`, by NumPy's `mode` for those that are not."""
    if mode == "wrap":
        return indices % as_dim(size)
    if mode == "clip":
        return xp.clip(indices, 0, as_dim(size - 1))
    if mode != "raise":
        raise ArgumentError(f"{context}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return checked(indices, (indices >= 0) & (indices < as_dim(size)), f"{context}: an index is out of range")


def cycled(values: Any, shape: Shape) -> Tensor:
    """The elements of `values` over and over, until they fill `shape`. None at all give zeros."""
    row, total = flattened(tensor(values)), sizes.product(shape)
    (count,) = shape_of(row)
    return reshape(row if count == total else Gather(0)(row, iota(total) % as_dim(sizes.maximum(count, 1))), shape)


def on_axis(axis: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, key)


def check_choice(value: Any, options: Sequence[Any], name: str) -> None:
    if value not in options:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
