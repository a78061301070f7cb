"""Elementwise functions and casts as LLVM instructions, with NumPy's results at every edge."""

from collections.abc import Callable, Sequence

from cotan._codegen.llvm.builder import F16, F32, F64, I1, I8, I16, I32, I64, Type, Val, unify
from cotan._codegen.llvm.maths import FUNCTIONS, multiply_add
from cotan._codegen.llvm.scope import floor_divmod
from cotan._compiler.target import Target
from cotan._ir.dtypes import BOOL, FLOAT16, FLOAT64, HALVES, DType, is_bfloat16, kind


def register_type(dtype: DType) -> Type:
    if kind(dtype) == "f":
        return F64 if dtype == FLOAT64 else F32
    return I1 if dtype == BOOL else Type(f"i{8 * dtype.itemsize}")


def memory_type(dtype: DType) -> Type:
    return I8 if dtype == BOOL else I16 if dtype in HALVES else register_type(dtype)


class _Half(Val):
    """A float32 that came from the `bits` of a half-precision number, and so needs no rounding to go back."""

    __slots__ = ("bits", "dtype")

    def __init__(self, wide: Val, bits: Val, dtype: DType) -> None:
        super().__init__(wide.fn, wide.type, wide.text)
        self.bits, self.dtype = bits, dtype


def from_memory(x: Val, dtype: DType) -> Val:
    if dtype == FLOAT16:
        return _Half(x.convert("bitcast", F16).convert("fpext", F32), x, dtype)
    if is_bfloat16(dtype):
        return _Half((x.convert("zext", I32) << 16).convert("bitcast", F32), x, dtype)
    return x.ne(0) if dtype == BOOL else x


def to_memory(x: Val, dtype: DType) -> Val:
    if isinstance(x, _Half) and x.dtype == dtype:
        return x.bits
    if dtype == FLOAT16:
        return x.convert("fptrunc", F16).convert("bitcast", I16)
    if is_bfloat16(dtype):
        bits = x.convert("fptrunc", F32).convert("bitcast", I32)
        nearest_even = bits + 0x7FFF + (bits.binary("lshr", 16) & 1)
        return x.ne(x).select(bits | 0x400000, nearest_even).binary("lshr", 16).convert("trunc", I16)
    return x.convert("zext", I8) if dtype == BOOL else x


def rounded(x: Val, dtype: DType) -> Val:
    """Half precision is computed in float32. Rounding each result makes it the same whether it is stored or not."""
    return from_memory(to_memory(x, dtype), dtype) if dtype in HALVES else x


def cast(x: Val, source: DType, dtype: DType) -> Val:
    wanted, signed = register_type(dtype), source.kind == "i"
    if dtype == BOOL:
        return x.ne(0)
    if wanted.is_float:
        if not x.type.is_float:
            x = x.convert("sitofp" if signed else "uitofp", wanted)
        if dtype in HALVES:
            return rounded(x, dtype)
        return x.convert("fpext" if wanted == F64 else "fptrunc", wanted)
    if x.type.is_float:
        # As C compilers do it for NumPy: through a signed integer, so that negative values wrap.
        whole = x.convert("fptosi", I32 if wanted.bits < 32 or dtype.name == "int32" else I64).frozen()
        x = (x >= 2.0**63).select(x.convert("fptoui", I64).frozen(), whole) if dtype.name == "uint64" else whole
    return x.convert("trunc" if wanted.bits < x.type.bits else "sext" if signed else "zext", wanted)


def _float_divmod(x: Val, y: Val) -> tuple[Val, Val]:
    rest = x.binary("frem", y)
    adjust = rest.ne(0) & ((y < 0) ^ (rest < 0))
    quotient = (x - rest) / y - adjust.convert("uitofp", x.type.times(1))
    whole = quotient.intrinsic("floor")
    whole = quotient.eq(0).select(
        x.like(0).intrinsic("copysign", x / y), (quotient - whole > 0.5).select(whole + 1, whole)
    )
    rest = rest.eq(0).select(x.like(0).intrinsic("copysign", y), adjust.select(rest + y, rest))
    return y.eq(0).select(x / y, whole), rest


