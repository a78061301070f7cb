"""Reading a checkpoint: an index in LevelDB's table format, and shards that hold the tensors' bytes.

The layouts are those of TensorFlow's `table_format.txt` and `tensor_bundle.proto`.
"""

import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cotan._formats.importing.budgets import OVERLAP_LIMIT
from cotan._formats.tensorflow_import import protos
from cotan._ir.dtypes import DType
from cotan._ir.errors import FormatError, UnsupportedError

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_WHOLE = 0, -1  # the extent that stands for all of an axis
_COPY_AGAIN = "copy or download the whole SavedModel folder again"

Extent = tuple[int, int]  # a start and a length


def masked_checksum(data: bytes) -> int:
    crc = protos.crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Bundle:
    """The checkpoint whose files begin with `prefix`. Only the tensors that are asked for are read."""

    def __init__(self, prefix: Path) -> None:
        self.prefix, self.index = prefix, prefix.with_name(f"{prefix.name}.index")
        if not self.index.is_file():
            raise FormatError(f"the variables cannot be read: {self.index} is missing", hint=_COPY_AGAIN)
        try:
            self.entries = dict(_table(self.index.read_bytes()))
        except ValueError as cause:
            raise FormatError(f"{self.index} is damaged: {cause}", hint=_COPY_AGAIN) from None
        self.bytes_read: Counter[Path] = Counter()
        self.arrays: dict[bytes, np.ndarray] = {}
        self.header = self._entry(b"", protos.BundleHeader, "header")

    def read(self, key: str, part: str = "") -> np.ndarray:
        """The tensor saved as `key`, or a `part` of it, spelled as in `RestoreV2`: `6 4 0,3:-`.

        It may be stored whole or in slices: the parts of a partitioned variable, or shards of a bounded size.
        """
        entry = self._entry(key.encode(), protos.BundleEntry, f"tensor {key!r}")
        dtype, shape = _type_of(entry, key)
        wanted = _window(_parse_part(part, key) if part else [_WHOLE] * len(shape), shape, key)
        if not entry.slices:
            whole = self._stored(key.encode(), key)
            return whole[_within(wanted, [range(size) for size in shape])] if part else whole
        pieces = []
        for stored in entry.slices:
            extents = [(axis.start, axis.length) if axis.HasField("length") else _WHOLE for axis in stored.extent]
            window = _window(extents, shape, key)
            shared = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(window, wanted)]
            if all(shared):
                piece = self._stored(_slice_key(key, extents), key)
                if piece.dtype != dtype or piece.shape != tuple(map(len, window)):
                    raise FormatError(f"{self.index} has a slice of {key!r} that does not fit its place")
                pieces.append((_within(shared, wanted), piece[_within(shared, window)]))
        # Counting first keeps a damaged shape from asking for more memory than the shards hold.
        if sum(piece.size for _, piece in pieces) == math.prod(map(len, wanted)):
            array, covered = (np.zeros(tuple(map(len, wanted)), kind) for kind in (dtype, bool))
            for place, piece in pieces:
                array[place], covered[place] = piece, True
            if covered.all():
                return array
        raise FormatError(f"the slices of {key!r} in {self.index} leave a gap or overlap", hint=_COPY_AGAIN)

    def _stored(self, stored_as: bytes, key: str) -> np.ndarray:
        if stored_as not in self.arrays:
            self.arrays[stored_as] = self._from_shard(
                self._entry(stored_as, protos.BundleEntry, f"tensor {key!r}"), key
            )
        return self.arrays[stored_as]

    def _from_shard(self, entry: Any, key: str) -> np.ndarray:
        dtype, shape = _type_of(entry, key)
        if min((*shape, entry.offset)) < 0 or entry.size != math.prod(shape) * dtype.itemsize:
            raise FormatError(f"{self.index} gives {entry.size} bytes to {key!r}, a {dtype}{list(shape)}")
        shard = self.prefix.with_name(f"{self.prefix.name}.data-{entry.shard_id:05}-of-{self.header.num_shards:05}")
        if not shard.is_file():
            raise FormatError(f"the variable {key!r} cannot be read: {shard} is missing", hint=_COPY_AGAIN)
        if entry.offset + entry.size > shard.stat().st_size:
            raise FormatError(f"{shard} is truncated: it ends before the variable {key!r}", hint=_COPY_AGAIN)
        self.bytes_read[shard] += entry.size
        if self.bytes_read[shard] > OVERLAP_LIMIT * shard.stat().st_size:
            raise UnsupportedError(
                f"the variables in {shard} overlap: with {key!r} they take over {OVERLAP_LIMIT} times its size, "
                "which is the limit"
            )
        with shard.open("rb") as file:
            file.seek(entry.offset)
            content = file.read(entry.size)
        if masked_checksum(content) != entry.crc32c:
            raise FormatError(f"{shard} is damaged: the variable {key!r} fails its checksum", hint=_COPY_AGAIN)
        return protos.from_bytes(content, dtype, shape, self.header.big_endian)

    def _entry(self, key: bytes, message: Any, subject: str) -> Any:
        try:
            return message.FromString(self.entries[key])
        except (KeyError, protos.DecodeError):
            raise FormatError(f"{self.index} has no {subject}", hint="is it the checkpoint of this model?") from None


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ValueError("it does not end as a checkpoint's index does")
    footer = io.BytesIO(data[-_FOOTER_BYTES:])
    _varint(footer), _varint(footer)  # the block of filters, which a bundle leaves empty
    for _, handle in _block(data, footer):
        yield from _block(data, io.BytesIO(handle))


