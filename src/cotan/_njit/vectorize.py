"""`vectorize`: a function of scalars, broadcast over arrays."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._array.shapes import broadcast_arrays
from cotan._core.state import jit_disabled
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.sizes import product
from cotan._njit.boundary import numba_interop
from cotan._njit.boundary.inputs import IMPORTERS, Inputs
from cotan._njit.boundary.probe import Read
from cotan._njit.compilation import Options
from cotan._njit.flow.control import resolving
from cotan._njit.function import Compiled, is_signature, options_from
from cotan._njit.interpreter.operands import are_in_c_order, operand, raised
from cotan._njit.interpreter.operators import store_result
from cotan._njit.library.transforms import as_callable
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail
from cotan._njit.values.numbers import is_weak, traced
from cotan._njit.values.objects import Function, Intrinsic, Partial
from cotan._ops.elementwise import convert
from cotan._ops.movement import reshape
from cotan._transforms.api.vmap import vmap

Signature = tuple[Any, ...]  # the dtypes of the arguments, then that of the result if it is given
_NAMES = {"boolean": "bool", "b1": "bool", "double": "float64", "float_": "float32", "uintp": "uint64", "intp": "int64"}


class Vectorized(Compiled):
    def __init__(self, py_func: Callable[..., Any], options: Options, signatures: Sequence[Signature] = ()) -> None:
        super().__init__(py_func, options)
        self._signatures = tuple(signatures)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return np.vectorize(self.py_func)(*args) if jit_disabled() and not kwargs else super().__call__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...] | str:
        reduced = super().__reduce__()
        return reduced if isinstance(reduced, str) else (reduced[0], (*reduced[1], self._signatures))


def _broadcast(function: Function, signatures: Sequence[Signature], *args: Any, out: Any = None) -> Any:
    count = len(function.definition.node.args.args)
    args, out = args[:count], args[count] if len(args) > count else out
    operands = [operand(x) for x in args]
    tensors = [x if isinstance(x, Tensor) else traced(x) for x in operands]
    signature: Signature = _chosen(signatures, tensors) if signatures else (*(x.dtype for x in tensors), None)
    *dtypes, wanted = signature
    # Without a signature, Python's scalars stay as they are.
    given = [
        x if is_weak(x) and not signatures else convert(y, dtype) for x, y, dtype in zip(operands, tensors, dtypes)
    ]
    places = [at for at, x in enumerate(tensors) if x.ndim]

    def element(*scalars: Tensor) -> Tensor:
        chosen = dict(zip(places, scalars))
        result = traced(as_callable(function)(*(chosen.get(at, x) for at, x in enumerate(given))))
        return convert(result, wanted or result.dtype)

    if places:
        arrays = broadcast_arrays(*(given[at] for at in places))
        shape = shape_of(arrays[0])
        result = reshape(vmap(element)(*(reshape(x, (product(shape),)) for x in arrays)), shape)
    else:
        result = element()
    if isinstance(out, Array):
        store_result(out, result)
        return out
    return raised(result, are_in_c_order(args))


def _chosen(signatures: Sequence[Signature], tensors: Sequence[Tensor]) -> Signature:
    for signature in signatures:
        if all(
            np.can_cast(x.dtype, dtype) or (is_weak(x) and np.result_type(x.dtype.type(0).item(), dtype) == dtype)
            for x, dtype in zip(tensors, signature)
        ):
            return signature
    fail(TypeError, f"no signature takes {', '.join(str(x.dtype) for x in tensors)}")


def _import_vectorized(inputs: Inputs, read: Read) -> Any:
    value = read.value
    if isinstance(value, Vectorized):
        path, options, signatures = "@.py_func", value._options, value._signatures
    elif numba_interop.is_ufunc(value):
        loops = value.types if value._frozen else ()
        path, options = "@._dispatcher.py_func", Options()
        signatures = tuple(tuple(map(np.dtype, loop.replace("->", ""))) for loop in loops)
    else:
        return None
    inputs.probe.require_same(read.name)
    function = inputs.function(inputs.fetch(read, path))
    function.options = Options(options.fastmath, "numpy")
    return Partial(Intrinsic(functools.partial(resolving, functools.partial(_broadcast, function, signatures))), ())


IMPORTERS.insert(0, _import_vectorized)


def _parsed(signature: Any) -> Signature:
    """`"f8(f8, i8)"`, Numba's `float64(float64, int64)`, or a tuple of the arguments' types."""
    if isinstance(signature, str):
        result, _, arguments = signature.partition("(") if "(" in signature else ("", "", signature)
        names = [*re.findall(r"\w+", arguments), result.strip()]
    else:
        names = [*map(str, getattr(signature, "args", signature)), str(getattr(signature, "return_type", None) or "")]
    return tuple(np.dtype(_NAMES.get(name, name)) if name else None for name in names)


def _vectorized(function: Any, options: Options, signatures: Sequence[Signature] = ()) -> Vectorized:
    return Vectorized(getattr(function, "py_func", function), options, signatures)


def vectorize(function: Any = None, /, *, identity: Any = None, **options: Any) -> Any:
    """Make a function of scalars broadcast over arrays, as a ufunc does. It also serves as a decorator.

    With a list of Numba's signatures, the arguments are converted to the first that holds them.
    """
    chosen = options_from(options, "vectorize")
    if function is not None and not is_signature(function):
        return _vectorized(function, chosen)
    signatures = [_parsed(x) for x in (function if isinstance(function, list) else [function] if function else [])]
    return functools.partial(_vectorized, options=chosen, signatures=signatures)
