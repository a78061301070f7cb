"""The elementwise op, casts, and NumPy's promotion. The functions themselves are a table in `functions`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Primitive, Site, apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, WeakTensor, shape_of, snapshot
from cotan._ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INEXACT,
    INT64,
    DType,
    arithmetic_dtype,
    as_dtype,
    bfloat16,
    is_bfloat16,
    kind,
)
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, broadcast_shapes
from cotan._ops.creation import PYTHON_SCALARS, as_tensor, constant, scalar
from cotan._ops.linear import Linear
from cotan._ops.movement import align_lanes, broadcast_index, broadcast_to, broadcasts_to, full
from cotan._ops.reduction import reduce, sum_to
from cotan._statements.tree import Apply, Buffer, define
from cotan._support.locks import cached_property

Rule = Callable[..., Any]
Signature = tuple[DType, ...]  # the dtypes of the operands, then that of the result
_OPERANDS = ("x", "y", "z")


@dataclass(frozen=True)
class Function:
    """An elementwise function and its derivative.

    A partial is 1, -1, None for zero, or a function of any of `x`, `y`, `z` and `out`, by those names. A function
    that takes `g` gives the product with that tangent or cotangent itself, rather than the factor, or None for zero.
    It may also take `transposed`, which holds in reverse mode, and `masked`, which holds if a 0 in `g` must stay 0.
    A real result takes the real part of the product.
    """

    reference: Callable[..., Any]
    partials: tuple[Rule | int | None, ...]
    promotes_like: np.ufunc | None = None  # if `reference` is not a ufunc itself
    expand: Rule | None = None  # by other functions, if the back end does not know this one
    slow: bool = False  # the reference is a Python loop
    masks: bool = False
    guard: Callable[..., list[Tensor]] | None = None  # passes the operands on, and raises where NumPy does


FUNCTIONS: dict[str, Function] = {}


def _parameters(rule: Rule | int | None) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount] if callable(rule) else ()


@cache
def _picks(rule: Rule) -> tuple[int, ...]:
    """Where each parameter of `rule` is among what `_times_partial` knows."""
    return tuple(map(("g", "transposed", "masked", "out", *_OPERANDS).index, _parameters(rule)))


@define_op
class Elementwise(Primitive):
    """A function of operands that have the dtypes it computes in. Axes of length 1 broadcast."""

    function: str

    accumulates = ()

    @property
    def name(self) -> str:
        return self.function

    @cached_property
    def rules(self) -> Function:
        return FUNCTIONS[self.function]

    @cached_property
    def differentiable(self) -> bool:
        return any(partial is not None for partial in self.rules.partials)

    @cached_property
    def is_float_ufunc(self) -> bool:
        return isinstance(reference := self.rules.reference, np.ufunc) and any(x[0] == "d" for x in reference.types)

    @cached_property
    def masks(self) -> bool:
        return self.rules.masks

    def infer(self, *operands: TensorType) -> TensorType:
        dtypes = tuple([x.dtype for x in operands])
        signature = resolve(self.function, dtypes)
        if signature[:-1] != dtypes:
            raise DTypeError(f"{self.function}: computes in {signature[:-1]}, not {dtypes}")
        return TensorType(self.broadcast_shape(operands), signature[-1])

    def broadcast_shape(self, operands: Sequence[TensorType]) -> Shape:
        shape = operands[0].shape
        for x in operands:
            if x.shape and x.shape != shape:
                rank = max(len(shape), x.rank)
                pairs = list(zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - x.rank) + x.shape))
                if any(a != 1 and b not in (1, a) for a, b in pairs):
                    raise ShapeError(f"{self.function}: {show_shape(shape)} and {show_shape(x.shape)} do not broadcast")
                shape = tuple(b if a == 1 else a for a, b in pairs)
        return shape

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        dtype = resolve(self.function, tuple([x.dtype for x in operands]))[-1]
        try:
            return np.asarray(self.rules.reference(*operands), dtype)
        except ValueError as refusal:  # a file may hold the op without its guard
            raise ArgumentError(f"{self.function}: {refusal}") from None

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return self.rules.slow and max(x.size for x in arrays) > 20_000

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        read = {name for rule, on in zip(self.rules.partials, followed) if on for name in _parameters(rule)}
        return [name in read for name in _OPERANDS[: len(followed)]], "out" in read

    def _times_partial(self, at: Site, position: int, g: Tensor, masked: bool, transposed: bool) -> Maybe:
        rule = self.rules.partials[position]
        if not callable(rule):
            return None if rule is None else g if rule == 1 else -g
        known: Any = (g, transposed, masked, at.outputs[0], *at.inputs)
        picks = _picks(rule)
        # A rule that names no function has only operators, and with nothing to record them NumPy's own will do.
        if len(picks) == 1 and picks[0] > 1 and not (rule.__code__.co_names or masked or state.busy):
            seed, operand = g._data, known[picks[0]]._data
            if type(seed) is type(operand) is _ARRAY and seed.dtype is operand.dtype and seed.dtype.kind == "f":
                return Tensor(np.asarray(seed * rule(operand)))
        factor = rule(*[known[pick] for pick in picks])
        if 0 in picks:  # it took `g`, and gave the product
            return factor
        if transposed and isinstance(factor, Tensor) and factor._data.dtype.kind == "c":
            factor = elementwise("conj", factor)
        return times_slope(g, factor, masked)

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        total = None
        for position, tangent in enumerate(tangents):
            masked = at.masked or self.function == "masked_multiply"  # the tangent of a masked zero is a masked zero
            part = None if tangent is None else self._times_partial(at, position, tangent, masked, False)
            if part is not None:
                total = part if total is None else total + part
        out = at.outputs[0]
        return [None if total is None else broadcast_to(cast(total, out.dtype), shape_of(out))]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        parts: list[Maybe] = []
        for position, rule in enumerate(self.rules.partials):
            part = None
            if at.wanted[position]:
                part = grad if rule == 1 else self._times_partial(at, position, grad, at.masked, True)
                x = at.inputs[position]._data
                if part is not None and (part._data.shape != x.shape or part._data.dtype is not x.dtype):
                    part = cast(sum_to(part, x.shape), x.dtype)
            parts.append(part)
        return parts

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        rank = max(x.ndim - 1 if has else x.ndim for x, has in zip(inputs, batched))
        return [self(*[align_lanes(x, rank) if has else x for x, has in zip(inputs, batched)])]

    def expand(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        result = self.rules.expand(*inputs) if self.rules.expand else None
        return None if result is None else [result]

    def lower(self, outputs: Sequence[Buffer], *inputs: Buffer) -> Lowered:
        (out,) = outputs
        return [define(out, lambda i: Apply(self.name, [x[broadcast_index(i, x.shape)] for x in inputs], out.dtype))]


@define_op
class Cast(Linear):
    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (x.real if x.dtype.kind == "c" and self.dtype.kind not in "cb" else x).astype(self.dtype)

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        return [cast(grad, at.inputs[0].dtype)]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        return [self(*inputs)]

    def lower(self, outputs: Sequence[Buffer], x: Buffer) -> Lowered:
        return [define(outputs[0], lambda index: Apply(self.name, [x[index]], self.dtype))]


@define_op
class Bitcast(Cast):
    """The same bits as another dtype of that width."""

    differentiable = False

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.itemsize != self.dtype.itemsize or BOOL in (x.dtype, self.dtype):
            raise DTypeError(f"bitcast: {x.dtype} cannot be read as {self.dtype}")
        return TensorType(x.shape, self.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.view(self.dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else Cast(dtype)(x)


_WEAK = {"b": BOOL, "i": int, "u": int, "f": float, "c": complex}
_WEAK_VALUES = {int: 0, float: 0.0, complex: 0j}


def _promotion_key(x: Any) -> Any:
    """A dtype, or for a weak operand its Python type."""
    if isinstance(x, Tensor):
        return _WEAK[kind(x.dtype)] if type(x) is WeakTensor else x._data.dtype
    return BOOL if type(x) is bool else type(x)


def _through_float16(keys: tuple[Any, ...], solve: Callable[[tuple[Any, ...]], Signature]) -> Signature:
    """NumPy does not know bfloat16. It promotes as float16 does, and the two meet in float32."""
    dtypes = [key for key in keys if isinstance(key, np.dtype)]
    if not any(map(is_bfloat16, dtypes)):
        return tuple(map(as_dtype, solve(keys)))
    stand_in = FLOAT32 if FLOAT16 in dtypes else FLOAT16
    solved = solve(tuple(stand_in if isinstance(key, np.dtype) and is_bfloat16(key) else key for key in keys))
    return tuple(bfloat16() if dtype == FLOAT16 else as_dtype(dtype) for dtype in solved)


def _common_dtype(keys: tuple[Any, ...]) -> DType:
    return _through_float16(keys, lambda keys: (np.result_type(*[_WEAK_VALUES.get(key, key) for key in keys]),))[0]


_signatures: dict[tuple[Any, ...], Signature] = {}


def resolve(function: str, keys: tuple[Any, ...]) -> Signature:
    signature = _signatures.get((function, keys))
    if signature is None:
        signature = _signatures[function, keys] = _resolve(function, keys)
    return signature


def _resolve(function: str, keys: tuple[Any, ...]) -> Signature:
    if function == "where":
        return BOOL, *[_common_dtype(keys[1:])] * 3
    if function == "multiply_add":
        return (_common_dtype(keys),) * 4
    if function == "complex":
        part = arithmetic_dtype(_resolve("hypot", keys)[-1])
        return part, part, complex_dtype(part)
    ufunc = FUNCTIONS[function].promotes_like or FUNCTIONS[function].reference
    assert isinstance(ufunc, np.ufunc), function
    if not any(isinstance(key, np.dtype) for key in keys):
        keys = tuple(map(np.dtype, keys))
    try:
        return _through_float16(keys, lambda keys: ufunc.resolve_dtypes((*keys, None)))
    except TypeError:
        names = " and ".join(getattr(key, "__name__", None) or str(key) for key in keys)
        raise DTypeError(f"{function}: is not defined for {names}", hint="convert with x.astype(...)") from None


def complex_dtype(dtype: DType) -> DType:
    """The complex dtype that holds every value of a float or complex one."""
    return as_dtype(np.promote_types(arithmetic_dtype(dtype), np.complex64))


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return as_dtype(np.finfo(dtype).dtype) if dtype.kind == "c" else dtype


def result_dtype(*operands: Any) -> DType:
    """The dtype that tensors, arrays and scalars promote to."""
    return _common_dtype(tuple(_promotion_key(_operand(x)) for x in operands))


def computes_in(function: str, *operands: Any) -> DType:
    """The dtype that a function of the table gives its first operand."""
    return resolve(function, tuple(_promotion_key(_operand(x)) for x in operands))[0]


def _operand(x: Any) -> Any:
    return x if type(x) in PYTHON_SCALARS else as_tensor(x)


def convert(x: Any, dtype: DType) -> Tensor:
    """A tensor, array or scalar as a strong tensor of `dtype`."""
    if type(x) in PYTHON_SCALARS:
        return constant(x, dtype)
    x = as_tensor(x)
    if type(x) is WeakTensor:
        x = _checked_to_fit(snapshot(x), dtype) if _may_overflow(x, dtype) else snapshot(x)
    return cast(x, dtype)


def _may_overflow(x: Any, dtype: DType) -> bool:
    """Is `x` a Python number, traced or not, that an integer `dtype` is not sure to hold?"""
    if dtype.kind not in "iu":
        return False
    if type(x) is int:
        return not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max
    return type(x) is WeakTensor and x.dtype.kind in "iuf" and not np.can_cast(x.dtype, dtype)


def _fits(x: Tensor, dtype: DType) -> Tensor:
    limits = np.iinfo(dtype)
    if x.dtype.kind == "f":
        return (elementwise("trunc", x) >= float(limits.min)) & (x < float(limits.max + 1))
    return (x >= limits.min) & (x <= limits.max)


def _checked_to_fit(x: Tensor, dtype: DType) -> Tensor:
    """Where NumPy refuses a Python number, a traced one raises when the code runs."""
    fits, hint = _fits(x, dtype), "give the array a wider dtype, or wrap the number on purpose with ct.astype"
    if x.dtype != INT64:
        return Assert("overflow", f"a Python number is out of bounds for {dtype}", hint)(x, reduce("minimum", fits))
    culprit = reduce("maximum", where(fits, np.iinfo(INT64).min, x)) if x.ndim else x
    check = Assert("overflow", f"the Python integer {{}} is out of bounds for {dtype}", hint)
    return check(x, reduce("minimum", fits), culprit)


_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


def _compare_by_value(function: str, x: Any, number: Any, dtype: DType) -> Tensor:
    """A Python int outside the range of `dtype` is on the same side of all its values, 0 among them.

    So `pixels < k` is `pixels < uint8(k) if fits(k) else 0 < k`, and the array keeps its narrow type.
    """
    if not _may_overflow(number, dtype):
        function, x, number = _MIRRORED.get(function, function), number, x
    if type(number) is int:
        shape, sample = ((), x) if type(x) is int else (shape_of(as_tensor(x)), 0)
        return full(shape, FUNCTIONS[function].reference(sample, number), BOOL)
    number = snapshot(number)
    return where(_fits(number, dtype), elementwise(function, x, cast(number, dtype)), elementwise(function, 0, number))


def promote(*operands: Any) -> list[Tensor]:
    """The operands as tensors of their common dtype."""
    operands = tuple(map(_operand, operands))
    dtype = result_dtype(*operands)
    return [convert(x, dtype) for x in operands]


def promote_as_arrays(*operands: Any) -> list[Tensor]:
    """`promote`, where NumPy first makes an array of each operand: there a Python int widens narrow integers."""
    if result_dtype(*operands) in INEXACT:
        return promote(*operands)
    return promote(*[snapshot(as_tensor(x)) for x in operands])


_OPS: dict[str, Elementwise] = {}
_ABSENT, _ARRAY, _NUMBERS = object(), np.ndarray, frozenset({float, int})


def elementwise(function: str, *operands: Any) -> Tensor:
    """Apply a function of the table with NumPy's promotion and broadcasting."""
    op = _OPS.get(function) or _OPS.setdefault(function, Elementwise(function))
    if op.is_float_ufunc and (out := on_floats(op, *operands)) is not None:
        return out
    operands = tuple([x if type(x) is Tensor else _operand(x) for x in operands])
    signature = resolve(function, tuple(map(_promotion_key, operands)))
    if signature[-1] == BOOL and any(map(_may_overflow, operands, signature)):
        return _compare_by_value(function, operands[0], operands[1], signature[0])
    tensors = [convert(x, dtype) for x, dtype in zip(operands, signature)]
    shapes = [x._data.shape for x in tensors]
    if len({*shapes, ()}) > 2:
        shape = broadcast_shapes(shapes, function)
        tensors = [broadcasts_to(x, shape, function) for x in tensors]
    return op(*(op.rules.guard(*tensors) if op.rules.guard else tensors))


