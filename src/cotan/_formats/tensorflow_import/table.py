"""The table of TensorFlow's ops, and reading the operands that many of them share."""

from collections.abc import Sequence

import numpy as np

from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing import specialising
from cotan._formats.importing.folded import elements, from_elements
from cotan._formats.importing.shapes import axis_of
from cotan._formats.importing.table import OpTable
from cotan._formats.tensorflow_import.nodes import Node
from cotan._ir.dtypes import INT64, DType
from cotan._ir.errors import FormatError, UnsupportedError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, conform, measure
from cotan._ops.creation import size_value
from cotan._ops.elementwise import cast, where
from cotan._ops.reduction import reduce

OPS = OpTable()


class Packed(Tensor):
    """A vector of integers that remembers its scalars, as some may be known while others come from data."""

    __slots__ = ("items",)

    def __init__(self, x: Tensor, items: Sequence[Tensor]) -> None:
        super().__init__(x._data, x._key)
        self.items = items


class IndexRange(Tensor):
    """The integers from 0 up, by which TensorFlow spells the stacking and unstacking of a whole list."""

    __slots__ = ()


def items_in(x: Tensor) -> Sequence[Tensor]:
    """Each element of a small integer tensor as a scalar, which is folded if it is known."""
    if isinstance(x, Packed):
        return x.items
    known = elements(x)
    if known is None:
        return specialising.scalars_in(x)
    return [from_elements(size, x.dtype) for size in specialising.listed(known)]


def shape_in(x: Tensor) -> Shape:
    parts = x.items if isinstance(x, Packed) else [x]
    return tuple(size for part in parts for size in specialising.shape_in(part))


def length_in(x: Tensor) -> Size:
    """A scalar as a size, without specialising on it: one graph serves loops and lists of every length."""
    return measure(cast(x, INT64)) if elements(x) is None else shape_in(x)[0]


def with_equal_sizes(x: Tensor, like: Shape) -> Tensor:
    """`x` with the sizes of `like` wherever they are sure to be equal."""
    if x.ndim != len(like):
        return x
    return conform(x, tuple(b if decide_equal(b, a) else a for a, b in zip(shape_of(x), like)), "equal sizes")


def axis_in(x: Tensor, rank: int) -> int:
    (axis,) = specialising.known_ints(x, "an axis")
    return axis_of(axis, rank)


def axes_in(x: Tensor, rank: int) -> list[int]:
    return sorted({axis_of(axis, rank) for axis in specialising.known_ints(x, "a list of axes")})


def dtype_in(node: Node, attribute: str, default: DType | None = None) -> DType:
    dtype = node.attribute(attribute) if default is None else node.attributes.get(attribute, default)
    if isinstance(dtype, str):
        raise UnsupportedError(f"cotan has no dtype {dtype!r}")
    if not isinstance(dtype, np.dtype):
        raise FormatError(f"its attribute {attribute!r} is not a dtype")
    return dtype


def bounded(node: Node, index: Tensor, size: Size | Tensor) -> Tensor:
    """Indices as int64, checked as TensorFlow does on the CPU: a negative one is an error too."""
    index, length = cast(index, INT64), size if isinstance(size, Tensor) else size_value(size)
    low, high = reduce("minimum", index), reduce("maximum", index)
    check = Assert("index", f"{node.op}: the index {{}} is out of range for a length of {{}}, in {node.name!r}")
    return check(index, (low >= 0) & (high < length), where(low < 0, low, high), length)
