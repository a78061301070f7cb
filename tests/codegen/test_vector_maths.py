"""The inline maths against mpmath. Run as a script, this prints the table in docs/accuracy.md."""

import ctypes
import functools
import itertools
import re
from typing import NamedTuple

import llvmlite.binding as llvm
import mpmath as mp
import numpy as np
import pytest
import scipy.special

from cotan._codegen.llvm.builder import F32, F64, I64, PTR, Function, Module
from cotan._codegen.llvm.maths import FUNCTIONS
from cotan._compiler.target import Target
from tests.support.systems import IS_X86

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def runnable_targets():
    triple, has = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not IS_X86:
        return [Target(triple, "generic", "", 16, 32, has_fma=True, has_masks=False)]
    needs = {
        Target(triple, "skylake-avx512", "", 64, 32, has_fma=True, has_masks=True): [
            "avx512vl",
            "avx512dq",
            "avx512bw",
        ],
        Target(triple, "haswell", "", 32, 16, has_fma=True, has_masks=False): ["avx2", "fma", "bmi2"],
        Target(triple, "x86-64", "", 16, 16, has_fma=False, has_masks=False): [],
    }
    return [target for target, features in needs.items() if all(has.get(feature) for feature in features)]


TARGETS = runnable_targets()
DTYPES = [np.float32, np.float64]


class Case(NamedTuple):
    exact: object  # on mpmath numbers
    quick: object  # on arrays: it finds candidates for the worst error, and defines the special values
    low: float  # with `high`, where most of the samples fall
    high: float
    bound: float = 2


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def in_float64(function):
    return lambda x: function(x.astype(np.float64))


def gammaln(x):
    """SciPy's overflows on subnormals, and is -inf at -inf where C's is inf."""
    return np.select([np.abs(x) < 1e-300, np.isinf(x)], [-np.log(np.abs(x)), np.inf], scipy.special.gammaln(x))


CASES = {
    "exp": Case(mp.exp, np.exp, -3, 3),
    "exp2": Case(lambda x: 2**x, np.exp2, -3, 3),
    "expm1": Case(mp.expm1, np.expm1, -2, 2),
    "sigmoid": Case(lambda x: 1 / (1 + mp.exp(-x)), sigmoid, -4, 2),
    "sinh": Case(mp.sinh, np.sinh, -2, 2),
    "cosh": Case(mp.cosh, np.cosh, -2, 2),
    "tanh": Case(mp.tanh, np.tanh, -1.5, 1.5),
    "log": Case(mp.log, np.log, 0.3, 3),
    "log2": Case(lambda x: mp.log(x, 2), np.log2, 0.3, 3),
    "log10": Case(mp.log10, np.log10, 0.3, 3),
    "log1p": Case(mp.log1p, np.log1p, -0.7, 2),
    "asinh": Case(mp.asinh, np.arcsinh, -2, 2),
    "acosh": Case(mp.acosh, np.arccosh, 1, 2),
    "atanh": Case(mp.atanh, np.arctanh, -1, 1),
    "pow": Case(mp.power, np.power, 0, 10, bound=4),
    "hypot": Case(mp.hypot, np.hypot, -3, 3),
    "cbrt": Case(lambda x: mp.sign(x) * mp.cbrt(abs(x)), np.cbrt, -9, 9),
    "sin": Case(mp.sin, np.sin, -10, 10),
    "cos": Case(mp.cos, np.cos, -10, 10),
    "tan": Case(mp.tan, np.tan, -10, 10),
    "asin": Case(mp.asin, np.arcsin, -1, 1),
    "acos": Case(mp.acos, np.arccos, -1, 1),
    "atan": Case(mp.atan, np.arctan, -3, 3),
    "atan2": Case(mp.atan2, np.arctan2, -3, 3),
    "erf": Case(mp.erf, in_float64(scipy.special.erf), -2, 2),
    "erfc": Case(mp.erfc, in_float64(scipy.special.erfc), -1, 6, bound=4),
    "gammaln": Case(lambda x: mp.loggamma(x).real, in_float64(gammaln), 0, 10, bound=6),
    "digamma": Case(mp.digamma, in_float64(scipy.special.digamma), 0, 10, bound=6),
}
BINARY = {"pow", "hypot", "atan2"}


def loop_module(name, dtype, target, lanes):
    module = Module(target.function_attributes)
    fn, type = Function(module), (F32 if dtype == np.float32 else F64).times(lanes)
    count, out, *inputs = (fn.parameter(kind) for kind in [I64, PTR, PTR] + [PTR] * (name in BINARY))
    with fn.loop(0, count, lanes) as index:
        operands = [pointer.offset(index, type.times(1)).load(type) for pointer in inputs]
        out.offset(index, type.times(1)).store(FUNCTIONS[name](target, *operands))
    module.define("apply", fn)
    return module