def _block(data: bytes, handle: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    start = _varint(handle)
    end = start + _varint(handle)
    if end + 5 > len(data) or masked_checksum(data[start : end + 1]) != int.from_bytes(
        data[end + 1 : end + 5], "little"
    ):
        raise ValueError("a block fails its checksum")
    if data[end]:
        raise ValueError("a block is compressed, which those of a checkpoint never are")
    length = end - start - 4 * (int.from_bytes(data[end - 4 : end], "little") + 1)  # restart points follow the entries
    entries, key = io.BytesIO(data[start:end]), b""
    while entries.tell() < length:
        shared, own, value = _varint(entries), _varint(entries), _varint(entries)
        key = key[:shared] + entries.read(own)
        yield key, entries.read(value)


def _varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 63, 7):
        for byte in stream.read(1):
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
    raise ValueError("a number is cut short")


def _type_of(entry: Any, key: str) -> tuple[DType, tuple[int, ...]]:
    dtype = protos.decode_dtype(entry.dtype)
    if isinstance(dtype, str):
        raise UnsupportedError(f"the variable {key!r} is of {dtype}, a dtype that cotan lacks")
    return dtype, tuple(axis.size for axis in entry.shape.dim)


def _parse_part(part: str, key: str) -> list[Extent]:
    try:
        axes = [_WHOLE if axis == "-" else axis.split(",") for axis in part.split()[-1].split(":")]
        return [(int(start), int(length)) for start, length in axes]
    except (ValueError, IndexError):
        raise FormatError(f"{part!r} is not a slice of the variable {key!r}") from None


def _window(extents: Sequence[Extent], shape: Sequence[int], key: str) -> list[range]:
    window = [range(size) if n < 0 else range(start, start + n) for (start, n), size in zip(extents, shape)]
    if len(extents) != len(shape) or not all(0 <= axis.start <= axis.stop <= size for axis, size in zip(window, shape)):
        raise FormatError(f"the slice {list(extents)} does not lie in the variable {key!r}, of shape {list(shape)}")
    return window


def _within(inner: Sequence[range], outer: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer))


def _slice_key(key: str, extents: Sequence[Extent]) -> bytes:
    """In the order-preserving code of TensorFlow's `EncodeTensorNameSlice`."""
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + key.encode() + b"\0\1" + (bytes([1, len(extents)]) if extents else b"\0") + numbers


def _ordered(number: int) -> bytes:
    """Two's complement in as few bytes as will do, with as many leading bits flipped."""
    length = max(number, ~number).bit_length() // 7 + 1
    flipped = (2**length - 1) << 7 * length
    return (number % 256**length ^ flipped).to_bytes(length, "big")
