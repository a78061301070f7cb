"""`vectorize`: a function of scalars, broadcast over arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._array.shapes import broadcast_arrays
from cotan._core.state import jit_disabled
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.sizes import product
from cotan._njit.boundary import numba_interop
from cotan._njit.boundary.guard import Read
from cotan._njit.boundary.inputs import IMPORTERS, Inputs
from cotan._njit.compilation import Options
from cotan._njit.flow.control import resolving
from cotan._njit.function import Compiled, is_signature, options_from
from cotan._njit.interpreter.operands import are_in_c_order, from_tensors, operand
from cotan._njit.interpreter.operators import store_result
from cotan._njit.library.cotan_functions import Callback
from cotan._njit.syntax.signatures import Declared, Signature
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail
from cotan._njit.values.numbers import is_weak, traced
from cotan._njit.values.objects import Function, Intrinsic, Partial
from cotan._ops.elementwise import convert, result_dtype
from cotan._ops.movement import reshape
from cotan._transforms.api.vmap import vmap


class Vectorized(Compiled):
    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return np.vectorize(self.py_func)(*args) if jit_disabled() and not kwargs else super()._call(*args, **kwargs)


def _broadcast(function: Function, signatures: Sequence[Signature], *args: Any, out: Any = None) -> Any:
    parameters = function.definition.node.args
    if not parameters.vararg and len(args) == len(parameters.posonlyargs) + len(parameters.args) + 1:
        args, out = args[:-1], args[-1]
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is not None and not isinstance(out, Array):
        fail(TypeError, "out must be an array")
    operands = [operand(x) for x in args]
    tensors = [x if isinstance(x, Tensor) else traced(x) for x in operands]
    signature = _first_that_fits(signatures, tensors) if signatures else None
    dtypes = [kind.dtype for kind in signature.arguments if kind] if signature else [x.dtype for x in tensors]
    wanted = signature.result.dtype if signature and signature.result else None
    # Without a signature, Python's scalars stay as they are.
    given = [
        x if is_weak(x) and not signatures else convert(y, dtype) for x, y, dtype in zip(operands, tensors, dtypes)
    ]
    places = [at for at, x in enumerate(tensors) if x.ndim]

    def element(*scalars: Tensor) -> Tensor:
        chosen = dict(zip(places, scalars))
        result = traced(Callback(function)(*(chosen.get(at, x) for at, x in enumerate(given))))
        return convert(result, wanted or result.dtype)

    if places:
        arrays = broadcast_arrays(*(given[at] for at in places))
        shape = shape_of(arrays[0])
        result = reshape(vmap(element)(*(reshape(x, (product(shape),)) for x in arrays)), shape)
    else:
        result = element()
    if out is not None:
        store_result(out, result)
        return out
    return from_tensors(result, are_in_c_order(args))


def _first_that_fits(signatures: Sequence[Signature], tensors: Sequence[Tensor]) -> Signature:
    for signature in signatures:
        pairs = zip(tensors, signature.arguments, strict=True)
        if all(kind and result_dtype(x, np.zeros((), kind.dtype)) == kind.dtype for x, kind in pairs):
            return signature
    fail(TypeError, f"no signature takes {', '.join(str(x.dtype) for x in tensors)}")


def _import_vectorized(inputs: Inputs, read: Read) -> Any:
    value = read.value
    if isinstance(value, Vectorized):
        path, options, signatures = "@.py_func", value._options, value._options.signatures
    elif numba_interop.is_ufunc(value):
        loops = value.types if value._frozen else ()
        path, options = "@._dispatcher.py_func", Options()
        kinds = [[Declared(np.dtype(code), False) for code in loop.replace("->", "")] for loop in loops]
        signatures = tuple(Signature(tuple(row[:-1]), row[-1]) for row in kinds)
    else:
        return None
    inputs.guard.require_same(read.name)
    function = inputs.function(inputs.fetch(read, path))
    function.options = Options(options.fastmath, "numpy", locals=options.locals)
    return Partial(Intrinsic(functools.partial(resolving, functools.partial(_broadcast, function, signatures))), ())


IMPORTERS.insert(0, _import_vectorized)


def vectorize(function: Any = None, /, *, identity: Any = None, **options: Any) -> Any:
    """Compile a function of scalars as `njit` does, and broadcast it over arrays. It also serves as a decorator.

    It is the counterpart of Numba's `vectorize`, and not of NumPy's. The result works under every transform.

    Args:
        function: The function. Or a list of Numba's signatures, which gives a decorator: the arguments are then
            converted to the first signature that holds them.
        identity: Accepted as in Numba. It has no effect.
        **options: Those of `njit`. As in a ufunc, an integer division by zero never raises.

    Returns:
        A function of arrays, which also takes `out=`. Without a function, a decorator.

    Raises:
        ValueError: If an option is not Numba's.
        TypeError: When called, if no signature holds the arguments.
        UnsupportedError: When called, for Python that `njit` cannot compile.

    Example:
        >>> @ct.vectorize
        ... def huber(x, delta):
        ...     return x * x / 2 if abs(x) < delta else delta * (abs(x) - delta / 2)
        >>> print(huber(np.array([1.0, -4.0]), 2.0))
        [0.5 6. ]
    """
    if function is not None and not is_signature(function):
        return vectorize(**options)(function)
    chosen = options_from(options, "vectorize", function)
    return lambda f: Vectorized(f.py_func if hasattr(f, "py_func") else f, chosen)
