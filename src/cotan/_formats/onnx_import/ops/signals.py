"""Fourier transforms and mel filters. ONNX keeps a complex number as a last axis of length 2."""

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast
from cotan._formats.importing.shapes import axis_of
from cotan._formats.importing.specialising import known_ints, shape_in
from cotan._formats.importing.table import ALL
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.reductions import widened
from cotan._ir.dtypes import FLOAT64, DType
from cotan._linalg import fft
from cotan._ops.creation import iota
from cotan._ops.movement import insert_axes, slice_axis
from cotan._ops.sliding import slide


def _signal(x: Tensor) -> Tensor:
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _spectrum(signal: Tensor, length: int | None, axis: int, onesided: bool) -> Tensor:
    if onesided and signal.dtype.kind != "c":
        return fft.rfft(signal, n=length, axis=axis)
    whole = fft.fft(signal, n=length, axis=axis)
    return slice_axis(whole, axis, 0, shape_of(whole)[axis] // 2 + 1) if onesided else whole


def _parts(z: Tensor, dtype: DType) -> Tensor:
    return cast(xp.stack([xp.real(z), xp.imag(z)] if z.dtype.kind == "c" else [z], -1), dtype)


@OPS.op("DFT")
def fourier(node: Node, x: Tensor, length: Tensor | None = None, along: Tensor | None = None) -> Tensor:
    axis = axis_of(node.get("axis", -2) if along is None else known_ints(along, "the axis")[0], x.ndim)
    count = None if length is None else as_dim(shape_in(length)[0])
    if not node["inverse"]:
        return _parts(_spectrum(_signal(x), count, axis, node["onesided"]), x.dtype)
    return _parts((fft.irfft if node["onesided"] else fft.ifft)(_signal(x), n=count, axis=axis), x.dtype)


@OPS.op("STFT", settings=(2,))
def short_time_fourier(
    node: Node, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    """In float64: vocoders take a bin's phase as atan(imag / real), and in float32 a quiet bin can cancel to 0 / 0."""
    signal = _signal(cast(x, FLOAT64)) if x.ndim == 3 else cast(x, FLOAT64)
    size = shape_in(length)[0] if length is not None else shape_of(signal if window is None else window)[-1]
    frames = slide(shape_of(signal)[1:], [as_dim(size)], known_ints(step, "the step"), 0, 1, "STFT").view(signal)
    return _parts(_spectrum(frames if window is None else frames * window, None, 2, node["onesided"]), x.dtype)


@OPS.op("MelWeightMatrix", settings=ALL)
def mel_filters(node: Node, count: Tensor, length: Tensor, rate: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    (filters,), (points,) = shape_in(count), shape_in(length)
    low, high = (xp.log1p(cast(hertz, FLOAT64) / 700) for hertz in (lowest, highest))
    hertz = 700 * xp.expm1(low + iota(filters + 2) * (high - low) / (count + 2))
    edges = ((length + 1) * hertz) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], insert_axes(iota(points // 2 + 1), [1])
    rising, falling = (bins - left) / xp.maximum(centre - left, 1), (right - bins) / xp.maximum(right - centre, 1)
    weights = xp.where(bins == centre, 1, xp.maximum(xp.where(bins < centre, rising, falling), 0))
    return cast(weights, node["output_datatype"])
