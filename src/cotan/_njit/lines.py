"""The user's line with the calls that led to it, and refusing what cannot be compiled."""

from __future__ import annotations

import ast
from types import FunctionType, TracebackType
from typing import Any, NoReturn

from cotan._ir.errors import UnsupportedError
from cotan._ir.source import Source
from cotan._support.locks import cached_property


class Line(Source):
    """Every node traced from a line keeps it, so an error at run time has the traceback that Python would give."""

    function: str
    caller: Line | None

    @staticmethod
    def at(file: str, number: int, function: str, caller: Line | None, fastmath: bool) -> Line:
        line = Line(file, number)
        line.function, line.caller, line.keeps_roundings = function, caller, not fastmath
        return line

    @cached_property
    def for_derivative(self) -> Line:
        """Python gives the order of the function's own arithmetic. A derivative's sums may take any."""
        return Line.at(self.file, self.line, self.function, self.caller, fastmath=True)

    def traceback(self) -> TracebackType | None:
        line: Line | None = self
        inner = None
        while line is not None:
            inner, line = TracebackType(inner, line._frame(), -1, line.line), line.caller
        return inner

    def _frame(self) -> Any:
        """Only running code makes a frame, so run an empty generator that claims to be this line."""
        tree: Any = ast.parse("(_ for _ in ())", mode="eval")
        generator = eval(compile(ast.increment_lineno(tree, self.line - 1), self.file, "eval"), {})
        code = generator.gi_code.replace(co_name=self.function)
        return FunctionType(code, {})(iter(())).gi_frame


def refuse(what: str, hint: str) -> NoReturn:
    raise UnsupportedError(f"njit: {what}", hint)
