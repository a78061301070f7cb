"""Finding the statements of the user's program that wait to catch a NaN, so that the error does not come too late.

with ct.detect_nan():
    try:
        y = ct.log(x)       # a later line could drop the NaN, but none of the `try` does, so this call raises
    except FloatingPointError:
        ...
"""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from cotan._ir.errors import NanError
from cotan._ir.source import is_library

Position = tuple[int, int]  # a line and a column

_NAMES = {kind.__name__ for kind in NanError.__mro__} - {"BaseException", "object"}


class Handler(NamedTuple):
    """A `try` or a `with` that names the error, or a class above it."""

    line: int
    names: frozenset[str]
    body: range  # of lines
    calls: list[tuple[Position, Position, bool]]  # start, end, and whether it reads what the body assigns

    def may_still_drop(self, frame: FrameType) -> bool:
        """Does the body go on to call or index with the result of the call that `frame` is making?"""
        now = inspect.getframeinfo(frame, 0).positions
        if now is None or now.lineno is None or now.end_lineno is None or now.end_col_offset is None:
            return False
        start, end = (now.lineno, now.col_offset or 0), (now.end_lineno, now.end_col_offset)
        return any(last > end and (first <= start or reads) for first, last, reads in self.calls)


def innermost_handler(frame: FrameType | None, block: FrameType, line: int) -> tuple[FrameType, Handler] | None:
    """The nearest handler around `frame` within the `detect_nan` that `block` opened on `line`, and its frame."""
    found = []
    while frame is not None:
        if not is_library(frame.f_code.co_filename):
            first = line if frame is block else frame.f_code.co_firstlineno
            handlers = _handlers("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
            found += [
                (frame, handler) for handler in handlers if handler.line >= first and frame.f_lineno in handler.body
            ]
        if frame is block:
            return next(iter(found), None)
        frame = frame.f_back
    # A fixture or a generator opened the block, so the stack also holds the catch-alls of whatever runs the program.
    return next((pair for pair in found if pair[1].names != {"Exception"}), None)


@functools.lru_cache(maxsize=64)
def _handlers(source: str) -> list[Handler]:
    """Those of a file, with inner ones first."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # the file has been edited since it was imported
        return []
    found = []
    for node in reversed(nodes):
        if isinstance(node, ast.Try):
            heads = [clause.type or ast.Name("Exception") for clause in node.handlers]
        elif isinstance(node, ast.With):
            heads = [item.context_expr for item in node.items]
        else:
            continue
        if names := frozenset(name for head in heads for name in _names_in(head)) & _NAMES:
            lines = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
            found.append(Handler(node.lineno, names, lines, _calls_in(node.body)))
    return found


def _names_in(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, (ast.Name, ast.Attribute)):
            yield part.id if isinstance(part, ast.Name) else part.attr


def _calls_in(body: list[ast.stmt]) -> list[tuple[Position, Position, bool]]:
    nodes = [node for statement in body for node in ast.walk(statement)]
    targets = [target for node in nodes if isinstance(node, ast.Assign) for target in node.targets]
    targets += [node.target for node in nodes if isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr))]
    assigned = {name for target in targets for name in _names_in(target)}
    return [
        (
            (node.lineno, node.col_offset),
            (node.end_lineno or 0, node.end_col_offset or 0),
            not assigned.isdisjoint(_names_in(node)),
        )
        for node in nodes
        if isinstance(node, (ast.Call, ast.Subscript))
    ]