def _rarely(condition: Val, usual: Val, unusual: Callable[[], Val]) -> Val:
    """A choice of scalars by a branch. A select would make the usual value wait for all that the other needs."""
    fn, result = usual.fn, usual.fn.variable(usual)
    with fn.when(condition, rare=True):
        result.set(unusual())
        fn.do('call void asm sideeffect "", ""()')  # keeps LLVM from turning the branch into a select
    return result.get()


def _masked_factor(x: Val, y: Val) -> Val:
    """`y`, or 1 where it is NaN or infinite and `x` is 0, so that `x` times this keeps its zeros."""
    is_special = (y - y).ne(0)
    if is_special.type.lanes > 1 or x.type.lanes > 1:
        return (is_special & x.eq(0)).select(1, y)
    return _rarely(is_special, y, lambda: x.eq(0).select(1, y))


def _from_front(index: Val, length: Val) -> Val:
    """Wrap a negative index. The common path has one comparison, which the check of the range then shares."""

    def wrapped() -> Val:
        return (index < 0).select(index + length, index)

    return wrapped() if index.type.lanes > 1 else _rarely(index.compare("uge", length), index, wrapped)


def _float_sign(x: Val) -> Val:
    return x.compare("one", 0).select(x.like(1).intrinsic("copysign", x), x + 0.0)


def _integer_power(x: Val, y: Val, signed: bool) -> Val:
    fn = x.fn
    negative = y < 0 if signed else (y < 0).like(False)
    # With a negative exponent only bases of 1 and -1 leave anything, and the parity is all that matters.
    result = fn.variable((negative & x.intrinsic("smax", -x).ne(1)).select(x.like(0), 1))
    base, left = fn.variable(x), fn.variable(negative.select(y & 1, y))
    with fn.loop(0, x.type.bits):
        result.set((left.get() & 1).ne(0).select(result.get() * base.get(), result.get()))
        base.set(base.get() * base.get())
        left.set(left.get().binary("lshr", 1))
    return result.get()


def _unsigned_divmod(x: Val, y: Val) -> tuple[Val, Val]:
    divisor = y.intrinsic("umax", 1)
    return y.eq(0).select(0, x.binary("udiv", divisor)), x.binary("urem", divisor)


def _shift(opcode: str) -> Callable[[Val, Val], Val]:
    return lambda x, y: y.compare("ult", x.type.bits).select(x.binary(opcode, y), 0)


