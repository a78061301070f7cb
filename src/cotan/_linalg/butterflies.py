"""Fourier transforms in generated code. A fixed length with small factors has code and constants of its own."""

import math
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Lowered, Primitive, apply
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64
from cotan._ir.graph import TensorType, define_op
from cotan._linalg.routines import scratch_for
from cotan._ops.contraction import contract
from cotan._ops.creation import constant
from cotan._ops.elementwise import cast
from cotan._ops.movement import reshape, transpose
from cotan._statements.tree import Buffer, Routine

Parts = Sequence[Tensor]  # real and imaginary
_SHORT = 128  # a vector of columns this long stays in the nearest cache
_LONGEST = 1 << 14  # the twiddle factors are a constant of the program
_PRIMES = 2 * 3 * 5 * 7 * 11 * 13
_PANEL = 16  # columns in a task
_WIDE = 8  # columns that fill a vector


@define_op
class Butterflies(Primitive):
    """The forward transform along the middle of three axes. Only the compiler forms it."""

    def infer(self, real: TensorType, imaginary: TensorType) -> Sequence[TensorType]:
        return real, imaginary

    def reference(self, real: np.ndarray, imaginary: np.ndarray) -> list[np.ndarray]:
        spectrum = np.fft.fft(real + 1j * imaginary, axis=1)
        return [spectrum.real, spectrum.imag]

    def lower(self, outputs: Sequence[Buffer], *parts: Buffer) -> Lowered:
        stack, length, columns = parts[0].shape
        assert isinstance(length, int)
        tasks, work = stack * sizes.ceildiv(columns, _PANEL), parts[0].size * 8 * length.bit_length()
        return [Routine("fft", [*parts], [*outputs], (columns,), tasks, work, (length, _PANEL))]


@define_op
class LongFft(Butterflies):
    """The forward transform of rows of any length, in double precision. Only the compiler forms it."""

    def lower(self, outputs: Sequence[Buffer], *parts: Buffer) -> Lowered:
        rows, n = parts[0].shape
        # With a convolution of m <= 2.5 n points: 2 n for the chirp, 7 m for arrays and roots, and then the panels.
        room = 8 * sizes.ceildiv(21 * n + sizes.minimum(100 * n, n + 65536) + 1024, 8)
        work = 128 * parts[0].size
        return [Routine("long_fft", [*parts], [*outputs, scratch_for(rows, room)], (room, n), rows, work)]


def transform(z: Parts, axis: int, inverse: bool) -> Parts:
    """Without any factor. Swapping the parts before and after turns the transform into its opposite."""
    if inverse:
        return transform(z[::-1], axis, inverse=False)[::-1]
    shape = shape_of(z[0])
    merged = sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])
    return [reshape(part, shape) for part in _along_middle([reshape(x, merged) for x in z])]


def _along_middle(z: Parts) -> Parts:
    stack, length, columns = shape_of(z[0])
    if length == 1:
        return z
    if not isinstance(length, int) or not 0 < length <= _LONGEST:
        return _by_rows(z)
    has_large_factor = _PRIMES ** length.bit_length() % length != 0
    if has_large_factor:
        return _by_rows(z) if length > _SHORT else _by_product(z, length)
    is_narrow = sizes.estimate(columns) < _WIDE
    if length > _SHORT or (is_narrow and sizes.estimate(stack) < _WIDE and length >= _WIDE**2):
        return _in_two_steps(z, next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0))
    if not is_narrow or stack == 1:
        return apply(Butterflies(), z)
    wide = apply(Butterflies(), [reshape(transpose(x, (1, 0, 2)), (1, length, stack * columns)) for x in z])
    return [transpose(reshape(x, (length, stack, columns)), (1, 0, 2)) for x in wide]


def _by_rows(z: Parts) -> Parts:
    stack, length, columns = shape_of(z[0])
    rows = [reshape(transpose(cast(x, FLOAT64), (0, 2, 1)), (stack * columns, length)) for x in z]
    spectra = [reshape(x, (stack, columns, length)) for x in apply(LongFft(), rows)]
    return [cast(transpose(x, (0, 2, 1)), z[0].dtype) for x in spectra]


def _by_product(z: Parts, length: int) -> Parts:
    matrix = np.exp(-2j * np.pi / length * (np.outer(np.arange(length), np.arange(length)) % length))
    (x, y), (c, s) = z, (constant(part.astype(z[0].dtype)) for part in (matrix.real, matrix.imag))

    def times(signal: Tensor, weights: Tensor) -> Tensor:
        return contract(signal, "sjc", weights, "jk", "skc", "fft")

    return [times(x, c) - times(y, s), times(x, s) + times(y, c)]


def _in_two_steps(z: Parts, first: int) -> Parts:
    """A long transform is two short ones, joined by twiddle factors."""
    stack, length, columns = shape = shape_of(z[0])
    assert isinstance(length, int)
    second = length // first
    done = _along_middle([reshape(part, (stack, first, second * columns)) for part in z])
    x, y = (transpose(reshape(part, (stack, first, second, columns)), (0, 2, 1, 3)) for part in done)
    twiddles = np.exp(-2j * np.pi / length * np.outer(np.arange(second), np.arange(first)))[..., None]
    c, s = (constant(part.astype(x.dtype)) for part in (twiddles.real, twiddles.imag))
    done = _along_middle([reshape(part, (stack, second, first * columns)) for part in (x * c - y * s, x * s + y * c)])
    return [reshape(part, shape) for part in done]
