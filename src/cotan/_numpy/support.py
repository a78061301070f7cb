"""What the modules of this package share."""

import operator
from collections.abc import Callable
from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import checked, flattened, tensor
from cotan._array.gathering import wrapped_or_clipped
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError
from cotan._ir.sizes import Shape, Size
from cotan._ops.creation import iota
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


def natural_number(value: Any, name: str) -> int:
    if operator.index(value) < 0:
        raise ArgumentError(f"{name} cannot be {value}")
    return operator.index(value)


def within(indices: Tensor, size: Size, mode: str, context: str) -> Tensor:
    """Indices in `range(size)`, by NumPy's `mode` for those that are not."""
    if mode != "raise":
        return wrapped_or_clipped(indices, size, mode, context)
    return checked(indices, (indices >= 0) & (indices < as_dim(size)), f"{context}: an index is out of range")


def cycled(values: Any, shape: Shape) -> Tensor:
    """The elements of `values` over and over, until they fill `shape`. None at all give zeros."""
    row, total = flattened(tensor(values)), sizes.product(shape)
    (count,) = shape_of(row)
    return reshape(row if count == total else Gather(0)(row, iota(total) % as_dim(sizes.maximum(count, 1))), shape)
