"""Reading a kernel's text. Python's parser builds the trees of its expressions, and nothing is executed."""

import ast
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cotan._ir.errors import ArgumentError, Error
from cotan._kernels.expressions import ARITHMETIC, CONSTANTS, DISCRETE, called, function_names, number, takes

MAX_LENGTH = 100_000  # characters
MAX_DEPTH = 150  # of an expression's tree, in which a sum of n terms is n deep
COMBINERS = {"": None, "+": "add", "*": "multiply", "max": "maximum", "min": "minimum"}

_FOREIGN = re.compile(r"[^\w ()\[\]{},.:=+\-*/%<>!&|^~]")
_DECLARATION = re.compile(r"(sizes|fill|outputs|ignores) *:")
_OPERATOR = re.compile(r"(\bm(?:ax|in) *|[-+*/%&|^<>!:]*)$")


class Line(NamedTuple):
    """One statement's text, with any continuation lines joined on."""

    text: str
    number: int

    def point(self, at: Any, cause: str) -> str:
        """A message that quotes this line, with carets under a column or a node."""
        start, end = (at, at + 1) if isinstance(at, int) else (at.col_offset, at.end_col_offset)
        first = max(0, start - 80)
        shown = "".join(letter if letter.isprintable() else "?" for letter in self.text[first : first + 160])
        carets = " " * (start - first) + "^" * max(1, min(end, first + 160) - start)
        return f"kernel, line {self.number}: {cause}\n    {shown}\n    {carets}"

    def error(self, at: Any, cause: str, hint: str | None = None, kind: type[Error] = ArgumentError) -> Error:
        return kind(self.point(at, cause), hint)


class Assignment(NamedTuple):
    line: Line
    target: ast.Name | ast.Subscript
    combiner: str | None
    value: ast.expr


@dataclass
class Text:
    """A kernel as it is written, with its settings."""

    assignments: list[Assignment] = field(default_factory=list)
    sizes: dict[str, Any] = field(default_factory=dict)
    fill: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] | None = None
    ignores: tuple[str, ...] = ()  # arguments that it takes and does not need

    def __str__(self) -> str:
        lines = [assignment.line.text for assignment in self.assignments]
        for name, table in (("sizes", self.sizes), ("fill", self.fill)):
            if table:
                lines.append(f"{name}: {{{', '.join(f'{key}: {value}' for key, value in table.items())}}}")
        for name, names in (("outputs", self.outputs), ("ignores", self.ignores)):
            if names:
                lines.append(f"{name}: {', '.join(names)}")
        return "\n".join(lines)

    def names(self) -> set[str]:
        """Every tensor and index that is mentioned."""
        return {node.id for line in self.assignments for part in (line.target, line.value) for node in names_in(part)}


def names_in(node: ast.AST) -> Iterator[ast.Name]:
    """The names of tensors and indices under `node`, from left to right."""
    if isinstance(node, ast.Name):
        yield node
    for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from names_in(child)


def parse(source: str) -> Text:
    text = Text()
    for line in _lines(source):
        if foreign := _FOREIGN.search(line.text):
            raise line.error(foreign.start(), f"syntax error: {foreign[0]!a} has no meaning in a kernel")
        if declaration := _DECLARATION.match(line.text):
            _declare(text, declaration[1], _tree(line, declaration.end(), len(line.text)), line)
        else:
            text.assignments.append(_assignment(line))
    if not text.assignments:
        raise ArgumentError("kernel: the text has no statement", hint="write one such as Y[i] += X[i, j]")
    return text


def _lines(source: str) -> Iterator[Line]:
    pending, first, depth = "", 1, 0
    for row, physical in enumerate([*source.removeprefix("\ufeff").splitlines(), ""], 1):
        code = re.sub(r"\s", " ", physical.partition("#")[0]).strip()
        pending, first = (f"{pending} {code}".rstrip(), first) if pending else (code, row)
        depth += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        if pending.endswith("\\"):
            pending = pending[:-1].rstrip()
        elif depth <= 0:
            yield from (Line(part.strip(), first) for part in pending.split(";") if part.strip())
            pending, depth = "", 0
    if pending:
        yield Line(pending, first)


