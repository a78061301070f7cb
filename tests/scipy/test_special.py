"""`ct.scipy.special`: a sample of the accuracy sweep, edges, extreme shapes, and every way to run the functions."""

import itertools
import math
import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import cotan as ct
from cotan._array.special.namespace import UFUNCS
from cotan._ops.special import special as apply_algorithm
from cotan._special.table import ALGORITHMS
from tests.support import c_harness
from tests.support.accuracy import SPECIAL_CASES, Truth, worst_errors
from tests.support.cuda_helpers import OnGpu, gpu  # noqa: F401
from tests.support.numerics import close, differences, eager_and_compiled, noise, slope
from tests.support.saved_models import feeds_of, model_of, onnx_runner
from tests.support.sweeps import in_sweep, only_in_sweep, sample_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:non-integer arg n:DeprecationWarning")
special = ct.scipy.special


@pytest.mark.parametrize("name", sample_of(SPECIAL_CASES, "gammaincc", "stdtr", "j1", "i0e", "exp1", "ellipk"))
def test_sampled_errors_are_within_bounds(name):
    ways = (False, True) if name in ("gammaincc", "j1", "kve") else (False,)
    case = SPECIAL_CASES[name]
    for error in worst_errors(name, np.float64, count=5 * case.cost, ways=ways):
        assert error.size <= case.bound, error


@pytest.mark.parametrize("name", sorted(UFUNCS.keys() - {"_lambertw"}))
def test_scipys_ufuncs_take_tensors(name):
    ufunc = getattr(sp._ufuncs, name)
    points = [-30.5, -2.5, -1, -0.3, 0, 0.3, 0.5, 1, 2, 2.5, 30.5]
    if name in ("beta", "betaln", "fdtri", "bdtrc", "nbdtr", "nbdtrc") or name.endswith(
        ("incinv", "inccinv", "tri", "it")
    ):
        points = [-2.5, 0.3, 0.5, 2.5, 30.5] if "bdtr" not in name else [1, 2, 30]  # SciPy's differ among themselves
    grids = np.meshgrid(*[points] * (ufunc.nin - ("bdtr" in name)), *[[0, 0.3, 1, 2]] * ("bdtr" in name))
    want, got = ufunc(*grids), np.asarray(ufunc(*map(ct.asarray, grids)))
    if name in ("ive", "yv", "jv"):  # at 0, SciPy has NaN or any infinity for some negative orders
        want = np.where((grids[1] == 0) & (grids[0] < 0) & ~np.isfinite(want), got, want)
    if name == "betaincc":  # on Windows, SciPy's loses digits in the tail
        want = np.where((want > 0) & (want < 1), sp.betainc(grids[1], grids[0], 1 - grids[2]), want)
    np.testing.assert_allclose(got, want, 1e-12, 1e-14 if name == "betaln" else 1e-290)
    assert ufunc(*[ct.asarray(np.float32([0.5]))] * ufunc.nin).dtype == np.float32
    assert np.isnan(ufunc(*[ct.asarray(np.nan)] * ufunc.nin))


def test_quantiles_in_the_tails():
    tails = np.concatenate([np.logspace(-300, -1, 60), 1 - np.logspace(-16, -1, 30)])
    for ufunc in (sp.ndtri, sp.erfinv, sp.erfcinv, sp.logit):
        close(ufunc(ct.asarray(tails)), ufunc(tails), 1e-14)
    logarithms = -np.logspace(-300, 308, 80)
    close(special.log_ndtr(special.ndtri_exp(logarithms)), logarithms, 1e-12)


