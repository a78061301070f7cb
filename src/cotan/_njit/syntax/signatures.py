"""Numba's signatures, as far as they convert numbers: `"i4(f4[::1], f8)"`, or the objects that print like that."""

import ast
from typing import Any, NamedTuple

import numpy as np

from cotan._ir.dtypes import DType

# Those that NumPy lacks, or gives another meaning.
_NAMES = {
    "boolean": "bool", "b1": "bool", "bool_": "bool", "byte": "uint8", "char": "int8", "float_": "float32",
    "int_": "int64", "long_": "long", "uchar": "uint8",
}  # fmt: skip


class Declared(NamedTuple):
    dtype: DType
    is_array: bool


class Signature(NamedTuple):
    """None stands for a type that is no number and no array."""

    arguments: tuple[Declared | None, ...]
    result: Declared | None


def parse_signature(given: Any) -> Signature:
    if not isinstance(given, str):
        return Signature(
            tuple(map(declared, getattr(given, "args", given))), declared(getattr(given, "return_type", None))
        )
    tree = ast.parse(given.strip(), mode="eval").body
    arguments = tree.args if isinstance(tree, ast.Call) else tree.elts if isinstance(tree, ast.Tuple) else [tree]
    return Signature(tuple(map(_of_node, arguments)), _of_node(tree.func) if isinstance(tree, ast.Call) else None)


def declared(kind: Any) -> Declared | None:
    if isinstance(kind, type) and issubclass(kind, np.generic):
        return Declared(np.dtype(kind), False)
    is_array = hasattr(kind, "ndim") and hasattr(kind, "layout")
    return _named(str(kind.dtype if is_array else kind), is_array)


def _of_node(node: ast.expr) -> Declared | None:
    is_array = isinstance(node, ast.Subscript)
    return _named(ast.unparse(node.value if isinstance(node, ast.Subscript) else node), is_array)


def _named(name: str, is_array: bool) -> Declared | None:
    try:
        dtype = np.dtype(_NAMES.get(name, name)) if name.isidentifier() else None
    except TypeError:
        return None
    return Declared(dtype, is_array) if dtype is not None and dtype.kind in "biufc" else None
