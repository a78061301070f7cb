"""A function's syntax tree, found from its code object. Lambdas and comprehensions become `def`s."""

import ast
import dis
import functools
import linecache
import re
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from cotan._ir.errors import UnsupportedError
from cotan._njit.syntax import scopes
from cotan._njit.syntax.liveness import Liveness

ITERATED = ".0"  # the parameter of a comprehension, as CPython names it
_OPERATORS = ("BINARY", "CONTAINS_OP", "IS_OP", "LOAD_SMALL", "RAISE", "RETURN", "UNARY")  # how their opcodes begin


class Definition:
    def __init__(self, node: ast.FunctionDef, file: str, owner: str | None) -> None:
        """`owner` is the class whose body the function is written in."""
        self.node, self.name, self.file, self.owner = node, node.name, file, owner
        ending = ast.copy_location(ast.Return(None), node.body[-1])
        self.body = [*node.body, ending]
        self.locals = scopes.local_names(node)
        self.globals = scopes.declared_names(node.body, ast.Global)
        self.captured = scopes.captured_names(node.body)
        if "super" in scopes.read_names(*node.body):  # it reads `self` without naming it
            self.captured.update(scopes.parameters(node.args)[:1])
        self.is_generator = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in scopes.own_nodes(node.body))
        self.is_comprehension = ITERATED in self.locals
        self.liveness = Liveness(self.body)
        self._nested: dict[ast.AST, Definition] = {}

    def nested(self, node: ast.AST) -> "Definition":
        if node not in self._nested:
            self._nested[node] = Definition(_as_def(node), self.file, self.owner)
        return self._nested[node]

    def mangled(self, name: str) -> str:
        is_private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{self.owner.lstrip('_')}{name}" if self.owner and is_private else name


def _as_def(node: Any) -> ast.FunctionDef:
    """`(f(x) for x in xs if p(x))` becomes `def _(xs): for x in xs: if p(x): yield f(x)`."""
    if isinstance(node, ast.FunctionDef):
        return node
    function: Any = ast.parse("def _(_): pass").body[0]
    if isinstance(node, ast.Lambda):
        function.name, function.args = "<lambda>", node.args
        function.body = [ast.copy_location(ast.Return(node.body), node.body)]
        return ast.copy_location(function, node)
    item = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
    body: ast.stmt = ast.Expr(ast.Yield(item))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        iterable = ast.Name(ITERATED, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, iterable, [body], [])
    function.name, function.args.args[0].arg, function.body = "<comprehension>", ITERATED, [body]
    return ast.fix_missing_locations(ast.copy_location(function, node))


_definitions: "weakref.WeakKeyDictionary[CodeType, dict[str, Definition]]" = weakref.WeakKeyDictionary()


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    by_file = _definitions.setdefault(code, {})  # equal code objects may come from different files
    if code.co_filename not in by_file:
        classes = re.findall(r"([^.<>]+)\.(?!<locals>)", code.co_qualname)
        node = _find(code, function.__globals__)
        by_file[code.co_filename] = Definition(_as_def(node), code.co_filename, classes[-1] if classes else None)
    return by_file[code.co_filename]


def _find(code: CodeType, module: dict[str, Any]) -> ast.AST:
    """The node that compiles to `code`. A file that was edited since its import must not be taken on trust."""
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, module))
        if not text:
            raise UnsupportedError(
                f"njit: there is no source for {code.co_qualname}, which comes from {code.co_filename}",
                hint="define it in a file or a notebook cell, not with exec, `python -c` or a bare prompt",
            )
        for node, compiled in _functions_in(text).get((code.co_name, code.co_firstlineno), ()):
            if _agree(compiled, code):
                return node
        linecache.checkcache(code.co_filename)
    raise UnsupportedError(
        f"njit: the source of {code.co_qualname} in {code.co_filename} is not what Python loaded",
        hint="if the file was edited, import it again",
    )


@functools.lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[tuple[str, int], list[tuple[ast.AST, CodeType]]]:
    """Each function of a file with its code, by name and first line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return {}
    codes: dict[tuple[str, int], list[CodeType]] = {}
    for code in _codes_in(module):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    found: dict[tuple[str, int], list[tuple[ast.AST, CodeType]]] = {}
    for node in reversed(list(ast.walk(tree))):  # inner lambdas first
        if isinstance(node, ast.FunctionDef):
            key = node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])
            found[key] = [(node, code) for code in codes.get(key, ())]
        elif isinstance(node, ast.Lambda):
            key = "<lambda>", node.lineno
            for code in [code for code in codes.get(key, ()) if _lies_in(code, node.body)]:
                found.setdefault(key, []).append((node, code))
                codes[key] = [other for other in codes[key] if other is not code]
    return found


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


def _lies_in(code: CodeType, node: Any) -> bool:
    spans: Any = [span for span in code.co_positions() if span[3]]
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    inside = [first <= (line, column) and (end_line, end) <= last for line, end_line, column, end in spans]
    return bool(inside) and all(inside[:-1]) and any(inside)  # the return may have the span of the whole lambda


def _agree(a: CodeType, b: CodeType) -> bool:
    if any(name.startswith("@py") for code in (b, *_codes_in(b)) for name in code.co_names):
        return True  # pytest has rewritten its assertions
    return _outline(a) == _outline(b)


def _outline(code: CodeType) -> list[Any]:
    """The names, constants, operators and jumps in order. Calls compile differently in a module and in a notebook."""
    outline: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    places, jumps = {}, []
    for step in dis.get_instructions(code):
        places[step.offset] = len(outline)
        if step.opcode in dis.hasjrel:
            jumps.append(step.argval)
            outline.append(step.opname)
        elif isinstance(step.argval, CodeType):
            outline.append(_outline(step.argval))
        elif step.opcode in dis.hasconst:
            outline.append(step.argval if isinstance(step.argval, frozenset) else repr(step.argval))
        elif isinstance(step.argval, str | tuple) or step.opname.startswith(_OPERATORS):
            outline.append(step.opname if step.argval is None else step.argval)
    return [*outline, [places[offset] for offset in jumps]]
