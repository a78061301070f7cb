"""Scalar ops and `Elemwise`. A scalar op's rule takes whole tensors, and broadcasts them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT64, DType
from cotan._ir.graph import TensorType
from cotan._ops.checks import broadcast_shapes
from cotan._ops.creation import constant
from cotan._ops.elementwise import cast, elementwise
from cotan._ops.movement import broadcast_to, reshape
from cotan._pytensor import values
from cotan._pytensor.rules.broadcasting import common_shape
from cotan._pytensor.table import SCALAR_RULES, find_scalar_rule, rule
from cotan._pytensor.translation import evaluate_graph
from cotan._pytensor.values import tensor
from cotan._transforms.control.loop import run_loop

COMBINERS = {"Add": "add", "Mul": "multiply", "Maximum": "maximum", "Minimum": "minimum"}


def _define(names: str, function: Callable[..., Tensor], promote: bool = True) -> None:
    """Translate these scalar ops to `function`. With `promote`, its operands get the dtype of the result."""

    def translate(op: Any, dtypes: Sequence[DType], *inputs: Any) -> list[Tensor]:
        return [function(*[tensor(x, dtypes[0] if promote else None) for x in inputs])]

    SCALAR_RULES.update({name if "." in name else f"scalar.{name}": translate for name in names.split()})


def _define_from(module: Callable[[], Any], names: str, promote: bool = True) -> None:
    """`Log` is the function `log` of the module, and `Sub:subtract` is `subtract`. It loads at the first use."""

    def call(function: str, *inputs: Tensor) -> Tensor:
        return getattr(module(), function)(*inputs)

    for name, _, function in (entry.partition(":") for entry in names.split()):
        _define(name, functools.partial(call, function or name.lower()), promote)


def _folded(function: str) -> Callable[..., Tensor]:
    return lambda *xs: functools.reduce(functools.partial(elementwise, function), xs)


def _log1mexp(x: Tensor) -> Tensor:
    """Where `1 - exp(x)` is near 1, what its rounding lost is added back, so one logarithm serves both ranges."""
    rest = -ct.expm1(x)
    return ct.log(rest) + ct.where(x < -math.log(2), ((1 - rest) - ct.exp(x)) / rest, 0)


# A Bernoulli's density and its gradient take these two of both `x` and `-x`. Written so, all four share one `exp`.


def _softplus(x: Tensor) -> Tensor:
    return ct.maximum(x, 0) + ct.log1p(ct.exp(-abs(x)))


def _sigmoid(x: Tensor) -> Tensor:
    small = ct.exp(-abs(x))
    return ct.where(x < 0, small, 1) / (1 + small)


def _round_half_away(x: Tensor) -> Tensor:
    whole = ct.trunc(x)
    return whole + ct.where(abs(x - whole) >= 0.5, ct.sign(x), 0)


_define_from(
    lambda: ct,
    "Sub:subtract TrueDiv:divide IntDiv:floor_divide Mod Neg:negative Reciprocal Sqr:square Sqrt Sign Ceil Floor Trunc "
    "RoundHalfToEven:round Log Log2 Log10 Log1p Exp Exp2 Expm1 Deg2Rad Rad2Deg Cos Sin Tan ArcCos ArcSin ArcTan "
    "Cosh Sinh Tanh ArcCosh ArcSinh ArcTanh Conj Invert OR:bitwise_or XOR:bitwise_xor AND:bitwise_and Erf Erfc GammaLn "
    "ArcTan2 Psi:digamma",
)
_define_from(lambda: ct, "LT:less GT:greater LE:less_equal GE:greater_equal EQ:equal NEQ:not_equal", promote=False)
_define_from(lambda: ct, "IsNan IsInf Abs Real Imag Angle", promote=False)
_define_from(
    lambda: ct.scipy.special,
    "Erfcx Erfinv Erfcinv NdtriExp:ndtri_exp Gamma J0 J1 I0 I1 Jv Iv Ive Kve Owens_t GammaInc "
    "GammaIncC GammaIncInv GammaIncCInv BetaInc BetaIncInv pymc.I0e:i0e pymc.I1e:i1e",
)
for _name, _function in COMBINERS.items():
    _define(_name, _folded(_function))
_define("Identity Cast", lambda x: x)
_define("Log1mexp", _log1mexp)
_define("Softplus", _softplus)
_define("Sigmoid", _sigmoid)
_define("RoundHalfAwayFromZero", _round_half_away)
_define("Clip", lambda x, low, high: ct.where(x < low, low, ct.where(x > high, high, x)))
_define("Complex", lambda x, y: elementwise("complex", x, y), promote=False)
_define(
    "ComplexFromPolar", lambda r, angle: elementwise("complex", r * ct.cos(angle), r * ct.sin(angle)), promote=False
)
_define("TriGamma", lambda x: ct.scipy.special.polygamma(1, x))
_define("GammaU", lambda k, x: ct.scipy.special.gammaincc(k, x) * ct.scipy.special.gamma(k))
_define("GammaL", lambda k, x: ct.scipy.special.gammainc(k, x) * ct.scipy.special.gamma(k))


def _scalar_rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(translate: Callable[..., Any]) -> Callable[..., Any]:
        SCALAR_RULES.update(dict.fromkeys(names, translate))
        return translate

    return register


def _uniform(x: Any) -> Any:
    """The one number that fills a known array, or None."""
    return least.item() if values.is_known(x) and (least := values.without_repeats(x)).size == 1 else None


@_scalar_rule("scalar.Switch")
def _switch(op: Any, dtypes: Sequence[DType], condition: Any, x: Any, y: Any) -> list[Any]:
    if (choice := _uniform(condition)) is not None:
        return [x if choice else y]
    return [ct.where(tensor(condition, BOOL), tensor(x, dtypes[0]), tensor(y, dtypes[0]))]


@_scalar_rule("scalar.Second")
def _second(op: Any, dtypes: Sequence[DType], x: Any, y: Any) -> list[Any]:
    return [y]


@_scalar_rule("scalar.Pow")
def _power(op: Any, dtypes: Sequence[DType], x: Any, y: Any) -> list[Tensor]:
    exponent = _uniform(y)
    return [tensor(x, dtypes[0]) ** (tensor(y, dtypes[0]) if exponent is None or dtypes[0] == BOOL else exponent)]


@_scalar_rule("scalar.PolyGamma")
def _polygamma(op: Any, dtypes: Sequence[DType], n: Any, x: Any) -> list[Tensor]:
    order = _uniform(n)
    return [ct.scipy.special.polygamma(tensor(n) if order is None else order, tensor(x, dtypes[0]))]


@_scalar_rule("XlogX", "XlogY0")
def _xlogy(op: Any, dtypes: Sequence[DType], *inputs: Any) -> list[Tensor]:
    x, y = (tensor(inputs[at], dtypes[0]) for at in (0, -1))
    return [ct.where(x == 0, 0, x * ct.log(y))]


@_scalar_rule("scalar.Hyp2F1")
def by_impl(op: Any, dtypes: Sequence[DType], *inputs: Any) -> list[Tensor]:
    """Compiled code calls back into the op's Python, element by element."""
    shape = broadcast_shapes(list(map(values.shape, inputs)), str(op))
    results = [TensorType(shape, dtype) for dtype in dtypes]
    each = np.vectorize(op.impl, dtypes)
    return ct.callback(lambda *xs: [each(*xs)] if len(dtypes) == 1 else list(each(*xs)), results, *map(tensor, inputs))