def test_limits():
    inf = np.inf
    close(special.gammainc([0, 2, inf, 2, 0, inf], [1, 0, 1, inf, 0, inf]), [1, 0, 0, 1, np.nan, np.nan])
    close(special.betainc([0, 2, inf, 2, inf, 0], [2, 0, 2, inf, 2, 0], [0.5] * 4 + [1, 0.5]), [1, 0, 0, 1, 1, np.nan])
    close(special.gammaincinv(2, [0, 1]), [0, inf])
    close(special.betainccinv(2, 3, [0, 1]), [1, 0])
    close(special.stdtrit(3, [0, 0.5, 1]), [-inf, 0, inf])
    close(special.stdtr(inf, [-inf, -20, 1, inf]), sp.ndtr([-inf, -20, 1, inf]), 1e-13)
    close([f(inf) for f in (special.j0, special.y1, special.i0e, special.k0, special.exp1)], [0] * 5)
    close([special.i1(-inf), special.expi(inf), special.zeta(inf), special.yv(3, 1e-320)], [-inf, inf, 1, -inf])
    close(special.owens_t([0, 1, inf], inf), [0.25, sp.ndtr(-1) / 2, 0])


def test_derivatives_at_zero_and_at_whole_shapes():
    zeros = np.zeros(3)
    close(slope(lambda x: special.gammainc([0.5, 1, 2], x))(zeros), [np.inf, 1, 0])
    close(slope(slope(lambda x: special.gammainc([1, 2, 3], x)))(zeros), [-1, 1, 0])
    close(slope(lambda x: special.betainc([1, 2, 3], [4, 1, 2], x))(np.array([0.0, 1, 1])), [4, 2, 0])
    close(
        slope(lambda a: special.gammainc(a, 0) + special.gammaincinv(a, 0) + special.betainc(a, 2, 1))(zeros + 1), zeros
    )
    close(slope(lambda x: special.jv([0, 1, -1], x) + special.iv([0, 1, -1], x))(zeros), [0, 1, 0])
    close(slope(slope(lambda x: special.jv([0, 1, 2], x)))(zeros + 1e-200), [-0.5, 0, 0.25], atol=1e-199)
    close(
        slope(lambda x: special.lambertw(x).real + special.ellipk(x) + special.stdtr(1, x))(zeros),
        [1 + np.pi / 8 + 1 / np.pi] * 3,
    )
    whole, x = np.array([1.0, 2, 10]), np.array([[0.3], [0.9]])
    for f in (sp.gammainc, sp.jv, sp.yv, sp.iv, lambda a, x: sp.gammaincc(a, 9 * x), lambda a, x: sp.betainc(a, a, x)):
        expected = (f(whole + 1e-5, x) - f(whole - 1e-5, x)).sum(axis=0) / 2e-5
        close(slope(lambda a: f(a, x))(whole), expected, 1e-6, 1e-9)  # noqa: B023
    assert np.isnan(ct.grad(special.jv)(2.0, -1.0))  # the function is not real at the neighbouring orders


def test_higher_derivatives():
    def differentiated(f, times):
        return differentiated(ct.grad(f), times - 1) if times else f

    with mp.workdps(30):
        close(
            differentiated(lambda a: special.gammainc(a, 3.0), 4)(2.5),
            float(mp.diff(lambda a: mp.gammainc(a, 0, 3, regularized=True), 2.5, 4)),
            1e-11,
        )
        close(
            differentiated(lambda v: special.kv(v, v), 3)(1.5),
            float(mp.diff(lambda v: mp.besselk(v, v), 1.5, 3)),
            1e-12,
        )
    with pytest.raises(ct.UnsupportedError, match="at most 8 derivatives"):
        differentiated(special.k0, 9)(1.0)


