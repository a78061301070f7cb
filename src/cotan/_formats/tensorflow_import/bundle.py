"""Reading a checkpoint: an index in LevelDB's table format, and shards that hold the tensors' bytes.

The layouts are those of TensorFlow's `table_format.txt` and `tensor_bundle.proto`.
"""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cotan._formats.tensorflow_import import protos
from cotan._ir.errors import FormatError, UnsupportedError

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_COPY_AGAIN = "copy or download the whole SavedModel folder again"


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
        self.header = self._entry(b"", protos.BundleHeader, "header")

    def read(self, key: str, part: str = "") -> np.ndarray:
        """The tensor saved as `key`, or the `part` of a partitioned one, spelled as in `RestoreV2`: `6 4 0,3:-`."""
        stored = _part_key(key, part) if part else key.encode()
        entry = self._entry(stored, protos.BundleEntry, f"tensor {key!r}")
        dtype, shape = protos.decode_dtype(entry.dtype), tuple(axis.size for axis in entry.shape.dim)
        if isinstance(dtype, str):
            raise UnsupportedError(f"the variable {key!r} is of {dtype}, a dtype that cotan lacks")
        if min((*shape, entry.offset)) < 0 or entry.size != math.prod(shape) * dtype.itemsize:
            raise FormatError(f"{self.index} gives {entry.size} bytes to {key!r}, a {dtype}{list(shape)}")
        shard = self.prefix.with_name(f"{self.prefix.name}.data-{entry.shard_id:05}-of-{self.header.num_shards:05}")
        if not shard.is_file():
            raise FormatError(f"the variable {key!r} cannot be read: {shard} is missing", hint=_COPY_AGAIN)
        if entry.offset + entry.size > shard.stat().st_size:
            raise FormatError(f"{shard} is truncated: it ends before the variable {key!r}", hint=_COPY_AGAIN)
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


def _part_key(key: str, part: str) -> bytes:
    """A slice's key, in the order-preserving code of TensorFlow's `EncodeTensorNameSlice`."""
    try:
        axes: Sequence[Sequence[int]] = [
            (0, -1) if axis == "-" else [int(number) for number in axis.split(",")]
            for axis in part.split()[-1].split(":")
        ]
        numbers = b"".join(_ordered(number) for axis in axes for number in axis)
        return b"\0" + key.encode() + b"\0\1\1" + bytes([len(axes)]) + numbers
    except (ValueError, IndexError, OverflowError):
        raise FormatError(f"{part!r} is not a slice of the variable {key!r}") from None


def _ordered(number: int) -> bytes:
    """Two's complement in as few bytes as will do, with as many leading bits flipped."""
    length = max(number, ~number).bit_length() // 7 + 1
    flipped = (2**length - 1) << 7 * length
    return (number % 256**length ^ flipped).to_bytes(length, "big")
