"""Divisors and bits."""

from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import along, check_choice, flattened, in_numpy, one_size, tensor
from cotan._array.dispatch import with_ufunc_methods
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INTEGERS
from cotan._ir.errors import DTypeError
from cotan._ops.checks import valid_size
from cotan._ops.elementwise import cast, promote, where
from cotan._ops.movement import insert_axes, pad_axis, replaced, reshape, slice_axis
from cotan._transforms.api.control_flow import while_loop
from cotan._transforms.api.vmap import vmap

UINT8, UINT64 = np.dtype("uint8"), np.dtype("uint64")
bitwise_not = xp.invert


def _magnitude(x: Tensor, context: str) -> Tensor:
    """Unsigned, so that the lowest integer has one too."""
    if x.dtype not in INTEGERS:
        raise DTypeError(f"{context}: takes integers, not {type_of(x)}", hint="convert with astype")
    return cast(abs(x), np.dtype(f"u{x.dtype.itemsize}"))


def _euclid(a: Tensor, b: Tensor) -> Tensor:
    return while_loop(lambda pair: pair[1] != 0, lambda pair: (pair[1], pair[0] % pair[1]), (a, b))[0]


@with_ufunc_methods
def gcd(x1: Any, x2: Any, /) -> Tensor:
    """The greatest common divisor."""
    operands = promote(x1, x2)
    if (found := in_numpy(np.gcd, *operands)) is not None:
        return found
    a, b = xp.broadcast_arrays(*(_magnitude(x, "gcd") for x in operands))
    divisor = reshape(vmap(_euclid)(flattened(a), flattened(b)), shape_of(a)) if a.ndim else _euclid(a, b)
    return cast(divisor, operands[0].dtype)


@with_ufunc_methods
def lcm(x1: Any, x2: Any, /) -> Tensor:
    """The least common multiple."""
    operands = promote(x1, x2)
    a, b = (_magnitude(x, "lcm") for x in operands)
    return cast(a // xp.maximum(gcd(a, b), 1) * b, operands[0].dtype)


def bitwise_count(x: Any, /) -> Tensor:
    """How many bits of `abs(x)` are set, as uint8."""
    x = tensor(x)
    bits = cast(x if x.dtype == BOOL else _magnitude(x, "bitwise_count"), UINT64)
    for width, mask in (1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F):
        bits = (bits & mask) + ((bits >> width) & mask)  # the counts of neighbouring fields are added
    return cast((bits * 0x0101010101010101) >> 56, UINT8)


def _bit_values(bitorder: str, trailing: int, context: str) -> Tensor:
    """What each of a byte's bits is worth, on an axis that has `trailing` more after it."""
    check_choice(bitorder, ("big", "little"), f"{context}: bitorder")
    values = xp.asarray([1 << (at if bitorder == "little" else 7 - at) for at in range(8)], UINT8)
    return reshape(values, (8, *[1] * trailing))


def packbits(x: Any, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Each eight elements along `axis` as the bits of a uint8. The last is filled up with zeros."""
    x, axis = along(x, axis, "packbits")
    if x.dtype.kind not in "iub":
        raise DTypeError(f"packbits: takes integers or bools, not {type_of(x)}", hint="compare with 0 first")
    shape, count = shape_of(x), sizes.ceildiv(shape_of(x)[axis], 8)
    bits = reshape(pad_axis(cast(x, BOOL), axis, 0, 8 * count), (*shape[:axis], count, 8, *shape[axis + 1 :]))
    return xp.sum(where(bits, _bit_values(bitorder, x.ndim - axis - 1, "packbits"), 0), axis + 1, UINT8)


def unpackbits(x: Any, /, axis: int | None = None, count: Any = None, bitorder: str = "big") -> Tensor:
    """The bits of uint8s along `axis`: the first `count` of them, or for a negative one all but that many."""
    x, axis = along(x, axis, "unpackbits")
    if x.dtype != UINT8:
        raise DTypeError(f"unpackbits: takes uint8, not {type_of(x)}", hint="convert with astype")
    total = 8 * shape_of(x)[axis]
    is_set = (insert_axes(x, [axis + 1]) & _bit_values(bitorder, x.ndim - axis - 1, "unpackbits")) != 0
    bits = reshape(cast(is_set, UINT8), replaced(shape_of(x), axis, total))
    if count is None:
        return bits
    count = one_size(count)
    count = valid_size(count + total * sizes.minimum(sizes.maximum(-count, 0), 1), "unpackbits")
    return pad_axis(slice_axis(bits, axis, 0, sizes.minimum(count, total)), axis, 0, count)
