"""Statements as text, for `explain`."""

from collections.abc import Callable

from cotan._ir import sizes
from cotan._statements.tree import Apply, Buffer, Const, Element, Expr, IndexValue, Inside, Statement, walk

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "equal": "=="}
_FOLDS = {None: "=", "add": "+=", "multiply": "*=", "maximum": "max=", "minimum": "min="}


def show_statement(statement: Statement, name: Callable[[Buffer], str]) -> str:
    letters = "ijklmnpqr"
    renamed = {
        axis: sizes.Symbol(letters[at] if at < len(letters) else f"i{at}").poly
        for at, axis in enumerate(statement.axes)
    }
    uses = [arg for expr in walk(statement.value) for arg in expr.args]
    shared: dict[Expr, str] = {}

    def show(expr: Expr, nested: bool = False) -> str:
        if isinstance(expr, Const):
            return str(expr.value)
        if isinstance(expr, IndexValue):
            return f"({sizes.substitute(expr.index, renamed)})"
        if isinstance(expr, Inside):
            return f"(0 <= {sizes.substitute(expr.index, renamed)} < {expr.extent})"
        if isinstance(expr, Element):
            lookups = [f"{stride}*{show(lookup, True)}" for lookup, stride in zip(expr.lookups, expr.strides)]
            return f"{name(expr.buffer)}[{' + '.join([*lookups, str(sizes.substitute(expr.offset, renamed))])}]"
        assert isinstance(expr, Apply)
        if expr in shared:
            return shared[expr]
        if expr.function in _OPERATORS:
            text = f" {_OPERATORS[expr.function]} ".join(show(arg, True) for arg in expr.args)
            text = f"({text})" if nested else text
        else:
            text = f"{expr.dtype.name if expr.function == 'cast' else expr.function}({', '.join(map(show, expr.args))})"
        if uses.count(expr) > 1:
            shared[expr] = f"t{len(shared)}"
            return f"({shared[expr]} := {text})"
        return text

    ranges = ", ".join(f"{renamed[axis]} < {axis.extent}" for axis in statement.axes)
    text = f"{show(statement.target)} {_FOLDS[statement.combiner]} {show(statement.value)}"
    return f"{text}  for {ranges}" if ranges else text
