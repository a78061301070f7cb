"""The bytes that a model was imported from: their digest, and the places of its weights among them."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cotan._runtime.cpu.pool import thread_count
from cotan._support.locks import cached_property

_CHUNK = 4 << 20  # bytes that are hashed apart from the rest, so that threads can share the work
_SAMPLE, _SPACING = 32, 2048
LEAST_FOUND = _SPACING + _SAMPLE  # bytes; a shorter array may lie between two samples


def _side_by_side(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """The results of jobs that release the GIL. The first runs in this thread."""
    try:
        with ThreadPoolExecutor(max(thread_count() - 1, 1)) as helpers:
            futures = [helpers.submit(job) for job in jobs[1:]]
            return [jobs[0](), *(future.result() for future in futures)]
    except RuntimeError:  # no thread can start, as when the interpreter is exiting
        return [job() for job in jobs]


def _digest(buffers: Sequence[np.ndarray]) -> str:
    chunks = [buffer[start : start + _CHUNK].data for buffer in buffers for start in range(0, len(buffer), _CHUNK)]
    count = min(thread_count(), sum(map(len, buffers)) // _CHUNK + 1)

    def hashes(first: int) -> list[bytes]:
        return [hashlib.sha256(chunk).digest() for chunk in chunks[first::count]]

    shares = _side_by_side([partial(hashes, first) for first in range(count)])
    ordered = b"".join(shares[at % count][at // count] for at in range(len(chunks)))
    return hashlib.sha256(repr([*map(len, buffers)]).encode() + ordered).hexdigest()


def _bytes_of(data: Any) -> np.ndarray:
    return data.reshape(-1).view(np.uint8) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)


class Contents:
    """`parts` are bytes and arrays that nobody changes."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.buffers = list(map(_bytes_of, parts))
        self.digest = _digest(self.buffers)

    @classmethod
    def of_file(cls, path: Path, meanwhile: Callable[[], Any]) -> "Contents":
        """A copy, as the file may be overwritten later."""
        return cls([_side_by_side([meanwhile, path.read_bytes])[1]])

    def view(self, which: int, start: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """It may not be aligned."""
        return np.ndarray(shape, dtype, self.buffers[which].data, start)

    @cached_property
    def _samples(self) -> dict[bytes, tuple[int, int]]:
        return {
            bytes(data[at : at + _SAMPLE]): (which, at)
            for which, data in enumerate(buffer.data for buffer in self.buffers)
            for at in range(0, len(data), _SPACING)
        }

    def find(self, array: np.ndarray) -> tuple[int, int] | None:
        """A buffer and a start at which the bytes of `array` are, if it is found.

        Samples are taken at even steps, so any stretch of that length in a stored array has the start of one.
        """
        if not array.flags.c_contiguous or array.nbytes < LEAST_FOUND:
            return None
        wanted, tried = _bytes_of(array), set()
        spare = len(wanted) - LEAST_FOUND
        for first in (spare // 2, 0, spare):  # a stretch of zeros could be anywhere, so there are more to try
            stretch = wanted[first : first + LEAST_FOUND].tobytes()
            for shift in range(_SPACING):
                place = self._samples.get(stretch[shift : shift + _SAMPLE])
                if place is not None and place not in tried:
                    tried.add(place)
                    which, start = place[0], place[1] - shift - first
                    found = self.buffers[which][start:] if start >= 0 else wanted[:0]
                    if all(np.array_equal(found[:count], wanted[:count]) for count in (LEAST_FOUND, len(wanted))):
                        return which, start
        return None