@_scalar_rule("scalar.Composite")
def _composite(op: Any, dtypes: Sequence[DType], *inputs: Any) -> list[Any]:
    return evaluate_graph(op.fgraph, [tensor(x, y.dtype) for x, y in zip(inputs, op.fgraph.inputs)])


@_scalar_rule("scalar.ScalarLoop")
def _scalar_loop(op: Any, dtypes: Sequence[DType], *inputs: Any) -> list[Tensor]:
    """Each element takes its own number of steps."""
    graph, count = op.fgraph, len(op.fgraph.outputs) - op.is_while

    def one_element(steps: Tensor, *operands: Tensor) -> list[Tensor]:
        def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            _, taken, _, *carries = state
            results = list(map(tensor, evaluate_graph(graph, [*carries, *operands[count:]])))
            is_done = results.pop() if op.is_while else constant(False)
            return [~is_done & (taken + 1 < steps), taken + 1, is_done, *results], []

        start = [steps > 0, constant(0), constant(False), *operands[:count]]
        _, _, is_done, *carries = run_loop(step, start, [], None, conditional=True).carries
        return [*carries, is_done][: len(graph.outputs)]

    tensors = [tensor(inputs[0]), *(tensor(x, y.dtype) for x, y in zip(inputs[1:], graph.inputs))]
    shape = broadcast_shapes(list(map(shape_of, tensors)), "ScalarLoop")
    if sizes.product(shape) == 1:
        return one_element(*[reshape(x, ()) for x in tensors])
    axes = [None if type_of(x).size == 1 else 0 for x in tensors]
    lanes = [reshape(x, ()) if axis is None else ct.ravel(broadcast_to(x, shape)) for x, axis in zip(tensors, axes)]
    return [reshape(y, shape) for y in ct.vmap(one_element, axes)(*lanes)]


def _results(op: Any, node: Apply, inputs: Sequence[Any]) -> list[Any]:
    translate = find_scalar_rule(op)
    assert translate is not None
    return translate(op, [np.dtype(y.dtype) for y in node.outputs], *inputs)


@rule("scalar.ScalarOp")
def _scalar(node: Apply, *inputs: Any) -> list[Any]:
    return [tensor(x) if values.is_known(x) else x for x in _results(node.op, node, inputs)]


@rule("Elemwise")
def _elemwise(node: Apply, *inputs: Any) -> list[Any]:
    shape = common_shape(node, inputs, node.outputs[0].ndim)
    return [
        np.broadcast_to(x.astype(y.dtype, copy=False), sizes.as_ints(shape))
        if values.is_known(x) and sizes.is_static(shape)
        else broadcast_to(tensor(x, y.dtype), shape)
        for x, y in zip(_results(node.op.scalar_op, node, inputs), node.outputs)
    ]


@rule("pymc.SplineWrapper")
def _spline(node: Apply, value: Any) -> Tensor:
    """A spline of FITPACK's, as a polynomial for each interval."""
    from scipy.interpolate import PPoly

    spline, x = node.op.spline, tensor(value, FLOAT64)
    pieces = PPoly.from_spline(spline._eval_args)
    is_real = np.diff(pieces.x) > 0
    starts, end = pieces.x[:-1][is_real], pieces.x[-1]
    inside = ct.clip(x, starts[0], end) if spline.ext == 3 else x
    piece = ct.maximum(ct.searchsorted(tensor(starts), inside, side="right") - 1, 0)
    offset = inside - tensor(starts)[piece]
    y = functools.reduce(lambda y, c: y * offset + c, [tensor(c[is_real])[piece] for c in pieces.c])
    outside = {1: 0.0, 2: math.nan}.get(spline.ext)
    return cast(y if outside is None else ct.where((x < starts[0]) | (x > end), outside, y), value.dtype)
