"""The ops behind `cotan.fft`: transforms along one axis, by NumPy's pocketfft when eager."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cotan._core.primitive import Maybe, Site
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import DTypeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._linalg import butterflies
from cotan._ops.checks import conform
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, complex_dtype, real_dtype, where
from cotan._ops.functions import imag, make_complex, real
from cotan._ops.linear import Linear
from cotan._ops.movement import Concat, flip, pad_axis, replaced, reshape, slice_axis, zeros

Norm = Literal["backward", "ortho", "forward"]
# The adjoint of a transform is the opposite transform with the factor 1/n on the other side.
OPPOSITE_NORM: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class Fourier(Linear):
    axis: int
    norm: Norm

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [dataclasses.replace(self, axis=self.axis + 1)(*inputs)]

    def expand_portable(self, x: Tensor) -> None:
        return None

    def expand_standalone(self, x: Tensor) -> Sequence[Tensor] | None:
        return self.expand(x)

    def scaled(self, parts: butterflies.Parts, length: Size, inverse: bool) -> butterflies.Parts:
        divided = "backward" if inverse else "forward"  # the norm under which this direction is divided by n
        power = 0.5 if self.norm == "ortho" else 1 if self.norm == divided else 0
        if not power:
            return parts
        factor = cast(cast(size_value(length), FLOAT64) ** -power, parts[0].dtype)
        return [part * factor for part in parts]

    def check(self, x: TensorType, dtypes: str) -> None:
        if x.dtype.char not in dtypes or not 0 <= self.axis < x.rank:
            raise DTypeError(f"{self.name}: is not defined along axis {self.axis} of {x}")

    def multiplicities(self, spectrum: Tensor, length: Size) -> Tensor:
        """How many times each frequency of a real signal's half `spectrum` occurs in the whole one."""
        count = shape_of(spectrum)[self.axis]
        k = reshape(iota(count), replaced((1,) * spectrum.ndim, self.axis, count))
        return cast(where((k == 0) | (2 * k == size_value(length)), 1, 2), real_dtype(spectrum.dtype))


@define_op
class Fft(Fourier):
    axis: int
    norm: Norm
    inverse: bool

    def infer(self, x: TensorType) -> TensorType:
        self.check(x, "FD")
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.fft.ifft if self.inverse else np.fft.fft)(x, None, self.axis, self.norm)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [Fft(self.axis, OPPOSITE_NORM[self.norm], not self.inverse)(grad)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        length = shape_of(x)[self.axis]
        parts = butterflies.transform([real(x), imag(x)], self.axis, self.inverse)
        return [make_complex(*self.scaled(parts, length, self.inverse))]


@define_op
class Rfft(Fourier):
    axis: int
    norm: Norm

    def infer(self, x: TensorType) -> TensorType:
        self.check(x, "fd")
        count = sizes.floordiv(x.shape[self.axis], 2) + 1
        return TensorType(replaced(x.shape, self.axis, count), complex_dtype(x.dtype))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.fft.rfft(x, None, self.axis, self.norm)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        length = shape_of(at.inputs[0])[self.axis]
        return [Irfft(self.axis, OPPOSITE_NORM[self.norm], length)(grad * (1 / self.multiplicities(grad, length)))]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        length = shape_of(x)[self.axis]
        parts = butterflies.transform([x, zeros(type_of(x))], self.axis, inverse=False)
        halves = [slice_axis(part, self.axis, 0, length // 2 + 1) for part in parts]
        return [make_complex(*self.scaled(halves, length, inverse=False))]


@define_op
class Irfft(Fourier):
    """From `length // 2 + 1` frequencies."""

    axis: int
    norm: Norm
    length: Size

    def infer(self, x: TensorType) -> TensorType:
        self.check(x, "FD")
        return TensorType(replaced(x.shape, self.axis, self.length), real_dtype(x.dtype))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.fft.irfft(x, sizes.as_int(self.length), self.axis, self.norm)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        spectrum = Rfft(self.axis, OPPOSITE_NORM[self.norm])(grad)
        return [spectrum * self.multiplicities(spectrum, self.length)]

    def expand(self, x: Tensor) -> Sequence[Tensor]:
        # The other frequencies are their own mirror images, and real.
        axis, paired = self.axis, sizes.maximum((self.length - 1) // 2, 0)
        cosines, sines = (slice_axis(part, axis, 1, paired) for part in (real(x), imag(x)))
        odd = pad_axis(sines, axis, 1, self.length // 2 + 1)
        whole = [Concat(axis)(real(x), flip(cosines, axis)), Concat(axis)(odd, -flip(sines, axis))]
        whole = [conform(part, replaced(shape_of(x), axis, self.length), self.name) for part in whole]
        return self.scaled(butterflies.transform(whole, axis, inverse=True)[:1], self.length, inverse=True)
