"""Finding the line of the user's program that asked for an op."""

import linecache
import os
import threading
from types import FrameType
from typing import NamedTuple

import numpy as np
import optree

from cotan._support.private_apis import frame_above

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__, optree.__file__))


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def quoted(self) -> str:
        return f"{self}  {linecache.getline(self.file, self.line).strip()}".rstrip()


class _Blame(threading.local):
    """While a recorded op is transformed or replayed, its own line stands for the ops that result."""

    source: Source | None = None


blame = _Blame()


def user_source() -> Source | None:
    if blame.source is not None:
        return blame.source
    frame: FrameType | None = frame_above(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and not file.endswith(("contextlib.py", "functools.py")):
            return Source(file, frame.f_lineno)
        frame = frame.f_back
    return None
