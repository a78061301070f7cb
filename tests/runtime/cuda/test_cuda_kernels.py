"""Each way of sharing work among a GPU's threads, at sizes that leave ragged edges, against the interpreter."""

import os
import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import cotan as ct
from cotan._codegen.ptx import threads, tiles
from cotan._ir.errors import DeviceError
from tests.support.cuda_helpers import ON_HARDWARE, assemble, assert_close, gpu, jit  # noqa: F401

rng = np.random.default_rng(0)
simulated = pytest.mark.skipif(ON_HARDWARE, reason="this would hang or race on a GPU")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def interpreted(f, *args):
    with mock.patch.dict(os.environ, COTAN_DISABLE_JIT="1"), np.errstate(all="ignore"):
        return f(*map(ct.asarray, args))


def check(f, *args, more=(), tolerance=1e-10, **options):
    """The kinds of kernel that `f` became. `more` are other arguments for the same compilation."""
    compiled = jit(f, device="cuda", **options)
    for given in (args, *more):
        assert_close(compiled(*given), interpreted(f, *given), tolerance)
    assert compiled.cache_info().compilations == 1
    explanation = compiled.explain(*args)
    assemble(explanation.assembly)
    return [kernel.schedule for kernel in explanation.kernels]


def test_folds_by_threads_warps_and_blocks():
    def f(a, b, c):
        return a.sum(0), b.max(1), c.sum(), (c > 3).any(), ct.argmax(c), (9 * b).astype("int8").min(1)

    assert {"a thread per result", "a warp per result", "a block per result"} <= {
        *check(f, normal(701, 67), normal(45, 131), normal(70_001))
    }


def test_one_compilation_splits_sums_of_every_length():
    cases = [(normal(n), normal(m, n % 50)) for n, m in [(3, 5), (0, 0), (1, 1), (100_003, 3000), (2049, 33)]]
    check(lambda a, b: (a.sum(), b.sum(0), b.sum(1)), *cases[0], more=cases[1:], shapes={"a": "n", "b": "m k"})


@pytest.mark.parametrize(("shape", "group"), [((177, 45), "warp"), ((40, 700), "block")])
def test_a_layer_norm_and_its_gradient_visit_each_row_once(shape, group):
    def loss(x, scale):
        centred = x - x.mean(1, keepdims=True)
        return ct.sum(ct.tanh(centred / ct.sqrt((centred**2).mean(1, keepdims=True)) * scale) ** 2)

    kinds = check(ct.value_and_grad(loss, (0, 1)), normal(*shape), normal(shape[1]))
    assert sum(kind.startswith(f"a {group} per row") for kind in kinds) == 1


def test_rows_of_symbolic_width():
    f = ct.grad(lambda x: ct.sum(ct.nn.softmax(x) ** 2))
    check(f, normal(5, 300), more=[(normal(70, 3),), (normal(0, 9),)], shapes={"x": "n m"})


def test_tiles_serve_any_fold_with_reuse():
    def f(a, b, image, filters):
        distances, best = ct.abs(a[:, :, None] - b).sum(1), (a[:, :, None] + b).max(1)
        return distances, best, (9 * a).astype("int32") @ (9 * b).astype("int32"), ct.nn.conv(image, filters, padding=1)

    kinds = check(f, normal(70, 37), normal(37, 131), normal(2, 3, 9, 7), normal(17, 3, 3, 3))
    assert kinds.count("tiles of 64 x 64") == 4


def test_tiles_split_a_long_sum_with_few_results():
    kinds = check(lambda a, b: ct.abs(a[:, :, None] - b[:, None]).sum(0), normal(1001, 20), normal(1001, 30))
    assert kinds == ["tiles of 64 x 64", "a thread per result"]


def test_plain_products_go_to_cublas_in_every_layout():
    def f(a, b, c):
        return a @ b, b.T @ a.T, a @ a.T, a[3:, 1:] @ b[1:, :-2], c @ c.mT, a.astype("float32") @ b.astype("float32")

    whole = np.round(4 * normal(70, 90)), np.round(4 * normal(90, 80)), normal(3, 66, 70)  # exact in float32
    assert check(f, *whole).count("cuBLAS") == 6