Table = dict[str, Callable[..., Val]]
_COMMON: Table = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "negative": lambda x: -x,
    "equal": Val.eq,
    "not_equal": Val.ne,
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
}
_FLOAT: Table = _COMMON | {
    "divide": lambda x, y: x / y,
    "masked_factor": _masked_factor,
    "masked_multiply": lambda x, y: x.ne(0).select(x * y, x),
    # The inner choice is the machine's own max, which takes a NaN from y; the outer keeps one in x.
    "maximum": lambda x, y: x.compare("ord", x).select((x > y).select(x, y), x),
    "minimum": lambda x, y: x.compare("ord", x).select((x < y).select(x, y), x),
    "absolute": lambda x: x.intrinsic("fabs"),
    "sign": _float_sign,
    "signbit": lambda x: x.convert("bitcast", Type(f"i{x.type.bits}")) < 0,
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    "floor_divide": lambda x, y: _float_divmod(x, y)[0],
    "remainder": lambda x, y: _float_divmod(x, y)[1],
    "fmod": lambda x, y: x.binary("frem", y),
    **{name: (lambda x, name=name: x.intrinsic(name)) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
}
_SIGNED: Table = _COMMON | {
    "masked_multiply": lambda x, y: x * y,
    "maximum": lambda x, y: x.intrinsic("smax", y),
    "minimum": lambda x, y: x.intrinsic("smin", y),
    "absolute": lambda x: (x < 0).select(-x, x),
    "sign": lambda x: x.intrinsic("smax", -1).intrinsic("smin", 1),
    "floor_divide": lambda x, y: floor_divmod(x, y)[0],
    "remainder": lambda x, y: floor_divmod(x, y)[1],
    "fmod": lambda x, y: x.binary("srem", (y.eq(0) | y.eq(-1)).select(1, y)),
    "power": lambda x, y: _integer_power(x, y, True),
    "bitwise_and": lambda x, y: x & y,
    "bitwise_or": lambda x, y: x | y,
    "bitwise_xor": lambda x, y: x ^ y,
    "invert": lambda x: ~x,
    "left_shift": _shift("shl"),
    "right_shift": lambda x, y: x >> y.intrinsic("umin", x.type.bits - 1),
    "from_front": _from_front,
    "below": lambda x, y: x.compare("ult", y),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), lambda x: x),
}
_UNSIGNED: Table = _SIGNED | {
    "less": lambda x, y: x.compare("ult", y),
    "less_equal": lambda x, y: x.compare("ule", y),
    "greater": lambda x, y: x.compare("ugt", y),
    "greater_equal": lambda x, y: x.compare("uge", y),
    "maximum": lambda x, y: x.intrinsic("umax", y),
    "minimum": lambda x, y: x.intrinsic("umin", y),
    "absolute": lambda x: x,
    "sign": lambda x: x.intrinsic("umin", 1),
    "floor_divide": lambda x, y: _unsigned_divmod(x, y)[0],
    "remainder": lambda x, y: _unsigned_divmod(x, y)[1],
    "fmod": lambda x, y: _unsigned_divmod(x, y)[1],
    "power": lambda x, y: _integer_power(x, y, False),
    "right_shift": _shift("lshr"),
}
_BOOL: Table = _UNSIGNED | {
    **dict.fromkeys(("add", "maximum"), _SIGNED["bitwise_or"]),
    **dict.fromkeys(("multiply", "minimum"), _SIGNED["bitwise_and"]),
}
_TABLES = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOL}


def operate(target: Target, function: str, args: Sequence[Val], dtypes: Sequence[DType], dtype: DType) -> Val:
    """`function` of `args`, which have `dtypes`, giving `dtype`. Scalars among vectors are broadcast."""
    if function == "where":
        return args[0].select(args[1], args[2])
    if function == "cast":
        return cast(args[0], dtypes[0], dtype)
    if function == "bitcast":
        return from_memory(to_memory(args[0], dtypes[0]).convert("bitcast", memory_type(dtype)), dtype)
    args = unify(*args)
    if function == "multiply_add":
        return multiply_add(target, *args)
    if dtypes[0] != dtypes[-1]:  # NumPy compares int64 with uint64 exactly
        wide = [x.convert("sext" if own.kind == "i" else "zext", Type("i128")) for x, own in zip(args, dtypes)]
        return _SIGNED[function](*wide)
    if rule := _TABLES[kind(dtypes[0])].get(function):
        return rule(*args)
    if inline := FUNCTIONS.get("pow" if function == "power" else function):
        return inline(target, *args)
    from cotan._codegen.llvm.maths.algorithms import call_algorithm

    return call_algorithm(target, function, *args)


def combine(combiner: str, total: Val, item: Val, dtype: DType) -> Val:
    return _TABLES[kind(dtype)][combiner](*unify(total, item))


def fold_lanes(combiner: str, x: Val, dtype: DType, keep: int = 1) -> Val:
    """Combine the runs of `keep` lanes of `x` pairwise, down to one run: [a, b, c, d] by 2 gives [a+c, b+d]."""
    odd = []
    while (runs := x.type.lanes // keep) > 1:
        half = runs // 2 * keep
        if runs % 2:
            odd.append(x.shuffle(range(2 * half, x.type.lanes)))
        x = combine(combiner, x.shuffle(range(half)), x.shuffle(range(half, 2 * half)), dtype)
    return fold_values(combiner, [*odd, x], dtype)


def fold_values(combiner: str, values: Sequence[Val], dtype: DType) -> Val:
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    first, second = (fold_values(combiner, part, dtype) for part in (values[:half], values[half:]))
    return combine(combiner, first, second, dtype)
