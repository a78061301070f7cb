"""A seeded sample of the sweep in `make accuracy`, and the points that random samples do not meet."""

import mpmath as mp
import numpy as np
import pytest

import cotan as ct
from cotan._ops.elementwise import FUNCTIONS
from tests.support import jets
from tests.support.accuracy import CASES, DTYPES, SPECIAL_CASES, worst_errors
from tests.support.numerics import close, eager_and_compiled, slope

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_every_curved_function_is_swept():
    differentiable = {name for name, function in FUNCTIONS.items() if any(map(callable, function.partials))}
    straight = {"absolute", "maximum", "minimum", "copysign", "where", "sign", "conj", "imag", "complex", "gammasgn"}
    by_other_names = {"masked_multiply", "multiply_add", "power", "psi", "loggamma", "direction_cosine"}
    assert differentiable - set(CASES) <= straight | by_other_names


@pytest.mark.parametrize("name", [name for name in CASES if name not in SPECIAL_CASES])
def test_sampled_errors_are_within_bounds(name):
    compiled_dtype = DTYPES[list(CASES).index(name) % 2]  # compiling takes most of the time
    for dtype in DTYPES:
        ways = (False, True) if dtype == compiled_dtype else (False,)
        for error in worst_errors(name, dtype, count=24, ways=ways):
            assert error.size <= CASES[name].bound, (dtype, error)


@eager_and_compiled
def test_arctan2_gradient_of_tiny_and_huge_arguments(run):
    y = np.array([1e-25, 1e25, np.inf], np.float32)
    close(run(slope(lambda v: np.arctan2(y, v)), y), -0.5 / y, rtol=1e-5)
    z = np.array([3e-200 + 4e-200j, 3e200 + 4e200j])
    close(run(slope(np.angle), z), 1j / z.conj(), rtol=1e-15)


@eager_and_compiled
def test_hypot_gradient_where_the_length_is_out_of_range(run):
    x, y = np.array([[1.2e308, 1.6e308], [1.5e-323, 2e-323], [-np.inf, 1], [0, 0]]).T
    close(run(slope(lambda x: np.hypot(x, y)), x), [0.6, 0.6, -1, 0], rtol=1e-15)


@eager_and_compiled
def test_fmod_gradient_where_the_quotient_rounds_up(run):
    close(run(slope(lambda y: np.fmod(np.array([1.0, -1.0]), y)), np.array([0.1, 0.1])), [-9, 9], rtol=0)


def test_gamma_functions_near_their_zeros():
    steps = np.array([-0.3, -1e-3, -1e-12, 3e-16, 1e-7, 0.3])
    with mp.workdps(60):
        for function, exact, zero in [(ct.gammaln, mp.loggamma, 1), (ct.gammaln, mp.loggamma, 2)] + [
            (ct.digamma, mp.digamma, 1.4616321449683622)
        ]:
            close(function(zero + steps), [float(exact(x)) for x in zero + steps], rtol=2e-15)


@eager_and_compiled
@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_complex_inverse_functions_far_out_and_on_their_cuts(run, name):
    signs = [(a, b) for a in (1, -1) for b in (1, -1)]
    sizes = [(2.0, 0.0), (0.0, 2.0), (3e200, 4e200), (1e-9, 1e-9), (1e-9, 1 + 1e-9), (1 + 1e-9, 1e-9)]
    z = np.array([complex(a * x, b * y) for x, y in sizes for a, b in signs])
    got = run(slope(lambda z: getattr(ct, name)(z).real), z).conj()
    with mp.workdps(60):
        off_cut = [mp.mpc(*(part or np.copysign(1e-30, part) for part in (x.real, x.imag))) for x in z]
        expected = [complex(getattr(jets, name)(*jets.Jet.variables([x])).gradient[0]) for x in off_cut]
    close(got, expected, rtol=1e-14)