def test_scatters_with_repeated_indices():
    def f(x, at, values):
        counts = ct.zeros(len(x), "uint8").at[at].add(1)
        lowest = x.astype("int32").at[at].min((9 * values).astype("int32"))
        updates = x.at[at]
        return updates.set(values), updates.add(values), updates.max(values), updates.multiply(values), counts, lowest

    assert check(f, normal(50, 3), rng.integers(-50, 50, 900), normal(900, 3)).count("atomic updates") == 5


def subnormal_scatter():
    """Subnormal terms, targets and sums, and terms on both sides of the size from which the hardware's sum is used."""
    powers = 2.0 ** np.arange(-149, -90)
    pairs = [(a, b) for a in (0, *powers) for b in (0, *powers, *-powers, -a * (1 + 2.0**-23), -a * (1 - 2.0**-24))]
    x, terms = np.array(pairs, np.float32).T
    found = jit(lambda x, at, terms: x.at[at].add(terms), device="cuda")(x, np.arange(len(x)), terms)
    return np.asarray(found), x + terms


def test_atomic_sums_keep_subnormals():
    np.testing.assert_array_equal(*subnormal_scatter())


def test_a_bare_atomic_sum_would_flush_them(monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_EXACT_TERM", 0.0)
    assert not np.array_equal(*subnormal_scatter())


def test_sorting_is_stable_and_puts_nan_last():
    cases = [(np.where(x > 1, np.nan, np.round(3 * x)),) for x in (normal(333, 3), normal(0, 2), normal(64, 65))]
    check(
        lambda x: (ct.argsort(x, axis=0), ct.sort(x, descending=True)), *cases[0], more=cases[1:], shapes={"x": "n m"}
    )


def test_running_sums_keep_their_order():
    check(lambda x: (ct.cumsum(x, axis=0), ct.cumprod(x, axis=1), ct.cumsum(x.ravel())), normal(300, 7))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision(dtype):
    x = rng.integers(-2, 3, (40, 50)).astype(dtype)  # every result is exact
    check(lambda x: (x * x + x, x.sum(1), x @ x.T), x, tolerance=0)


def test_rare_operands():
    x = np.array([1e22, -3e300, -2.5, -170.3, 1e9, 7.0] * 20)
    f = jit(lambda x: (ct.sin(x), ct.tan(x), ct.pow(-1.5, x), ct.gammaln(x), x % 0.7, ct.digamma(x)), device="cuda")
    with np.errstate(all="ignore"):
        special = scipy.special.gammaln(x), x % 0.7, scipy.special.digamma(x)
        assert_close(f(x), (np.sin(x), np.tan(x), np.power(-1.5, x), *special))
    ptx = f.explain(x).assembly
    assert ".extern" not in ptx
    assemble(ptx)


def test_ptxas_may_not_fuse_or_approximate_arithmetic():
    """A value has to round alike in each kernel that computes it. Only an instruction without `.rn` may be fused."""
    x = normal(100).astype("float32")
    ptx = jit(lambda x, y: (x * y, x * y + 1, ct.sqrt(x) / y), device="cuda").explain(x, x).assembly
    found = set(re.findall(r"\b(?:add|sub|mul|div|sqrt)\.[\w.]*f32\b", ptx))
    assert found == {"add.rn.f32", "mul.rn.f32", "div.rn.f32", "sqrt.rn.f32"}


def settle(p):
    """Takes a number of steps that depends on its argument."""

    def step(state):
        time, y = state
        return time + 1, ct.cond(y[0] > 0, lambda: ct.sin(y * p[1]), lambda: y * 0.9 + 0.3)

    return ct.while_loop(lambda state: state[0] < p[0], step, (0 * p[0], p / 400))[1].sum()


def test_vmap_of_a_loop_and_its_gradient_is_one_kernel():
    def trajectory(p):
        return ct.fori_loop(0, 70, lambda _, y: y + 0.01 * ct.sin(y[::-1] * p), p).sum()

    kinds = check(ct.vmap(ct.value_and_grad(trajectory)), normal(70, 3), more=[(normal(0, 3),)], shapes={"p": "n 3"})
    assert kinds == ["a thread per lane"]


def test_lanes_grow_their_histories_and_take_turns(monkeypatch):
    monkeypatch.setattr("cotan._codegen.ptx.schedule._MOST_LANE_BLOCKS", 8)
    p = np.stack([rng.integers(0, 9, 300), rng.uniform(0.98, 1, 300)], 1)
    p[[7, 290], 0] = 150, 400
    f = ct.vmap(ct.value_and_grad(settle))
    compiled = jit(f, device="cuda")
    assert_close(compiled(p), jit(f)(p))
    assert [kernel.schedule for kernel in compiled.explain(p).kernels] == ["a thread per lane"]
    assemble(compiled.explain(p).assembly)


def test_a_thread_that_starts_again_finds_what_it_changed_put_back():
    def f(p, table):
        def step(state):
            at, y, table = state
            return at + 1, ct.sin(y), table.at[at % 100].add(y)

        _, y, table = ct.while_loop(lambda state: state[0] < 400, step, (0, p, 2 * table))
        return y + ct.sum(table**2)

    f, args = ct.value_and_grad(f), (np.array(0.7), normal(100))
    compiled = jit(f, device="cuda")
    assert_close(compiled(*args), jit(f)(*args))
    assert any(getattr(kernel, "restored", None) for kernel in compiled.explain(*args)._printed.kernels)


def test_the_host_drives_loops_and_branches_over_large_tensors():
    def f(x, w):
        def step(state):
            y = ct.cond(state[0] % 3 == 0, lambda: ct.tanh(w @ state[1]), lambda: state[1] * 0.9)
            return state[0] + 1, y

        y = ct.while_loop(lambda state: state[0] < 11, step, (0, x))[1]
        return ct.sum(ct.scan(lambda h, row: (ct.sin(h + row), h), y, w[:3], reverse=True)[1] ** 2) + y[y > 0].sum()

    check(ct.value_and_grad(f, (0, 1)), normal(600), normal(600, 600) / 25)


def test_results_sized_by_data_and_complex_ones():
    check(lambda x, z: (x[x > 0], ct.exp(z) * x[0], ct.arange(ct.sum(x > 1))), normal(200), normal(90) + 1j)


@pytest.mark.parametrize("lanes", [False, True])
def test_an_index_out_of_range_is_an_index_error(lanes):
    def f(x, at):
        return ct.while_loop(lambda y: y < 5, lambda y: y + x[at], 0.0)  # would never end on what is read outside

    compiled, x = jit(ct.vmap(f, (None, 0)) if lanes else f, device="cuda"), np.ones(100)
    good, bad = (np.arange(90), np.where(np.arange(90) == 70, 100, 3)) if lanes else (3, 100)
    for _ in range(3):
        with pytest.raises(IndexError, match="100 is out of range for axis 0, of size 100(.|\n)*test_cuda_kernels"):
            compiled(x, bad)
        assert np.all(np.asarray(compiled(x, good)) == 5)


def test_sizes_that_do_not_fit_are_a_shape_error():
    with pytest.raises(ct.ShapeError, match="3 is not 4|4 is not 3"):
        jit(lambda x, y: x[x > 0] + y[y > 0], device="cuda")(np.ones(3), np.ones(4))


def test_an_op_without_a_gpu_form_is_named():
    with pytest.raises(ct.UnsupportedError, match=r"eigh\(.*50, 50.*\) has no form for the GPU(.|\n)*test_cuda_ker"):
        jit(lambda x: ct.linalg.eigh(x), device="cuda")(normal(50, 50))


def test_an_old_llvmlite_is_named(monkeypatch):
    monkeypatch.setattr("llvmlite.binding.llvm_version_info", (20, 1, 8))
    with pytest.raises(ct.UnsupportedError, match=r"llvmlite 0\.48 or later"):
        jit(ct.sum, device="cuda").explain(np.ones(100))


@simulated
def test_the_simulator_notices_a_missing_barrier(monkeypatch):
    def f(a):
        return ct.abs(a[:, :, None] - a.T).sum(1)

    monkeypatch.setattr(tiles, "barrier", lambda fn, group: threads.barrier(fn, 32))
    with pytest.raises(AssertionError, match="Not equal"):
        check(f, normal(64, 64))


@simulated
def test_the_simulator_notices_threads_that_diverge_at_a_barrier(monkeypatch):
    def barrier(fn, group):
        with fn.when(threads.thread_number(fn) < 200):
            threads.barrier(fn, group)

    monkeypatch.setattr(tiles, "barrier", barrier)
    with pytest.raises(DeviceError, match="different places"):
        check(lambda a: ct.abs(a[:, :, None] - a.T).sum(1), normal(64, 64))
