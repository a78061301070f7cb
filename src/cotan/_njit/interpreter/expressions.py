"""Evaluating expressions in a frame of variables."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from cotan._ir.source import blame
from cotan._njit.compilation import current, now
from cotan._njit.flow import lists
from cotan._njit.flow.control import branch, fork
from cotan._njit.flow.iteration import Iterator, collect, known_contents, source_of, unpacked
from cotan._njit.interpreter import operators
from cotan._njit.interpreter.attributes import get_attribute
from cotan._njit.interpreter.calls import call, class_member, class_of
from cotan._njit.interpreter.operators import truth
from cotan._njit.interpreter.strings import text
from cotan._njit.interpreter.subscripts import get_item, set_item
from cotan._njit.lines import Line, refuse
from cotan._njit.syntax import scopes
from cotan._njit.values import numbers
from cotan._njit.values.errors import check, fail, natively
from cotan._njit.values.heap import Cell
from cotan._njit.values.objects import (
    UNBOUND,
    UNDEFINED,
    Choice,
    Dict,
    Foreign,
    Function,
    Instance,
    Intrinsic,
    List,
    is_constant,
    relabelled,
)
from cotan._ops.creation import weak

BINARY = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_",
    ast.BitOr: "or_", ast.BitXor: "xor", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt",
    ast.GtE: "ge",
}  # fmt: skip
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}


def is_one_of(value: Any, wanted: Any) -> Any:
    """Whether `value`, which may be a choice, is the constant `wanted`."""
    if not isinstance(value, Choice):
        return value is wanted
    found: Any = False
    for number, option in enumerate(value.options):
        found = numbers.either(found, numbers.both(is_one_of(option, wanted), value.tag == number))
    return found


class Evaluator:
    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        self.definition, self.scope, self.born = function.definition, function.scope, now()
        self.compilation = compilation = current()
        self.caller = blame.source if isinstance(blame.source, Line) else None
        self.cells = {
            name: self.new_cell(name, arguments.get(name, UNBOUND)) for name in sorted(self.definition.locals)
        }
        self.lines: dict[int, Line] = {}
        self.is_hidden = compilation.inputs.is_own(self.definition)  # the library's lines are not the user's

    def new_cell(self, name: str, value: Any) -> Cell:
        cell = self.compilation.variables[self.compilation.path, name] = Cell(value, (self.compilation.path, name))
        return cell

    def at(self, node: Any) -> None:
        """Blame `node` for what is traced next."""
        self.compilation.node = node
        if not self.is_hidden:
            if node.lineno not in self.lines:
                file, name, fastmath = self.definition.file, self.definition.name, self.compilation.options.fastmath
                self.lines[node.lineno] = Line.at(file, node.lineno, name, self.caller, fastmath)
            blame.source = self.lines[node.lineno]

    def cell(self, name: str) -> Cell:
        """The variable that an assignment to `name` changes."""
        if name in self.cells:
            return self.cells[name]
        if name in self.definition.globals or not isinstance(self.scope, Evaluator):
            refuse(f"`{name}` is assigned, and it lives outside the function", hint="return it, or keep it in an array")
        return self.scope.cell(name)

    def lookup(self, name: str) -> Any:
        if name not in self.cells:
            scope = self.scope
            while name in self.definition.globals and isinstance(scope, Evaluator):
                scope = scope.scope
            return scope.lookup(name)
        value = self.cells[name].value
        assert value is not UNDEFINED, f"{name} was taken to be dead"
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        check(numbers.negation(is_one_of(value, UNBOUND)), UnboundLocalError, message)
        return relabelled(value, lambda option: UNDEFINED if option is UNBOUND else option)

    def evaluate(self, node: ast.expr) -> Any:
        self.at(node)
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            refuse(f"`{ast.unparse(node)}` cannot be compiled", hint="do it outside the function")
        return method(node)

    def condition(self, node: ast.expr) -> Any:
        """`bool(node)`, without merging values that are only tested."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, node.values, self.condition)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return numbers.negation(self.condition(node.operand))
        value = self.evaluate(node)
        self.at(node)
        return truth(value)

    def function(self, node: Any) -> Function:
        """The function that a `def`, a lambda or a comprehension makes."""
        definition = self.definition.nested(node)
        signature = definition.node.args
        positional = [*signature.posonlyargs, *signature.args]
        pairs = [*zip(positional[len(positional) - len(signature.defaults) :], signature.defaults)]
        pairs += zip(signature.kwonlyargs, signature.kw_defaults)  # type: ignore[arg-type]
        defaults = {parameter.arg: self.evaluate(default) for parameter, default in pairs if default}
        born = self.born if is_constant(defaults) else now()
        return Function(definition, self, lambda name: defaults.get(name, UNBOUND), born)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        return self.lookup(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        if self.definition.is_comprehension:
            refuse("`:=` in a comprehension", hint="write it as a loop")
        self.cell(node.target.id).set(value := self.evaluate(node.value))
        return value

    def _Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.value, ast.Call) and not node.value.args and ast.unparse(node.value.func) == "super":
            return self._inherited(node.attr)
        value = self.evaluate(node.value)
        self.at(node)
        return get_attribute(value, self.definition.mangled(node.attr))

    def _inherited(self, name: str) -> Any:
        """`super().name`."""
        owner, this = self.lookup("__class__"), self.lookup(scopes.parameters(self.definition.node.args)[0])
        if not isinstance(this, Foreign | Instance):
            refuse("super() outside a method of an object", hint="name the base class")
        order = class_of(this).__mro__
        base = next((kind for kind in order[order.index(owner) + 1 :] if name in vars(kind)), object)
        if base is object and name == "__init__":
            return Intrinsic(lambda: None)
        return class_member(this, base, name)

    def _Subscript(self, node: ast.Subscript) -> Any:
        container, key = self.evaluate(node.value), self.evaluate(node.slice)
        self.at(node)
        return get_item(container, key)

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += fork(self.evaluate(node.value), lambda x: tuple(unpacked(x)))
            else:
                items.append(self.evaluate(node))
        return items

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> List:
        result = List([])
        for part in node.elts:
            if isinstance(part, ast.Starred):
                lists.extend(result, fork(self.evaluate(part.value), collect))
            else:
                lists.append(result, self.evaluate(part))
        return result

    def _Set(self, node: ast.Set) -> frozenset[Any]:
        if not is_constant(items := self._items(node.elts)):
            refuse("a set of values that depend on data", hint="use a tuple, a list or an array of bools")
        return frozenset(items)

    def _Dict(self, node: ast.Dict) -> Dict:
        result = Dict({})
        for key, value in zip(node.keys, node.values):
            if key is None:
                result.write(result.read() | known_contents(self.evaluate(value)))
            else:
                set_item(result, self.evaluate(key), self.evaluate(value))
        return result

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.condition(node)
        return operators.unary(_UNARY[type(node.op)], self.evaluate(node.operand))

    def _BinOp(self, node: ast.BinOp) -> Any:
        a, b, name = self.evaluate(node.left), self.evaluate(node.right), BINARY[type(node.op)]
        self.at(node)
        if type(a) is type(b) is int and name in ("add", "sub", "mul", "pow", "lshift") and not scopes.read_names(node):
            return natively(getattr(operator, name), a, b)  # 2**64 is written as a number, so it does not wrap
        return operators.binary(name, a, b)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node, node.values, self.evaluate)

    def _short_circuit(self, node: ast.BoolOp, operands: Sequence[ast.expr], evaluate: Any) -> Any:
        first = evaluate(operands[0])
        if len(operands) == 1:
            return first
        self.at(node)
        rest, is_and = partial(self._short_circuit, node, operands[1:], evaluate), isinstance(node.op, ast.And)
        # `x or y` is never None for being x, so that option is ruled out.
        kept = first if is_and else relabelled(first, lambda x: UNDEFINED if x is None else x)
        return branch(truth(first), rest, lambda: kept) if is_and else branch(truth(first), lambda: kept, rest)

    def _Compare(self, node: ast.Compare, left: Any = UNDEFINED, at: int = 0) -> Any:
        left = self.evaluate(node.left) if left is UNDEFINED else left
        op, right = node.ops[at], self.evaluate(node.comparators[at])
        self.at(node)
        if isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            is_identity = isinstance(op, ast.Is | ast.IsNot)
            result = operators.is_same(left, right) if is_identity else operators.contains(right, left)
            result = numbers.negation(result) if isinstance(op, ast.IsNot | ast.NotIn) else result
            result = result if is_constant(result) else weak(result)
        else:
            result = operators.binary(BINARY[type(op)], left, right)
        if at + 1 == len(node.ops):
            return result
        return branch(truth(result), lambda: self._Compare(node, right, at + 1), lambda: result)

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        self.at(node)
        return branch(condition, lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse))

    def _Call(self, node: ast.Call) -> Any:
        function, args, kwargs = self.evaluate(node.func), self._items(node.args), dict[str, Any]()
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            more = {keyword.arg: value} if keyword.arg else known_contents(value)
            if more.keys() & kwargs.keys():
                fail(TypeError, "got multiple values for a keyword argument")
            kwargs |= more
        self.at(node)
        with self.compilation.along(node):
            result = call(function, *args, **kwargs)
        self.at(node)
        return result

    def _Lambda(self, node: ast.Lambda) -> Function:
        return self.function(node)

    def _GeneratorExp(self, node: Any) -> Iterator:
        source = self.evaluate(node.generators[0].iter)
        with self.compilation.along(node):
            return call(self.function(node), Iterator(source_of(source)))

    def _ListComp(self, node: ast.ListComp | ast.DictComp) -> List:
        items = self._GeneratorExp(node)
        with self.compilation.along((node, "list")):
            return collect(items)

    def _DictComp(self, node: ast.DictComp) -> Dict:
        result = Dict({})
        for key, value in unpacked(self._ListComp(node)):
            set_item(result, key, value)
        return result

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return text(lambda *parts: "".join(parts), *self._items(node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        convert = {-1: lambda x: x, ord("s"): str, ord("r"): repr, ord("a"): ascii}[node.conversion]
        value, spec = self.evaluate(node.value), self.evaluate(node.format_spec) if node.format_spec else ""
        return text(lambda x, spec: format(convert(x), spec), value, spec)  # type: ignore[operator]
