"""The errors of loading, worded the same for every format."""

import difflib
import importlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from weakref import WeakSet

from cotan._ir.errors import ArgumentError, Error, FormatError, TraceError, UnsupportedError
from cotan._ir.source import in_file_node

NESTING_LIMIT = 24  # loops, branches and functions, one inside another
LIST_LIMIT = 4096  # the sizes, axes or bounds that one operand may hold

_LFS_POINTER = b"version https://git-lfs"
_placed: WeakSet[Error] = WeakSet()  # the errors that already name their node, which is the innermost


class MissingExtraError(Error, ImportError):
    """An optional dependency that is not installed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs {module}: {error}", f"pip install 'cotan[{extra}]'") from None


def refuse_lfs_pointer(path: Path, data: bytes | None = None) -> None:
    """A clone without Git LFS has a few lines of text in place of each large file. `data` spares reading it."""
    if data is None:
        with path.open("rb") as file:
            data = file.read(len(_LFS_POINTER))
    if data.startswith(_LFS_POINTER):
        raise FormatError(f"{path} is a Git LFS pointer, not the file itself", "fetch it with `git lfs pull`")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ArgumentError:
    names = list(known)
    near = difflib.get_close_matches(str(name), names, cutoff=0.5)
    hint = f"did you mean {' or '.join(map(repr, near))}?" if near else f"the names include {names[:8]}"
    return ArgumentError(f"the model has no {kind} {name!r}", hint)


def refuse_unsupported(path: object, nodes: Sequence[tuple[str, str]]) -> None:
    """Raise one error for all these `(op, node name)` pairs, if there are any."""
    by_op = defaultdict(list)
    for op, name in nodes:
        by_op[op].append(name)
    lines = [
        f"\n    {op!r} x{len(names)}: {', '.join(map(repr, names[:3]))}{', ...' if len(names) > 3 else ''}"
        for op, names in sorted(by_op.items())
    ]
    if lines:
        error = UnsupportedError(
            f"{path} has ops that cotan lacks:{''.join(lines)}",
            "cut them off with ct.load(..., inputs=, outputs=); `cotan show` names the tensors around them",
        )
        error.file_nodes = nodes
        raise error


def check_nesting(depth: int) -> None:
    if depth > NESTING_LIMIT:
        raise UnsupportedError(f"loops, branches and functions nest more than {NESTING_LIMIT} deep, which is the limit")


def check_list(length: int) -> None:
    if length > LIST_LIMIT:
        raise UnsupportedError(f"an operand lists {length:,} sizes, axes or bounds, and the limit is {LIST_LIMIT:,}")


@contextmanager
def in_node(op: str, name: str) -> Iterator[None]:
    """Say which of the file's nodes an error, or an op, comes from."""
    place = f"{op} node {name!r}"
    try:
        with in_file_node(name):
            yield
    except TraceError as error:
        raise UnsupportedError(
            f"{place} needs a size that is known only when the model runs: {error.message}"
        ) from None
    except Error as error:
        if error not in _placed:
            _placed.add(error)
            error.message = f"{place}: {error.message}"
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # Op functions trust the format's rules on operands and attributes, so this is how a breach shows.
        raise FormatError(f"{place} has operands or attributes that do not fit it: {error}") from error