@only_in_sweep
def test_huge_shapes():
    """By quadrature of the density and of its derivative in the shape."""
    a, x = 1e18, 1e18 + 3e9
    with mp.workdps(45):
        steps = [mp.mpf(x) + k * 10**9 for k in (0, 3, 10)]
        log_norm, centre = mp.loggamma(a), mp.digamma(a)
        density = lambda t: mp.exp((mp.mpf(a) - 1) * mp.log(t) - t - log_norm)  # noqa: E731
        tail, rise = (mp.quad(f, steps, maxdegree=4) for f in (density, lambda t: density(t) * (mp.log(t) - centre)))
    close(ct.value_and_grad(special.gammaincc)(a, x), (float(tail), float(rise)), 1e-13)
    close(special.betainc(1e200, 1e200, [0.4, 0.5, 0.6]), [0, 0.5, 1], 1e-13)
    close(special.betainc(2.5, 1e250, 3e-250), sp.gammainc(2.5, 3), 1e-14)
    close(special.betaincc(1e6, 1e30, 1.002e-24), sp.gammaincc(1e6, 1.002e6), 1e-11)
    close(special.gammaincinv([1e15, 1e200], 0.5), [1e15, 1e200], 1e-13)
    close(ct.grad(special.stdtr)(1e12, 2.0), 2.5e-24 * math.exp(-2) / math.sqrt(math.tau), 1e-10)
    v = 1e9 + np.array([-3e4, -200.5, 0, 1500.25, 2e4])
    wronskian = special.jv(v + 1, 1e9) * special.yv(v, 1e9) - special.jv(v, 1e9) * special.yv(v + 1, 1e9)
    close(wronskian, np.full(5, 2e-9 / np.pi), 1e-7)
    close(special.jv(1e9, 1e9), 2 ** (1 / 3) / 3 ** (2 / 3) / math.gamma(2 / 3) / 1e3, 1e-9)


def test_tiny_shapes():
    x = np.array([1e-5, 0.7, 30])
    close(special.gammaincc(1e-250, x), 1e-250 * sp.exp1(x), 1e-14)
    close(slope(lambda a: special.gammainc(a, x))(np.zeros(3)), -sp.exp1(x), 1e-14)
    close(special.betaincc(1e-250, 1, [1e-5, 0.9]), -1e-250 * np.log([1e-5, 0.9]), 1e-14)
    close(special.betainc(3e-250, 1e-250, 0.3), 0.25, 1e-14)
    close(special.gammainccinv(1e-250, 1e-250 * sp.exp1(x)), x, 1e-11)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("gamma.logsf", [0.7, 1e-20]),
        ("gamma.logsf", [1e-30, 1e-3]),
        ("beta.logcdf", [0.9, 2.5, 1e-20]),
        ("beta.logcdf", [0.9, 1e-9, 1e-20]),
        ("beta.logcdf", [0.9, 1e-20, 1e-9]),
    ],
)
def test_mixed_derivatives_of_log_tails_at_tiny_shapes(name, point):
    case = SPECIAL_CASES[name]
    truth = Truth(case, point, np.float64)
    for i, k in itertools.combinations(range(len(point)), 2):
        close(ct.grad(ct.grad(case.function, i), k)(*point), float(truth.parts[i, k]), 1e-13)


def test_inverses_at_any_scale():
    rng = np.random.default_rng(0)
    a, b = 10 ** (rng.uniform(-1, 1, (2, 300)) ** 3 * 19)
    p = np.concatenate([10 ** rng.uniform(-300, 0, 100), rng.uniform(size=100), 1 - 10 ** rng.uniform(-15, 0, 100)])
    for inverse, tail, shapes in [
        ("log_gammaincinv", "log_gammainc_exp", [a]),
        ("log_gammainccinv", "log_gammaincc_exp", [a]),
        ("logit_betaincinv", "log_betainc_expit", [a, b]),
    ]:
        shapes = list(map(ct.asarray, shapes))
        root = np.asarray(apply_algorithm(inverse, *shapes, p))
        around = np.sort(np.asarray(apply_algorithm(tail, *shapes, root + [[-1e-13], [1e-13]] * (1 + abs(root)))), 0)
        assert (around[0] <= np.log(p) * (1 - 1e-11)).all() and (np.log(p) * (1 + 1e-11) <= around[1]).all()


