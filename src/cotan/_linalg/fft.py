"""The public Fourier transforms, with NumPy's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._array.arguments import (
    Axes,
    check_device,
    inexact,
    one_axis,
    one_length,
    one_size,
    several,
    some_axes,
    tensor,
)
from cotan._array.joining import roll
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, FLOATS, arithmetic_dtype, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ir.sizes import Size
from cotan._linalg import fourier
from cotan._linalg.fourier import OPPOSITE_NORM, Fft, Irfft, Rfft
from cotan._ops.checks import require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, complex_dtype, where
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.movement import resize_axis

Norm = fourier.Norm | None
Pass = tuple[object, int]  # the length that the user gave, and the axis
Lengths = Sequence[Any] | None


def _scaling(norm: Norm, context: str) -> fourier.Norm:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise ArgumentError(f"{context}: norm cannot be {norm!r}", hint='use "backward", "ortho" or "forward"')
    return norm or "backward"


def _points(n: object, default: Size, context: str) -> Size:
    points = default if n is None else one_size(n)
    require_size(points - 1, f"{context}: cannot transform {{}} points", points)
    return points if n is None and sizes.nonnegative(points) else sizes.maximum(points, 0)


def _as_complex(x: object) -> Tensor:
    x = inexact(x)
    return cast(x, complex_dtype(x.dtype))


def _complex_transform(x: object, n: object, axis: int, norm: Norm, inverse: bool) -> Tensor:
    x, context = _as_complex(x), "ifft" if inverse else "fft"
    axis = one_axis(axis, x, context)
    return Fft(axis, _scaling(norm, context), inverse)(resize_axis(x, axis, _points(n, shape_of(x)[axis], context)))


def fft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The discrete Fourier transform along `axis`, which is first cut or padded to `n` points."""
    return _complex_transform(x, n, axis, norm, inverse=False)


def ifft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _complex_transform(x, n, axis, norm, inverse=True)


def rfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal that are not negative."""
    x = inexact(x)
    if x.dtype not in FLOATS:
        raise DTypeError(f"rfft: takes a real signal, not {x.dtype}", hint="use fft")
    x, axis = cast(x, arithmetic_dtype(x.dtype)), one_axis(axis, x, "rfft")
    return Rfft(axis, _scaling(norm, "rfft"))(resize_axis(x, axis, _points(n, shape_of(x)[axis], "rfft")))


def irfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`, with `n` points: by default `2 * (m - 1)` for `m` frequencies."""
    x = _as_complex(x)
    axis = one_axis(axis, x, "irfft")
    length = _points(n, 2 * (shape_of(x)[axis] - 1), "irfft")
    return Irfft(axis, _scaling(norm, "irfft"), length)(resize_axis(x, axis, sizes.floordiv(length, 2) + 1))


def hfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, from its first half."""
    return irfft(conjugate(tensor(x)), n, axis, OPPOSITE_NORM[_scaling(norm, "hfft")])


def ihfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return conjugate(rfft(x, n, axis, OPPOSITE_NORM[_scaling(norm, "ihfft")]))


def _passes(x: Tensor, s: Lengths, axes: Axes, context: str) -> list[Pass]:
    """The length and the axis of each one-dimensional transform. A length of -1 is that of the axis."""
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    chosen = [one_axis(axis, x, context) for axis in several(axes)]
    if s is not None and len(s) != len(chosen):
        raise ArgumentError(f"{context}: {len(s)} lengths do not go with {len(chosen)} axes")
    lengths = [None] * len(chosen) if s is None else s
    is_whole = [isinstance(n, int | np.integer) and n == -1 for n in lengths]  # a `Dim` may not be comparable
    return [(x.shape[axis] if whole else n, axis) for n, axis, whole in zip(lengths, chosen, is_whole)]


def _apply_passes(transform: Callable[..., Tensor], x: Tensor, passes: Sequence[Pass], norm: Norm) -> Tensor:
    for n, axis in passes:
        x = transform(x, n, axis, norm)
    return x


def _real_passes(x: Tensor, s: Lengths, axes: Axes, context: str) -> list[Pass]:
    passes = _passes(x, s, axes, context)
    if not passes:
        raise ArgumentError(f"{context}: needs an axis to transform")
    return passes


def fftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fft` along each of `axes`, with the lengths `s`."""
    x = _as_complex(x)
    return _apply_passes(fft, x, _passes(x, s, axes, "fftn")[::-1], norm)


def ifftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    x = _as_complex(x)
    return _apply_passes(ifft, x, _passes(x, s, axes, "ifftn")[::-1], norm)


def rfftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    *others, last = _real_passes(tensor(x), s, axes, "rfftn")
    return _apply_passes(fft, rfft(x, *last, norm), others[::-1], norm)


def irfftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    *others, last = _real_passes(tensor(x), s, axes, "irfftn")
    return irfft(_apply_passes(ifft, x, others, norm), *last, norm)


def fft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`fftn` over the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`ifftn` over the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`rfftn` over the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`irfftn` over the last two axes."""
    return irfftn(x, s, axes, norm)


def _frequencies(cycles: Tensor, n: Size, d: Tensor | float, dtype: object) -> Tensor:
    return cast(cycles * (1 / (cast(size_value(n), FLOAT64) * d)), FLOAT64 if dtype is None else as_dtype(dtype))


def fftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies that `fft` gives for `n` samples that are `d` apart."""
    check_device(device, "fftfreq")
    n = one_length(n, "fftfreq")
    k, count = iota(n), size_value(n)
    return _frequencies(where(2 * k < count, k, k - count), n, d, dtype)


def rfftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies that `rfft` gives for `n` samples that are `d` apart."""
    check_device(device, "rfftfreq")
    n = one_length(n, "rfftfreq")
    return _frequencies(iota(sizes.floordiv(n, 2) + 1), n, d, dtype)


def _shifted(x: Tensor, axes: Axes, direction: int, context: str) -> Tensor:
    for axis in some_axes(axes, x, context):
        x = roll(x, as_dim(direction * sizes.floordiv(shape_of(x)[axis], 2)), axis)
    return x


def fftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle."""
    return _shifted(tensor(x), axes, 1, "fftshift")


def ifftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(tensor(x), axes, -1, "ifftshift")