def _assignment(line: Line) -> Assignment:
    equals = line.text.find("=")
    if equals < 0 or line.text[equals : equals + 2] == "==":
        at = len(line.text) if equals < 0 else equals
        raise line.error(at, "syntax error: a statement needs one of =, +=, *=, max= and min=")
    written = _OPERATOR.search(line.text, max(0, equals - 16), equals)
    start = written.start() if written and written.start() else equals
    sign = line.text[start:equals].strip()
    if sign not in COMBINERS:
        raise line.error(start, f"syntax error: {sign}= is not one of =, +=, *=, max= and min=")
    target, value = _tree(line, 0, start), _tree(line, equals + 1, len(line.text))
    if not isinstance(target, (ast.Name, ast.Subscript)):
        raise line.error(target, "syntax error: the left side must be a name, with or without subscripts")
    _check(target, line)
    _check(value, line)
    return Assignment(line, target, COMBINERS[sign], value)


def _tree(line: Line, start: int, end: int) -> ast.expr:
    """The expression between two columns, with each node's position as columns of the line."""
    source = line.text[start:end].lstrip()
    start = end - len(source)
    too_deep = f"the expression nests more than {MAX_DEPTH} deep", "split it into several statements"
    try:
        root = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        if "nested" in error.msg:
            raise line.error(start, *too_deep) from None
        raise line.error(start + (error.offset or len(source) + 1) - 1, f"syntax error: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise line.error(start, *too_deep) from None
    columns = [column for column, letter in enumerate(source + " ", start) for _ in letter.encode()]
    pending: list[tuple[Any, int]] = [(root, 1)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, (ast.expr, ast.keyword)):
            if depth > MAX_DEPTH:
                raise line.error(start, *too_deep)
            node.col_offset, node.end_col_offset = columns[node.col_offset], columns[node.end_col_offset or 0]
        pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
    return root


def subscripts_of(node: ast.expr) -> list[ast.expr]:
    if not isinstance(node, ast.Subscript):
        return []
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _check(node: Any, line: Line) -> None:
    """Refuse all that is not part of the notation."""
    children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float, complex)):
        if isinstance(node.value, int) and node.value >= 2**63:
            raise line.error(node, "this integer does not fit in 64 bits", hint="write it as a float")
    elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        children = subscripts_of(node)
    elif isinstance(node, ast.Call):
        _check_call(node, line)
        children = node.args
    elif isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Compare)):
        if any(
            type(op) not in ARITHMETIC | DISCRETE for op in (node.ops if isinstance(node, ast.Compare) else [node.op])
        ):
            raise line.error(node, "syntax error: this operator has no meaning in a kernel")
    elif not isinstance(node, (ast.Name, ast.IfExp, ast.BoolOp)):
        raise line.error(
            node,
            "syntax error: this is not part of the notation",
            hint="use numbers, names, reads such as X[i, j], operators, a if c else b, and functions by bare name",
        )
    for child in children:
        _check(child, line)


def _check_call(node: ast.Call, line: Line) -> None:
    name, known = called(node), function_names()
    if name is None:
        raise line.error(node.func, "unknown function", hint="call cotan's elementwise functions by bare name")
    if name not in known:
        near = [] if name in ("sum", "prod") else difflib.get_close_matches(name[:50], known, 1)
        hint = f"did you mean {near[0]}?" if near else "functions are elementwise; reduce with +=, *=, max= or min="
        raise line.error(node.func, f"unknown function {name[:50]!r}", hint)
    if node.keywords:
        raise line.error(node.keywords[0], f"{name} takes its arguments by position in a kernel")
    if not takes(name, len(node.args)):
        raise line.error(node, f"{name} does not take {len(node.args)} arguments")


def _declare(text: Text, setting: str, node: ast.expr, line: Line) -> None:
    def name(node: Any) -> str:
        if not isinstance(node, ast.Name):
            raise line.error(node or 0, f"syntax error: {setting} expects a name here")
        return node.id

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Tuple):
            return tuple(map(value, node.elts))
        _check(node, line)
        spelled = ast.unparse(node)
        if spelled.removeprefix("-") in CONSTANTS:
            return CONSTANTS[spelled.removeprefix("-")] * (-1 if spelled[0] == "-" else 1)
        if number(node) is None:
            raise line.error(node, f"syntax error: {setting} expects a number here")
        return number(node)

    if setting in ("outputs", "ignores"):
        setattr(text, setting, tuple(map(name, node.elts if isinstance(node, ast.Tuple) else [node])))
    elif isinstance(node, ast.Dict):
        getattr(text, setting).update(zip(map(name, node.keys), map(value, node.values)))
    else:
        raise line.error(node, f"syntax error: write this as {setting}: {{name: value}}")