@eager_and_compiled
def test_lambertw_on_every_branch(run):
    sizes = np.array([1e-200, 0.01, 0.3, 0.37, 0.5, 1, 2.5, 5, 1e200])[:, None]
    z = np.concatenate([sizes * np.exp(1j * np.linspace(-3.1, 3.1, 10)), sizes * [1, -1], -sizes + 1e-12j], axis=1)
    k = np.arange(-2, 3)[:, None, None]
    close(run(special.lambertw, z, k), sp.lambertw(z, k, 1e-14), 1e-13)


def test_lambertw_at_its_edges_and_its_derivatives():
    close(special.lambertw([0, np.inf, -1 / np.e]), [0, np.inf, -1], 1e-7)
    assert special.lambertw(np.float32(1)).dtype == np.complex64
    ct.check_grads(lambda z: sp.lambertw(z, 1) + sp.lambertw(z), (np.array([0.3 + 0.2j, -4 - 1j]),), order=2)


@only_in_sweep
def test_every_algorithm_gives_the_same_compiled():
    """One call has lanes in different branches, and more of them than a register holds."""
    names = [name for name in ALGORITHMS if not name.startswith(("log_gammaincc", "log_betaincc", "lambertw"))]
    x = np.array([0, 0.02, 0.3, 0.9, 1, 1.7, 4, 11, 45, 130, 150, np.inf, np.nan])
    operands = {1: [x], 2: [x, np.roll(x, 1)], 3: [x, np.roll(x, 1), np.roll(x, 3) % 1]}

    def everything(operands):
        return [apply_algorithm(name, *operands[ALGORITHMS[name].arity]) for name in names]

    for name, got, want in zip(names, ct.jit(everything)(operands), everything(ct.tree.map(ct.asarray, operands))):
        np.testing.assert_allclose(got, want, 1e-12, err_msg=name)


def test_an_element_does_not_depend_on_its_neighbours():
    a, x = np.meshgrid([0.1, 1, 7, 300], [0.2, 3, 290, 1e4])
    compiled = ct.jit(special.gammainc, shapes={"a": "n", "x": "n"})
    alone = ct.jit(special.gammainc)
    together = np.asarray(compiled(a.ravel(), x.ravel()))
    close([alone(*pair) for pair in zip(a.flat, x.flat)], together, 0)
    close(special.gammainc(np.tile(a.ravel(), 2000), np.tile(x.ravel(), 2000))[-16:], together, 0)


def test_float32_under_vmap_and_in_a_loop():
    a, x = np.float32([0.5, 3, 40]), np.float32([0.1, 2, 30, 45])

    def total(a):
        return ct.scan(lambda level, item: (special.gammainc(a, item + level), None), np.float32(0), x)[0]

    def plain(a):
        level = 0
        for item in x:
            level = sp.gammainc(a, float(item) + level)
        return level.sum()

    got = ct.jit(ct.vmap(ct.grad(total)))(a)
    assert got.dtype == np.float32
    close(got, differences(plain, a.astype(float), 1e-4), 1e-4, 1e-10)


def test_inside_njit():
    def total(a, x):
        level = sp.logsumexp(x, b=x) + sp.zeta(a) + sp.polygamma(2, a) + math.gamma(a)
        for item in x:
            level += sp.gammainc(a, item) + sp.i0e(item) + sp.lambertw(item).real
        return level

    x = np.array([0.5, 3.0])
    close(ct.njit(total)(2.5, x), total(2.5, x), 1e-13)
    close(ct.grad(ct.njit(total))(2.5, x), differences(lambda a: total(float(a), x), np.array(2.5)))


