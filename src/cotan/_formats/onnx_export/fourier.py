"""Fourier transforms as ONNX's `DFT`, which keeps a complex number as a last axis of length 2."""

import math
from collections.abc import Sequence
from typing import Any

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.onnx_export.operators import onnx
from cotan._ir import sizes
from cotan._linalg.fourier import Fft, Fourier, Irfft, Rfft
from cotan._ops.checks import conform
from cotan._ops.contraction import contract
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast
from cotan._ops.functions import conj, cos, imag, make_complex, real, sin
from cotan._ops.movement import concat, flip, insert_axes, move_axis, replaced, reshape, slice_axis, stack

# Up to these lengths, a product with the transform's matrix is quicker in ONNX Runtime than its DFT.
_LONGEST_POWER_OF_TWO, _LONGEST_PRODUCT = 512, 2048


def with_dft(op: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
    if not isinstance(op, Fourier):
        return None
    (x,), axis = inputs, op.axis
    if isinstance(op, Irfft):
        mirrored = conj(flip(slice_axis(x, axis, 1, sizes.maximum((op.length - 1) // 2, 0)), axis))
        whole = conform(concat([x, mirrored], axis), replaced(shape_of(x), axis, op.length), op.name)
        return [real(Fft(axis, op.norm, True)(whole))]
    is_real, inverse = isinstance(op, Rfft), isinstance(op, Fft) and op.inverse
    count = op.result_types([type_of(x)])[0].shape[axis]
    *outer, length = shape_of(x := move_axis(x, axis, x.ndim - 1))
    # The inverse is the same transform with the parts swapped, which leaves all scaling to `op`.
    parts = [x] if is_real else [imag(x), real(x)] if inverse else [real(x), imag(x)]
    rows = [reshape(part, (sizes.product(outer), length)) for part in parts]
    if isinstance(length, int) and length <= (_LONGEST_POWER_OF_TWO if length.bit_count() == 1 else _LONGEST_PRODUCT):
        rows = _by_products(rows, length, count)
    else:
        pairs = onnx("DFT", (sizes.product(outer), count, 2), stack(rows, 2), onesided=int(is_real))
        rows = [slice_axis(pairs, 2, at, 1) for at in (0, 1)]
    parts = [move_axis(reshape(part, (*outer, count)), len(outer), axis) for part in rows]
    return [make_complex(*op.scaled(parts[::-1] if inverse else parts, length, inverse))]


def _by_products(parts: list[Tensor], length: int, count: sizes.Size) -> list[Tensor]:
    """The matrices depend on no input, so a runtime makes them as it loads the file."""
    angles = insert_axes(iota(length), [1]) * iota(count) % length * (-2 * math.pi / length)
    cosines, sines = (cast(function(angles), parts[0].dtype) for function in (cos, sin))
    products = [[contract(part, "rn", matrix, "nk", "rk") for matrix in (cosines, sines)] for part in parts]
    return products[0] if len(parts) == 1 else [products[0][0] - products[1][1], products[0][1] + products[1][0]]
