"""What the operators and functions on the right side of a kernel's statement compute."""

import ast
import inspect
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from cotan._array import elementwise as array_functions
from cotan._array.special import namespace as _special  # noqa: F401
from cotan._core.tensor import Tensor, WeakTensor
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ArgumentError
from cotan._nn import activations
from cotan._ops.creation import as_tensor, constant, weak
from cotan._ops.elementwise import FUNCTIONS, cast, computes_in, convert, elementwise
from cotan._ops.polygamma import Polygamma

CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
OVER = "over"  # `over(value, read, ...)` is `value`; the reads only bound the indices
_HIGHEST_ORDER = 64  # of polygamma, whose formula grows with it

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
DISCRETE: dict[type, Callable[..., Any]] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Invert: operator.invert,
    ast.Not: lambda x: x == 0,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _extreme(name: str) -> Callable[..., Tensor]:
    return lambda x, y, *more: reduce(partial(elementwise, name), (x, y, *more))


def _filled(value: int) -> Callable[[Any], Tensor]:
    return lambda x: constant(value, as_tensor(x).dtype)


def _polygamma(order: Any, x: Any) -> Tensor:
    """What the printed gradient of `digamma` is written with."""
    if type(order) is not int or not 1 <= order <= _HIGHEST_ORDER:
        raise ArgumentError(f"polygamma: the order must be a literal from 1 to {_HIGHEST_ORDER}")
    return Polygamma(order)(convert(x, computes_in("digamma", x)))


_NAMED: dict[str, Callable[..., Any]] = {
    **{name: getattr(array_functions, name) for name in array_functions.__all__ if name != "divmod"},
    **{name: getattr(activations, name) for name in activations.__all__},
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
    "polygamma": _polygamma,
    "zeros_like": _filled(0),
    "ones_like": _filled(1),
    OVER: lambda value, *bounds: value,
}


def function_names() -> list[str]:
    return sorted({*_NAMED, *FUNCTIONS})


def takes(name: str, count: int) -> bool:
    if name not in _NAMED:
        return count == len(FUNCTIONS[name].partials)
    try:
        inspect.signature(_NAMED[name]).bind(*[None] * count)
    except TypeError:
        return False
    return True


def called(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def operands(node: ast.expr) -> list[ast.expr]:
    """The expressions whose values `node` is computed from. A read has none."""
    if isinstance(node, ast.Call):
        return node.args[:1] if called(node) == OVER else node.args
    if isinstance(node, (ast.Subscript, ast.Name)):
        return []
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def number(node: ast.expr) -> Any:
    """The value of a literal, with its sign, or None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
        return -number(node.operand)
    return node.value if isinstance(node, ast.Constant) else None


def compute(node: ast.expr, leaf: Callable[[ast.expr], Any]) -> Any:
    """The value of `node`. `leaf` gives that of each name and read, and None to have a node computed."""
    value = number(node)
    value = leaf(node) if value is None else value
    if value is not None:
        return value
    values = [compute(operand, leaf) for operand in operands(node)]
    result = combine(node, values)
    # As in Python, what is made of nothing but numbers and indices takes the dtype of the tensors that it meets.
    deciding = values[1:] if isinstance(node, ast.IfExp) or called(node) == "where" else values
    is_weak = all(type(value) is not Tensor for value in deciding)
    return weak(result) if is_weak and isinstance(result, Tensor) else result


def combine(node: Any, values: list[Any]) -> Any:
    if isinstance(node, ast.Call):
        name = called(node) or ""
        return _NAMED[name](*values) if name in _NAMED else elementwise(name, *values)
    if isinstance(node, ast.IfExp):
        return elementwise("where", *values)
    if isinstance(node, ast.BoolOp):
        return reduce(partial(_short_circuit, isinstance(node.op, ast.And)), values)
    if isinstance(node, ast.Compare):
        tests = [
            DISCRETE[type(op)](as_tensor(a) if _plain(a, b) else a, b) for op, a, b in zip(node.ops, values, values[1:])
        ]
        return reduce(operator.and_, tests)
    first, *rest = values
    if isinstance(node.op, ast.Pow) and _plain(*rest) and isinstance(rest[0], int) and rest[0] < 0:
        rest = [float(rest[0])]
    if _plain(*values):
        first = as_tensor(first)
    if type(node.op) in DISCRETE:
        return DISCRETE[type(node.op)](first, *rest)
    if all(value is True or value is False or getattr(value, "dtype", None) == BOOL for value in values):
        first = weak(cast(as_tensor(first), INT64))  # truth values count as 0 and 1, where NumPy's `+` is `or`
        return weak(ARITHMETIC[type(node.op)](first, *rest))
    return ARITHMETIC[type(node.op)](first, *rest)


def _plain(*values: Any) -> bool:
    return not any(isinstance(value, Tensor) for value in values)


def _short_circuit(is_and: bool, a: Any, b: Any) -> Tensor:
    test = convert(a, BOOL)
    if type(b) in (Tensor, WeakTensor) and b.dtype == getattr(a, "dtype", None) == BOOL:
        return test & b if is_and else test | b
    return elementwise("where", test, *((b, a) if is_and else (a, b)))