def machine_for(target):
    return llvm.Target.from_triple(target.triple).create_target_machine(cpu=target.cpu, opt=1, jit=True)


@functools.cache
def compiled(name, dtype, target, lanes=None):
    lanes = lanes or target.vector_bytes // np.dtype(dtype).itemsize
    parsed = llvm.parse_assembly(str(loop_module(name, dtype, target, lanes)))
    parsed.verify()
    engine = llvm.create_mcjit_compiler(parsed, machine_for(target))
    engine.finalize_object()

    def apply(*operands):
        count = len(operands[0])
        padded = [np.resize(np.asarray(x, dtype), -(-count // lanes) * lanes) for x in operands]
        out = np.empty_like(padded[0])
        entry = ctypes.CFUNCTYPE(None)(engine.get_function_address("apply"))
        entry(ctypes.c_int64(len(out)), *(ctypes.c_void_p(x.ctypes.data) for x in [out, *padded]))
        return out[:count]

    return apply


def spread(rng, name, dtype, count):
    """One operand: the busy range, every magnitude, the edges of overflow, and the neighbourhood of whole numbers."""
    info, signs = np.finfo(dtype), rng.choice([-1, 1], count)
    top = np.log(info.max) * 1.2
    near = rng.integers(-3, 4, count) + signs * 2 ** rng.uniform(-info.nmant, 0, count)
    if name in ("sin", "cos", "tan"):
        near = np.round(2 ** rng.uniform(0, info.nmant - 5, count)).astype(np.longdouble) * np.arccos(np.longdouble(0))
    parts = [
        rng.uniform(CASES[name].low, CASES[name].high, 3 * count),
        signs * 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count),
        signs * 2 ** rng.uniform(-30, 45, count),
        rng.uniform(-30, 30, count),
        rng.uniform(-top, top, count) * (1.4 if name == "exp2" else 1),
        near,
    ]
    return np.concatenate(parts).astype(dtype)


def samples(name, dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    operands = [spread(rng, name, dtype, count // 8) for _ in range(1 + (name in BINARY))]
    if name == "pow":  # half of the exponents aim at the whole range of results, which magnifies the error of the log
        x, y = operands
        x[::4] = rng.uniform(0.7, 1.5, len(x[::4]))
        y[::2] = rng.uniform(-1.2, 1, len(y[::2])) * np.log(np.finfo(dtype).max) / np.log(np.abs(x[::2]))
        y[1::8] = np.round(y[1::8])
    return operands


def error_unit(name, dtype, operand, true):
    """The last place of the true value. Digamma has zeros between the negative integers, and cancels near them."""
    size = np.abs(true)
    if name == "digamma":
        size = np.where(operand < 0, np.maximum(size, 1 + np.log1p(np.abs(operand))), size)
    info = np.finfo(dtype)
    exponent = np.where(size == 0, info.minexp, np.maximum(np.frexp(size)[1] - 1, info.minexp))
    return np.ldexp(np.ones_like(size), exponent - info.nmant)


@np.errstate(all="ignore")
def worst_errors(name, dtype, count, confirmed, seed=0):
    """For each target, the largest error in last places and its operands.

    Every sample is compared with the quick reference, in long double where NumPy has it. The worst-looking samples
    and as many random ones are then measured against mpmath.
    """
    case, operands = CASES[name], samples(name, dtype, count, seed)
    quick = case.quick(*(x.astype(np.longdouble if dtype == np.float64 else np.float64) for x in operands))
    finite, unit = np.isfinite(quick.astype(dtype)), error_unit(name, dtype, operands[0], quick)
    moderate = finite & ((np.abs(operands[0]) < 1e6) | (quick != np.round(quick)))  # mpmath is slow where saturated
    random = np.random.default_rng(seed).choice(np.flatnonzero(moderate), confirmed)

    @functools.cache
    def exact(index):
        with mp.workprec(100):
            return case.exact(*(mp.mpf(float(x[index])) for x in operands))

    worst = {}
    for target in TARGETS:
        got = compiled(name, dtype, target)(*operands)
        np.testing.assert_array_equal(got[~finite], quick[~finite].astype(dtype), err_msg=target.cpu)
        assert np.isfinite(got[finite]).all(), (target.cpu, [x[finite & ~np.isfinite(got)] for x in operands])
        suspects = np.argsort(np.where(finite, np.abs(got - quick) / unit, -1))[-confirmed:]
        errors = []
        for index in [*random, *suspects]:
            place = error_unit(name, dtype, operands[0][index], np.float64(exact(index)))
            errors.append((float(abs(float(got[index]) - exact(index)) / float(place)), [x[index] for x in operands]))
        worst[target.cpu] = max(errors)
    return worst


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.5, 1 / info.eps + 1, 1e30, info.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def special_operands(name, dtype):
    return list(np.array(list(itertools.product(special_values(dtype), repeat=1 + (name in BINARY))), dtype).T)


def bits(x):
    return np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}")


def test_every_function_has_a_case():
    assert set(CASES) == set(FUNCTIONS)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_error_is_within_bound(name, dtype):
    for cpu, (error, operands) in worst_errors(name, dtype, count=40_000, confirmed=60).items():
        assert error <= CASES[name].bound, (cpu, operands)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
@np.errstate(all="ignore")
def test_special_values(name, dtype):
    operands = special_operands(name, dtype)
    expected = CASES[name].quick(*(x.astype(np.float64) for x in operands)).astype(dtype)
    pinned = ~np.isfinite(expected) | (expected == 0) | (np.abs(expected) == 1) & np.isin(operands[0], [0, 1, np.inf])
    with mp.workprec(100):
        for index in np.flatnonzero(~pinned & np.all([(x != 0) & (np.abs(x) < 10) for x in operands], axis=0)):
            expected[index] = float(CASES[name].exact(*(mp.mpf(float(x[index])) for x in operands)))
    allowed = CASES[name].bound * error_unit(name, dtype, operands[0], expected)
    for target in TARGETS:
        got = compiled(name, dtype, target)(*operands)
        wrong = np.where(pinned, bits(got) != bits(expected), ~(np.abs(got - expected) <= allowed))
        assert not wrong.any(), (target.cpu, [x[wrong] for x in operands], got[wrong], expected[wrong])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
@np.errstate(all="ignore")
def test_a_lane_depends_on_nothing_but_its_operands(name, dtype):
    operands = [np.concatenate(parts) for parts in zip(samples(name, dtype, 2000), special_operands(name, dtype))]
    order = np.random.default_rng(0).permutation(len(operands[0]))
    # These three reach every step whose code depends on the number of lanes.
    widths = {"pow": [1, 2, 3, 10, 40, 64], "log1p": [1, 3, 10], "sin": [1, 3, 10]}.get(name)
    for target in TARGETS if widths else TARGETS[:1]:
        expected = compiled(name, dtype, target)(*operands)[order]
        for lanes in widths or [1]:
            got = compiled(name, dtype, target, lanes)(*(x[order] for x in operands))
            np.testing.assert_array_equal(bits(got), bits(expected), err_msg=f"{lanes} lanes on {target.cpu}")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_whole_results_are_exact(target, dtype):
    def run(name, *operands):
        return compiled(name, dtype, target)(*operands).tolist()

    limit, exponents = 2 ** np.finfo(dtype).nmant, list(range(-140, 128))
    powers = [(x, y) for x in range(-20, 2000) for y in range(53) if abs(x) ** y < limit]
    assert run("pow", *zip(*powers)) == [x**y for x, y in powers]
    assert run("pow", [x * x for x in range(2000)], [0.5] * 2000) == list(range(2000))
    assert run("exp2", exponents) == run("pow", [2] * len(exponents), exponents) == [2.0**n for n in exponents]
    assert run("log2", [2.0**n for n in exponents]) == exponents
    decades = list(range(11 if dtype == np.float32 else 23))
    assert run("log10", [10.0**n for n in decades]) == decades
    assert run("cbrt", [x**3 for x in range(-200, 200)]) == list(range(-200, 200))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_sine_and_cosine_share_their_work(target):
    def multiplications(*names):
        fn = Function(Module())
        x = fn.parameter(F32.times(8))
        for name in names:
            FUNCTIONS[name](target, x)
        return len(re.findall(r"fmul|llvm\.fma", fn.text("")))

    assert multiplications("sin", "cos") == multiplications("sin") > 0


def test_code_without_fma_calls_no_fma():
    target = Target(llvm.get_process_triple(), "generic", "", 16, 16, has_fma=False, has_masks=False)
    for name in FUNCTIONS:
        assert "fma" not in str(loop_module(name, np.float64, target, 2)), name


if __name__ == "__main__":
    print("| function |", " | ".join(f"{d.__name__} {target.cpu}" for d in DTYPES for target in TARGETS), "|")
    for name in CASES:
        found = [worst for dtype in DTYPES for worst in worst_errors(name, dtype, 1_000_000, 1000).values()]
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error, _ in found), "|", flush=True)