def on_floats(op: Elementwise, x: Any, y: Any = _ABSENT) -> Tensor | None:
    """A ufunc of float tensors of one type, scalars and Python numbers: nothing to promote, broadcast or check.

    Most ops are these, so this is written for speed. None means that the operands are of another kind.
    """
    if type(x) is Tensor:
        data = x._data
    elif type(y) is Tensor and type(x) in _NUMBERS:
        data = y._data
    else:
        return None
    dtype = data.dtype
    if dtype is not FLOAT32 and dtype is not FLOAT64:
        return None
    if type(x) is not Tensor:
        x = scalar(x, dtype)
    elif type(y) is Tensor:
        other = y._data
        if other.dtype is not dtype or ((shape := other.shape) and shape != data.shape and data.shape):
            return None
    elif type(y) in _NUMBERS:
        y = scalar(y, dtype)
    elif y is not _ABSENT:
        return None
    operands = (x,) if y is _ABSENT else (x, y)
    first, last, busy = x._data, operands[-1]._data, state.busy
    if type(first) is not _ARRAY or type(last) is not _ARRAY or (busy and (state.trace or state.detecting_nan)):
        return apply(op, operands)[0]
    result = op.rules.reference(first) if y is _ABSENT else op.rules.reference(first, last)
    out = Tensor(result if type(result) is _ARRAY else np.asarray(result))
    if busy:
        for tape in state.tapes:
            (tape.record if op.differentiable else tape.pass_over)(op, operands, (out,))
    return out


def times_slope(part: Tensor, slope: Any, masked: bool) -> Tensor:
    """A tangent or cotangent times a slope. If it is `masked`, its zeros stay although the slope is NaN or infinite."""
    return elementwise("masked_multiply" if masked else "multiply", part, slope)


def where(condition: Any, on_true: Any, on_false: Any) -> Tensor:
    return elementwise("where", condition, on_true, on_false)
