"""Finding the line of the user's program that asked for an op."""

import copy
import functools
import linecache
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import NamedTuple

import numpy as np
import optree

from cotan._support.private_apis import frame_above

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__, optree.__file__))


class _Position(NamedTuple):
    file: str
    line: int


class Source(_Position):
    keeps_roundings = False  # may its products and sums not be fused?
    file_node: str | None = None  # the node of an imported model that this line was running

    @property
    def for_derivative(self) -> "Source":
        """What stands for this line in the ops of its derivative."""
        return self

    def traceback(self) -> TracebackType | None:
        """The user's calls down to this line, if they are known."""
        return None

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def quoted(self) -> str:
        return f"{self}  {linecache.getline(self.file, self.line).strip()}".rstrip()


class ExactSource(Source):
    keeps_roundings = True


class _Blame(threading.local):
    """While a recorded op is transformed or replayed, its own line stands for the ops that result."""

    source: Source | None = None
    kind: type[Source] = Source  # of the lines that are found


blame = _Blame()


@contextmanager
def keeping_roundings() -> Iterator[None]:
    """The products and sums that are traced inside are not fused."""
    outer, source = blame.source, user_source()
    blame.source = source if source is None or source.keeps_roundings else ExactSource(*source)
    try:
        yield
    finally:
        blame.source = outer


@contextmanager
def in_file_node(name: str) -> Iterator[None]:
    """The ops that are traced inside come from this node of an imported model."""
    outer = blame.source
    blame.source = source = copy.copy(user_source())
    if source is not None:
        source.file_node = name
    try:
        yield
    finally:
        blame.source = outer


@functools.cache
def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or file.endswith(("contextlib.py", "functools.py"))


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's code, or else the outermost of all, and its `stacklevel` for the caller."""
    frame, level = frame_above(1), 1
    while frame.f_back is not None and is_library(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_source() -> Source | None:
    if blame.source is not None:
        return blame.source
    frame = user_frame()[0]
    file = frame.f_code.co_filename
    return None if is_library(file) else blame.kind(file, frame.f_lineno)