def test_scipys_array_api_mode():
    program = """
import scipy.special as sp, cotan as ct, numpy as np
f = lambda x: sp.expit(x) + sp.gammainc(x, 2.0) + sp.polygamma(1, x) + sp.zeta(x, 2.0) + sp.multigammaln(x, 2)
np.testing.assert_allclose(ct.grad(f)(2.5), (f(2.5 + 1e-5) - f(2.5 - 1e-5)) / 2e-5, 1e-8)
assert ct.special is ct.scipy.special
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"SCIPY_ARRAY_API": "1"})


A, X = np.array([0.3, 2.5, 140.0]), np.array([0.5, 0.4, 150.0])


def with_gradient(a, x):
    def total(a):
        return special.gammainc(a, x) + special.log_ndtr(-a) + special.k0e(a)

    return [total(a), slope(total)(a)]


@pytest.mark.parametrize("form", ["cotan", *in_sweep("onnx", "c", "gpu")])
def test_saved_and_exported(form, tmp_path):
    model = model_of(with_gradient, (3,), (3,))
    if form == "gpu":
        got = OnGpu(with_gradient)(A, X)
    elif form == "c":
        if not c_harness.HAS_CC:
            pytest.skip("needs a C compiler")
        got = c_harness.export(model, tmp_path)([A, X], [], [A] * 4)[:2]
    else:
        model.save(path := tmp_path / f"model.{form}")
        found = (ct.load if form == "cotan" else onnx_runner)(path)(feeds_of(A, X))
        got = [found["y0"], found["y1"]]
    close(np.array(got), np.array(with_gradient(ct.asarray(A), ct.asarray(X))), 1e-12)


@pytest.mark.parametrize(("axis", "keepdims"), list(itertools.product([None, 0, (0, 1)], [False, True])))
def test_logsumexp_and_softmax(axis, keepdims):
    a, b = 800 + noise(3, 4), noise(3, 4, seed=1)
    a[0, 3], b[0, 3] = 1e4, 0
    for options in [{}, {"b": abs(b)}, {"b": -abs(b)}, {"b": b, "return_sign": True}]:
        close(
            special.logsumexp(a, axis, keepdims=keepdims, **options),
            sp.logsumexp(a, axis, keepdims=keepdims, **options),
        )
    close(special.softmax(a, axis), sp.softmax(a, axis))
    close(special.log_softmax(a, axis), sp.log_softmax(a, axis), atol=1e-15)


def test_logsumexp_has_the_slope_of_a_weight_of_zero():
    a = np.array([0.0, 1.0, -np.inf])
    close(ct.grad(lambda b: special.logsumexp(a, b=b))(np.array([2.0, 0, 1])), [0.5, np.e / 2, 0])
    close(ct.grad(lambda a: special.logsumexp(a, b=np.zeros(3)))(a), np.zeros(3))


def test_functions_that_are_not_ufuncs():
    x, n = np.array([-2.3, 0.3, 4, 150]), np.array([[0], [1], [5], [40]])
    close(special.polygamma(n, x), sp.polygamma(n, x), 1e-12)
    close(special.zeta(x), sp.zeta(x), 1e-13)
    close(special.multigammaln(x, 3), [np.nan, np.nan, *sp.multigammaln(x[2:], 3)], 1e-14)
    close(special.softplus(x), sp.softplus(x), 1e-14)
    close(special.factorial(np.arange(-1, 17)), sp.factorial(np.arange(-1, 17)), 0)
    k = np.arange(-1, 8)
    close(special.comb(n, k), sp.comb(n, k), 0)
    close(special.comb(n + 1, k, repetition=True), np.vectorize(sp.comb)(n + 1, k, exact=True, repetition=True), 0)
    close(special.perm(n, k), sp.perm(n, k), 0)
    assert (special.comb(90, 40, exact=True), special.factorial(30, True)) == (math.comb(90, 40), math.factorial(30))
    close(ct.grad(special.factorial)(3.0), 6 * sp.psi(4))


def test_complex_arguments_are_refused():
    for f in (special.j0, sp.gamma):
        with pytest.raises(TypeError, match=r"(?s)is not defined for complex128.*real"):
            f(ct.asarray(1j))
