"""Reaching Python from compiled code, and finding the op that makes a NaN."""

import re
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.dim import Dim, as_sizes
from cotan._core.primitive import Primitive, apply
from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, type_of
from cotan._ir.dtypes import as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.source import user_frame
from cotan._ops.creation import as_tensor
from cotan._transforms.api.trees import flatten_tensors
from cotan._transforms.engine.effects import repeating
from cotan._transforms.nans.tape import NanCheckingRecording
from cotan._transforms.nans.tracker import NanTracker


@dataclass(frozen=True, eq=False)
class PythonFunction:
    """A user's function on trees as an attribute, equal to another if the function is the same object."""

    function: Callable[..., Any]
    arguments: tree.Structure
    results: tree.Structure

    @property
    def _identity(self) -> tuple[Any, ...]:
        return id(self.function), self.arguments, self.results

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonFunction) and self._identity == other._identity

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


@define_op
class Callback(Primitive):
    target: PythonFunction
    types: tuple[TensorType, ...]

    can_fail = True

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return self.types

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        target = self.target
        # It gets copies, as it may write to them or keep them.
        args, kwargs = tree.unflatten(target.arguments, map(np.array, inputs))
        with recording_into(None):
            returned = target.function(*args, **kwargs)
        try:
            results = [np.asarray(x) for x in target.results.flatten_up_to(returned)]
        except ValueError:
            raise DTypeError(
                f"callback: {target} must return a tree like {tree.show_structure(target.results)}"
            ) from None
        for result, type in zip(results, self.types):
            problem = (
                f"callback: {target} returned {result.dtype}{show_shape(result.shape)}, but result_like has {type}"
            )
            if result.shape != type.shape:
                raise ShapeError(problem)
            if not np.can_cast(result.dtype, type.dtype, "same_kind"):
                raise DTypeError(problem)
        return [np.array(result, type.dtype) for result, type in zip(results, self.types)]


def callback(fn: Callable[..., Any], result_like: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a Python function on NumPy arrays, from compiled code too.

    The function must be pure: a call whose result is unused may be dropped, and a derivative may repeat one.
    `custom_vjp` or `custom_jvp` gives it a derivative. A model that holds a callback cannot be saved or exported.

    Args:
        fn: The function. It gets a copy of each tensor, as an ndarray.
        result_like: A tree like the result of `fn`, of anything with the right `.shape` and `.dtype`.
        *args: The trees of tensors, arrays and numbers to call `fn` with.
        **kwargs: More of them, by name.

    Returns:
        What `fn` returns, as tensors with the dtypes of `result_like`.

    Raises:
        ShapeError: If a result has another shape than `result_like` says.
        TypeError: If `fn` returns another tree, or another kind of number, such as floats for integers.
        UnsupportedError: If it is differentiated without a custom rule.

    Example:
        >>> smooth = ct.jit(lambda x: ct.callback(lambda x: np.convolve(x, [0.5, 0.5], "same"), x, x))
        >>> print(smooth(np.array([2.0, 4.0, 8.0])))
        [1. 3. 6.]
    """

    def has_type(x: Any) -> bool:
        return hasattr(x, "shape") and hasattr(x, "dtype")

    likes, results = tree.flatten(result_like, is_leaf=has_type)
    types = [TensorType(as_sizes(x.shape), as_dtype(x.dtype)) if has_type(x) else type_of(as_tensor(x)) for x in likes]
    inputs, arguments = flatten_tensors((args, kwargs), whole=True)
    return results.unflatten(apply(Callback(PythonFunction(fn, arguments, results), tuple(types)), inputs))


@define_op
class DebugPrint(Primitive):
    format: str
    arguments: tree.Structure
    texts: tuple[str | None, ...]  # for each leaf of the arguments: its text, or None for the next input

    has_effects = True
    differentiable = False

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return ()

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        arrays = iter(inputs)
        args, kwargs = tree.unflatten(self.arguments, [next(arrays) if text is None else text for text in self.texts])
        print(self.format.format(*args, **kwargs), flush=True)
        return []


def debug_print(format: str, /, *args: Any, **kwargs: Any) -> None:
    """Print values each time that this point of the program runs, compiled or not.

    Python's `print` runs once, while a function is traced, when there are no values yet. This prints at every call
    and every step of a loop, in order. Derivatives do not repeat it, and a branch that is not taken is silent.

    Args:
        format: A string for `str.format`.
        *args: The values of its numbered fields. Tensors are formatted as NumPy arrays are.
        **kwargs: The values of its named fields.

    Raises:
        ValueError: If a named field has no value.

    Example:
        >>> def double(i, x):
        ...     ct.debug_print("step {}: x = {x:.1f}", i, x=x)
        ...     return 2 * x
        >>> x = ct.fori_loop(0, 2, double, 1.5)
        step 0: x = 1.5
        step 1: x = 3.0
    """
    for _, field, _, _ in string.Formatter().parse(format):
        name = re.split(r"[.\[]", field or "")[0]
        if name.isidentifier() and name not in kwargs:
            raise ArgumentError(f"debug_print: nothing is given for {{{name}}}", hint=f"pass {name}=")
    if repeating.get():
        return
    leaves, structure = tree.flatten((args, kwargs))
    numbers = (Tensor, Dim, np.ndarray, np.number, np.bool_, int, float, complex)
    texts = tuple(None if isinstance(x, numbers) else str(x) for x in leaves)
    apply(DebugPrint(format, structure, texts), [as_tensor(x) for x, text in zip(leaves, texts) if text is None])


@contextmanager
def detect_nan() -> Iterator[None]:
    """Find the op that makes a NaN, in a `with` block. Derivatives of ops are watched too.

    Everything in the block runs op by op, jitted functions included, so it is slow. A NaN that came in with the data
    is not reported, nor one that is dropped, as by the other side of a `where`. Since a later op may drop it, the
    error waits until the tensor becomes a number or an array, or the block ends.

    Raises:
        FloatingPointError: For the first NaN that is not dropped. It names the op and your line that made it.

    Example:
        >>> x = ct.asarray([-1.0, 4.0])
        >>> with ct.detect_nan():
        ...     print(float(ct.where(x > 0, ct.sqrt(x), 0).sum()))
        2.0
        >>> try:
        ...     with ct.detect_nan():
        ...         total = float(ct.sqrt(x).sum())
        ... except FloatingPointError as error:
        ...     print(error.message)
        sqrt(float64[2]) made a NaN
    """
    outer, state.detecting_nan = state.detecting_nan, True
    if not outer:
        state.nan_checking_tape, state.nan_tracker = NanCheckingRecording, NanTracker(user_frame()[0])
    state.refresh()
    try:
        with np.errstate(all="ignore"), state.nan_tracker.block():
            yield
    finally:
        state.detecting_nan = outer
        if not outer:
            del state.nan_tracker
        state.refresh()
