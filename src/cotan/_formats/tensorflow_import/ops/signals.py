"""Fourier transforms, spectrograms and cepstra."""

import math

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.shapes import axis_of
from cotan._formats.importing.specialising import known_ints
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS, dtype_in, shape_in
from cotan._ir.dtypes import FLOAT32, FLOAT64
from cotan._ir.errors import ShapeError
from cotan._linalg import fft
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast
from cotan._ops.movement import insert_axes
from cotan._ops.sliding import slide

_TRANSFORMS = {"FFT": fft.fftn, "IFFT": fft.ifftn, "RFFT": fft.rfftn, "IRFFT": fft.irfftn}
_RANKS = {"": 1, "2D": 2, "3D": 3, "ND": None}
_FOURIER = {
    f"{prefix}{name}{suffix}": (transform, rank)
    for name, transform in _TRANSFORMS.items()
    for suffix, rank in _RANKS.items()
    for prefix in ("", "Batch")
    if not prefix or (rank and "R" not in name)
}


@OPS.op(*_FOURIER)
def fourier(node: Node, x: Tensor, lengths: Tensor | None = None, along: Tensor | None = None) -> Tensor:
    transform, rank = _FOURIER[node.op]
    given = range(-(rank or 0), 0) if along is None else known_ints(along, "the axes of a transform")
    points = None if lengths is None else [*map(as_dim, shape_in(lengths))]
    y = transform(x, points, [axis_of(axis, x.ndim) for axis in given])
    return cast(y, dtype_in(node, "Tcomplex" if y.dtype.kind == "c" else "Treal", y.dtype))


@OPS.op("AudioSpectrogram")
def spectrogram(node: Node, audio: Tensor) -> Tensor:
    """From `[samples, channels]` to `[channels, frames, bins]`, by a Hann window padded to a power of two."""
    size = node.attribute("window_size")
    if audio.ndim != 2 or size < 2:
        raise ShapeError(f"takes [samples, channels] and a window of 2 or more, not {type_of(audio)} and {size}")
    frames = slide(shape_of(audio)[:1], size, node.attribute("stride"), 0, 1, node.op).view(cast(audio.mT, FLOAT64))
    window = 0.5 - 0.5 * xp.cos(iota(size) * (2 * math.pi / size))
    spectrum = fft.rfft(frames * window, 1 << (size - 1).bit_length())
    if node.attributes.get("magnitude_squared", False):
        return cast(xp.real(spectrum) ** 2 + xp.imag(spectrum) ** 2, FLOAT32)
    return cast(abs(spectrum), FLOAT32)


def _mel_filters(node: Node, bins: Tensor, hertz_per_bin: Tensor, channels: int) -> Tensor:
    """`[bins, channels]`: triangles that are evenly spaced in mels, each from one neighbour's peak to the other's."""
    low, high = node.attributes.get("lower_frequency_limit", 20.0), node.attributes.get("upper_frequency_limit", 4000.0)
    start, end = np.log1p([low / 700, high / 700])
    places = (xp.log1p(bins * hertz_per_bin / 700) - start) * ((channels + 1) / (end - start))
    used = (bins >= xp.floor(1.5 + low / hertz_per_bin)) & (bins <= high / hertz_per_bin)
    return xp.where(insert_axes(used, [1]), xp.maximum(1 - abs(insert_axes(places, [1]) - (iota(channels) + 1)), 0), 0)


@OPS.op("Mfcc")
def cepstrum(node: Node, power: Tensor, rate: Tensor) -> Tensor:
    """The cosine transform of the logarithms of a mel spectrum, from squared magnitudes `[channels, frames, bins]`."""
    channels = node.attributes.get("filterbank_channel_count", 40)
    count, bins = node.attributes.get("dct_coefficient_count", 13), shape_of(power)[-1]
    filters = _mel_filters(node, iota(bins), 0.5 * cast(rate, FLOAT64) / size_value(bins - 1), channels)
    levels = xp.log(xp.maximum(xp.sqrt(cast(power, FLOAT64)) @ filters, 1e-12))
    cosines = xp.cos(insert_axes(iota(channels) + 0.5, [1]) * iota(count) * (math.pi / channels))
    return cast(levels @ cosines * math.sqrt(2 / channels), FLOAT32)
