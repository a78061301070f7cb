"""The mode COTAN, against PyTensor's own Python."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct

pytensor = pytest.importorskip("pytensor")

import pytensor.sparse as ps  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pytensor.compile.mode import Mode  # noqa: E402
from pytensor.graph.op import Op  # noqa: E402
from pytensor.ifelse import ifelse  # noqa: E402
from pytensor.link.c.type import Generic  # noqa: E402
from pytensor.raise_op import CheckAndRaise  # noqa: E402
from pytensor.scan import until  # noqa: E402
from pytensor.tensor import fft, signal  # noqa: E402
from pytensor.tensor.type_other import make_slice  # noqa: E402
from pytensor.typed_list import TypedListType  # noqa: E402

import cotan.pytensor  # noqa: E402

PYTHON = Mode("vm", None)
rng = np.random.default_rng(0)
VECTOR, MATRIX = np.array([0.3, 1.7, 0.9, 2.5, 0.6]), rng.normal(size=(4, 4))
DEFINITE = MATRIX @ MATRIX.T + np.eye(4)


def dense(x):
    return x.toarray() if scipy.sparse.issparse(x) else x


def like(value):
    if scipy.sparse.issparse(value):
        return ps.matrix(value.format)
    return pt.tensor(dtype=np.asarray(value).dtype.name, shape=[None] * np.ndim(value))


def compare(build, *calls, gradient=False, mode="COTAN"):
    """Each of `calls` is a tuple of arguments."""
    inputs = list(map(like, calls[0]))
    outputs = list(build(*inputs))
    if gradient:
        total = sum(pt.sin(y).sum() for y in outputs)
        outputs += pt.grad(total, [x for x in inputs if x.dtype == "float64"], disconnected_inputs="ignore")
    with pytensor.config.change_flags(mode=PYTHON):
        reference = pytensor.function(inputs, outputs, on_unused_input="ignore")
        expected = [reference(*arguments) for arguments in calls]
    function = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    for arguments, wanted in zip(calls, expected):
        for at, (found, y) in enumerate(zip(function(*arguments), wanted, strict=True)):
            assert_allclose(dense(found), dense(y), rtol=1e-9, atol=1e-13, strict=True, err_msg=f"output {at}")
    return function


def scan(*args, **kwargs):
    return pytensor.scan(*args, **kwargs, return_updates=False, mode=PYTHON)


def test_scalar_functions_at_their_edges():
    names = ["sigmoid", "softplus", "log1mexp", "sign", "floor", "round_half_away_from_zero", "erfcx", "gammaln"]
    x = np.array([-np.inf, -800, -40, -2.5, -0.7, -0.5, -1e-20, 0, 0.49, 0.5, 3, 40, 800, np.inf, np.nan])
    compare(lambda x: [getattr(pt, name)(x if name != "gammaln" else abs(x)) for name in names], (x,))
    tails = pytensor.function([y := pt.vector()], [pt.log1mexp(y), pt.sigmoid(y), pt.softplus(y)], mode="COTAN")
    assert_allclose(tails([-50.0]), np.exp(-50) * np.array([[-1], [1], [1]]), rtol=1e-14)


def test_integers_and_narrow_types():
    a, b = np.array([-7, 0, 100], np.int8), np.array([2, -3, 100], np.int8)
    compare(lambda a, b: [a // b, a % b, a * b, a & b, ~a, (a > b).sum(), a.prod(), a**2, pt.clip(a, b, 1)], (a, b))


def test_signed_and_unsigned_integers_compare_exactly():
    a, b = np.array([2**63 + 1, 2**53 + 1], np.uint64), np.array([-1, 2**53])
    compare(lambda a, b: [a > b, pt.eq(a, b)], (a, b))


def test_special_functions_whose_gradients_are_loops():
    compare(lambda a, x: [pt.gammainc(a, x), pt.betainc(a, 2.0, x / 3)], (VECTOR[::-1].copy(), VECTOR), gradient=True)
    compare(lambda x: [pt.hyp2f1(0.5, 1.0, 2.0, x / 3), pt.polygamma(2, x), pt.kve(1.5, x)], (VECTOR,))


def test_shapes_that_depend_on_data():
    def build(x):
        kept = x[x > 0.8]
        return [kept, pt.arange(kept.shape[0]) * kept.mean(), pt.outer(kept, kept).ravel(), pt.sort(kept)[1:]]

    compare(build, (VECTOR,), (VECTOR / 2.5,))
    compare(lambda x: [x[x > 0.8] ** 2, pt.inc_subtensor(x[x < 0.8], x[x < 0.8])], (VECTOR,), gradient=True)
    compare(lambda i: [*pt.unique(i, return_counts=True), pt.repeat(i, i), *pt.nonzero(i)], ([2, 0, 2],), ([1, 0, 0],))


def test_lengths_and_sizes_that_vary_are_compiled_a_few_times():
    def build(x, n):
        return [pt.tile(x, n).reshape((n, -1)).cumsum(1), x[:n], x[::n], x[n], pt.eye(n), pt.concatenate([x, x[1:]])]

    function = compare(build, *[(np.arange(5.0 + n), n) for n in (2, 3, 4, 2, 5, 6, 7, 1)], gradient=True)
    assert len(function.vm._calls) <= 3


def test_indexing():
    def build(x, i):
        updates = pt.inc_subtensor(x[i], 1 + x[0]), pt.set_subtensor(x[1:, ::-2], x[0, 0]), pt.inc_subtensor(x[i, i], 2)
        return [x[i], x[i, None, 1:], x[:, i], x[i, i], x[-1, ::-1], x[i[0] :, i[1]], *updates]

    compare(build, (MATRIX, np.array([1, -1, 1])), gradient=True)
    function = compare(lambda x, i: [x[i]], (VECTOR, [0]))
    with pytest.raises(IndexError, match="5 is out of range"):
        function(VECTOR, [5])


def test_choosing_permuting_and_numbering():
    def build(x, i):
        chosen = [pt.choose(i + 3, x, mode="wrap"), pt.permute_row_elements(x, i), pt.inverse_permutation(i)]
        return [*chosen, *pt.unravel_index(i, (2, 2), order="F"), pt.ravel_multi_index((i, i), (3, 2), mode="wrap")]

    compare(build, (MATRIX, np.array([2, 0, 1, 3])))


def test_moving_and_making_arrays():
    def build(x):
        return [
            *pt.split(x, [1, 3], n_splits=2, axis=1),
            *(pt.pad(x, 2, mode=mode) for mode in ("edge", "reflect")),
            pt.fill_diagonal_offset(x, 9.0, 1),
            pt.einsum("ij,jk->ki", x, x),
            pt.argmax(x),
            pt.argsort(x, 0),
            pt.special.log_softmax(x, axis=0),
            pt.searchsorted(pt.sort(x[0]), x[1]),
            signal.convolve1d(x, x[0, :2], mode="full"),
            signal.convolve2d(x, x[:2, :3], mode="valid"),
            fft.irfft(fft.rfft(x) ** 2),
        ]

    compare(build, (MATRIX,))


def test_linear_algebra_of_stacks():
    def build(a, b):
        factor = pt.linalg.cholesky(a)
        return [
            pt.linalg.solve_triangular(factor, b, lower=True, b_ndim=1),
            pt.linalg.solve(a + pt.tril(a[0]), b, b_ndim=1),
            pt.linalg.inv(a) @ a[0],
            pt.linalg.slogdet(a)[1],
            pt.linalg.eigh(a[1])[0],
        ]

    compare(build, (np.stack([DEFINITE, DEFINITE @ DEFINITE]), VECTOR[:4]), gradient=True)


def test_factorisations_and_tensor_equations():
    def build(a, tall):
        linalg, cube = pt.linalg, a.reshape((2, 4, 2))
        equations = [linalg.tensorinv(a.reshape((2, 2, 4))), linalg.tensorsolve(cube, a[0], axes=(2, 0))]
        factors = [*linalg.lu(a), *linalg.qr(tall, mode="economic"), linalg.svd(tall, compute_uv=False)]
        return [*equations, *factors, linalg.lu_solve(linalg.lu_factor(a), a[0]), linalg.pinv(tall), linalg.expm(a)]

    compare(build, (MATRIX, rng.normal(size=(6, 3))))


@pytest.mark.parametrize("lower", [True, False])
def test_only_the_named_triangle_is_read(lower):
    def build(a, b):
        solves = [pt.linalg.solve(a, b, assume_a=kind, lower=lower) for kind in ("sym", "pos", "tridiagonal")]
        return [*solves, pt.linalg.cholesky(a, lower=lower), pt.linalg.cho_solve((a, lower), b), pt.linalg.eigh(a)[0]]

    # PyTensor's rewrites take the matrix to be symmetric.
    compare(build, (DEFINITE + 0.1 * np.tri(4), VECTOR[:4]), mode=Mode(cotan.pytensor.CotanLinker(), None))


def test_an_unfit_matrix_gives_nan():
    a = pt.matrix()
    outputs = [pt.linalg.cholesky(a), pt.linalg.solve(a, a[0]), pt.linalg.inv(a), pt.linalg.solve_triangular(a, a)]
    outputs.append(pt.linalg.tensorsolve(a[:, None], a[0]))
    assert all(np.isnan(y).all() for y in pytensor.function([a], outputs, mode="COTAN")(np.zeros((3, 3))))


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_sparse_matrices(format):
    matrix = scipy.sparse.csr_matrix(MATRIX * (MATRIX > 0)).asformat(format)

    def products(a, x):
        return [ps.structured_dot(a, x), ps.dot(x, a), ps.structured_dot(ps.as_sparse(matrix).T, x), ps.sp_sum(a, 0)]

    compare(products, (matrix, MATRIX), (matrix.T.asformat(format), MATRIX), gradient=True)
    compare(lambda a, x: [a * x, a + a.T, a.T, ps.dense_from_sparse(a[1:3]), ps.csr_from_dense(x)], (matrix, MATRIX))


@pytest.mark.parametrize("taps", [[-1], [-3, -1], [-12, -2]], ids=str)
def test_scan_and_its_gradient(taps):
    def build(x, start, rate):
        def step(x, *rest):
            return pt.tanh(x + rest[-1] * sum(rest[:-1])), x * rest[0]

        state = start[0] if taps == [-1] else {"initial": start, "taps": taps}
        states, products = scan(step, sequences=[x], outputs_info=[state, None], non_sequences=[rate])
        return [states, states[-1], products[1:]]

    start = rng.normal(size=(-taps[0], 2))
    compare(build, *[(rng.normal(size=(steps, 2)), start, 0.7) for steps in (15, 4)], gradient=True)


@pytest.mark.parametrize("rewrites", [(), ("scan",)], ids=["as written", "with short buffers"])
def test_scan_that_stops(rewrites):
    def build(x):
        states, logs = scan(lambda x: ([x * 1.5, pt.log(x)], until(x > 10)), outputs_info=[x, None], n_steps=20)
        return [states[-1], logs[-1]] if rewrites else [states, states[-1], logs]

    class Rewritten(cotan.pytensor.CotanLinker):
        incompatible_rewrites = tuple(set(cotan.pytensor.CotanLinker.incompatible_rewrites) - set(rewrites))

    compare(build, (1.0,), (20.0,), (1e-9,), gradient=not rewrites, mode=Mode(Rewritten(), "fast_run"))


def test_the_gradient_of_a_scan_keeps_one_sum_for_a_weight():
    x, w = pt.matrix(), pt.matrix()
    states = scan(lambda x, h, w: pt.tanh(x + w @ h), sequences=[x], outputs_info=[x[0]], non_sequences=[w])
    function = pytensor.function([x, w], pt.grad(states.sum(), w), mode="COTAN")
    tracemalloc.start()
    function(np.ones((4000, 50)), np.eye(50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 50 * 50 * 8 / 2
    (code,) = function.vm._calls
    assert max(y.type.size for node in code.executable.graph.walk() for y in node.outputs) <= 4001 * 50


def test_a_branch_that_is_not_taken_does_not_run():
    def build(x, i):
        for _ in range(25):  # each side of each reads the one before
            x = ifelse(x[0] > 1, x / 2, x * 3)
        return [ifelse(i[0] < 5, x[i], -x[:2])]

    x, i = pt.vector(), pt.lvector()
    function, expected = pytensor.function([x, i], build(x, i)[0], mode="COTAN"), VECTOR
    for _ in range(25):
        expected = expected / 2 if expected[0] > 1 else expected * 3
    assert_allclose(function(VECTOR, [4]), expected[[4]])
    assert_allclose(function(VECTOR, [9]), -expected[:2])


def test_a_check_raises_its_own_exception():
    x = pt.scalar()
    function = pytensor.function([x], CheckAndRaise(KeyError, "too {} low")(x, x > 0), mode="COTAN")
    assert function(1.0) == 1
    with pytest.raises(KeyError, match=r"too \{\} low"):
        function(-1.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: x * y,
        lambda x, y: pt.alloc(y, x.shape[0]),
        lambda x, y: pt.inc_subtensor(x[pt.argsort(x)], y),
        lambda x, y: pt.linalg.inv(x[:, None, None]) @ y[:, None, None],
    ],
    ids=["Elemwise", "Alloc", "an update", "Blockwise"],
)
def test_broadcasting_that_the_gradient_would_miss_is_refused(build):
    x, y = pt.vectors("xy")
    with pytest.raises(ct.ShapeError, match=r"(?s)Runtime broadcasting.*\(5,.*test_pytensor"):
        pytensor.function([x, y], build(x, y), mode=Mode(cotan.pytensor.CotanLinker(), None))(VECTOR, [1.0])


def test_the_native_call_notices_each_change():
    x, data, count = pt.vector(), pytensor.shared(VECTOR.copy()), pytensor.shared(2)
    function = pytensor.function([x], [pt.full((count,), x.sum()), x @ data], mode="COTAN")
    for _ in range(30):
        held = function(VECTOR)
    assert type(function.vm.__call__) is type(len)
    data.get_value(borrow=True)[:] = 1
    assert function(VECTOR[::-1])[1] == pytest.approx(VECTOR.sum())
    assert function(VECTOR)[1] == pytest.approx(VECTOR.sum())
    count.set_value(3)
    assert function(VECTOR)[0].shape == (3,)
    data.set_value(np.ones(2))
    assert function([1.0, 2.0])[1] == 3
    assert type(held) is list and type(held[1]) is np.ndarray and held[1] == pytest.approx(VECTOR @ VECTOR)
    assert pickle.loads(pickle.dumps(function))([1.0, 2.0])[1] == 3


class Blackbox(Op):
    itypes, otypes = [pt.dvector], [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.cumsum(inputs[0][inputs[0] > 0.5])


def test_missing_ops_are_named_at_once_and_can_be_registered():
    first, second = (type(name, (Blackbox,), {}) for name in ("First", "Second"))

    def build(x):
        return [first()(x), scan(lambda row: second()(row).sum(), sequences=[pt.outer(x, x)])]

    with pytest.raises(ct.UnsupportedError, match=r"First, .*Second"):
        compare(build, (VECTOR,))
    cotan.pytensor.register(first)
    cotan.pytensor.register(second, lambda op, x: ct.cumsum(x[x > 0.5]))
    compare(build, (VECTOR,), (VECTOR / 2,))


def test_a_rule_that_gives_another_rank_than_its_op_declares():
    wrong, x = type("Wrong", (Blackbox,), {}), pt.vector()
    cotan.pytensor.register(wrong, lambda op, x: x[None])
    with pytest.raises(ct.ShapeError, match=r"Wrong: its result has the shape \(1, 5\)"):
        wrong()(x).eval({x: VECTOR}, mode="COTAN")


@ct.njit
def decay(params, steps):
    level, rate = params
    levels = np.zeros(steps)
    for t in range(steps):
        level *= rate
        levels[t] = level
    return {"levels": levels, "count": steps}


@pytest.mark.parametrize("mode", ["COTAN", PYTHON], ids=["COTAN", "Python"])
def test_an_njit_function_as_an_op_to_second_order(mode):
    x = pt.vector(shape=(2,))

    def derivatives(y):
        slope = pt.grad(y.sum(), x)
        return pytensor.function([x], [y, slope, pt.grad(slope[1], x)], mode=mode)

    found = pickle.loads(pickle.dumps(derivatives(cotan.pytensor.as_op(decay)(x, steps=4)["levels"])))([2.0, 0.5])
    for ours, theirs in zip(found, derivatives(x[0] * x[1] ** np.arange(1.0, 5))([2.0, 0.5])):
        assert_allclose(ours, theirs)


def test_an_op_on_fixed_shapes_runs_in_another_mode():
    x, y = pt.vector(shape=(2,)), pt.scalar()
    result = cotan.pytensor.as_op(lambda x, y: ct.cumsum(x) * y)(x, y)
    assert_array_equal(pytensor.function([x, y], result, mode=PYTHON)([1.0, 2.0], 2.0), [2, 6])


def test_a_gradient_through_complex_values_is_refused_and_not_dropped():
    x, z = pt.vector(), pt.zvector()
    turn, size = cotan.pytensor.as_op(lambda x: x * 2j), cotan.pytensor.as_op(lambda z, x: ct.sum(abs(z) * x))
    with pytest.raises(TypeError, match="no complex gradients"):
        pt.grad(size(turn(x), x), x)
    assert_allclose(pytensor.function([z, x], pt.grad(size(z, x), x), mode="COTAN")([3 + 4j], [1.0]), [5])


def test_objects_are_refused_as_inputs_and_outputs():
    count, vectors, anything = pt.lscalar(), TypedListType(pt.dvector)(), Generic()()
    for x, y in (count, make_slice(count, None, None)), (vectors, vectors), (anything, anything):
        with pytest.raises(ct.UnsupportedError, match=f"a {type(y.type).__name__}, into or out of"):
            pytensor.function([x], y, mode="COTAN")


def test_generators_advance_only_when_they_are_updated():
    generator = pytensor.shared(np.random.default_rng(1))
    following, first = pt.random.normal(size=3, rng=generator).owner.outputs
    last, second = pt.random.normal(size=3, rng=following).owner.outputs
    still = pytensor.function([], [first, second, last], mode="COTAN")
    moving = pytensor.function([], first, updates={generator: last}, mode="COTAN")
    a, b, returned = still()
    assert isinstance(returned, np.random.Generator) and not np.isin(a, b).any()
    assert_array_equal(still()[0], a)
    assert_array_equal(moving(), a)
    assert not np.isin(moving(), [a, b]).any()
    generator.set_value(np.random.default_rng(1))
    assert_array_equal(moving(), a)


SAMPLED = {
    "pareto": ((3.0, 2.0), scipy.stats.pareto(3, scale=2)),
    "triangular": ((1.0, 2.0, 5.0), scipy.stats.triang(0.25, 1, 4)),
    "wald": ((2.0, 3.0), scipy.stats.invgauss(2 / 3, scale=3)),
    "truncexpon": ((2.0, 1.0, 3.0), scipy.stats.truncexpon(2, 1, 3)),
    "weibull": ((1.5,), scipy.stats.weibull_min(1.5)),
    "invgamma": ((3.0, 2.0), scipy.stats.invgamma(3, scale=2)),
    "geometric": ((0.3,), scipy.stats.geom(0.3)),
    "betabinom": ((9, 2.0, 3.0), scipy.stats.betabinom(9, 2, 3)),
    "hypergeometric": ((7, 13, 12), scipy.stats.hypergeom(20, 7, 12)),  # by NumPy
}


def test_random_variables_have_their_distributions():
    count = pt.lscalar()
    draws = [
        getattr(pt.random, name)(*parameters, size=(count,), rng=pytensor.shared(np.random.default_rng(seed)))
        for seed, (name, (parameters, _)) in enumerate(SAMPLED.items())
    ]
    for name, sample in zip(SAMPLED, pytensor.function([count], draws, mode="COTAN")(20_000)):
        distribution = SAMPLED[name][1]
        points = distribution.ppf(np.linspace(0.05, 0.95, 19))
        assert_allclose((sample[:, None] <= points).mean(0), distribution.cdf(points), atol=0.014, err_msg=name)


def test_the_last_class_of_a_multinomial_has_the_remaining_probability():
    counts = pt.random.multinomial(10**6, [[0.2, 0.3, 0], [0.5, 0.5, 0]], rng=pytensor.shared(np.random.default_rng(0)))
    assert_allclose(counts.eval(mode="COTAN") / 10**6, [[0.2, 0.3, 0.5], [0.5, 0.5, 0]], rtol=0.01)


@pytest.mark.parametrize(
    ("draw", "problem"),
    [
        (lambda x: pt.random.normal(0, x - 1), "normal: parameter 1 is negative"),
        (pt.random.geometric, "geometric: parameter 0 is outside"),
        (lambda x: pt.random.negative_binomial(1, x), "parameter 1 is outside"),
        (lambda x: pt.random.uniform(1, x), "the range is empty"),
        (lambda x: pt.random.triangular(x, 2, 1), "left <= mode <= right"),
        (lambda x: pt.random.multinomial(3, x + np.array([0.9, 0.9, 0])), "sum to more than 1"),
    ],
)
def test_a_parameter_that_numpy_refuses(draw, problem):
    x = pt.scalar()
    with pytest.raises(ValueError):
        pytensor.function([x], draw(x), mode=PYTHON)(0.0)
    with pytest.raises(ValueError, match=problem):
        pytensor.function([x], draw(x), mode="COTAN")(0.0)


def test_a_weibull_variable_of_shape_zero_is_zero():
    power = pt.scalar()
    assert not pytensor.function([power], pt.random.weibull(power, size=50), mode="COTAN")(0.0).any()
