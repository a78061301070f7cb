"""Sparse products and solves beside SciPy's, a sparse Hessian, and a PDE's derivatives through `cg`, on one thread.

    python benchmarks/sparse_matrices.py [products] [solves] [hessian] [poisson] [--side 500]

The run fails if a product with a vector is slower than SciPy's, if the banded Hessian of 6,000 variables takes a
millisecond, or if the Poisson problem's derivatives are wrong or take memory for each iteration.
"""

import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import cotan as ct
from harness import ONE_THREAD, argument_parser, in_new_process, median_seconds, peak_rss_mb, take_turns, timed

ROUNDS, SECONDS_PER_TURN = 5, 0.03
HESSIAN_LIMIT, MOST_VECTORS = 1e-3, 400  # the second is far below the number of iterations


def compare(name, ours, theirs, tolerance=1e-12):
    """Prints both times, and gives their ratio."""
    found, expected = np.asarray(ours()), theirs()
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected), name
    own, peer = take_turns([partial(median_seconds, f, seconds=SECONDS_PER_TURN) for f in (ours, theirs)], ROUNDS)
    print(f"{name:44}{peer * 1e3:10.3f}{own * 1e3:10.3f}{peer / own:8.2f}", flush=True)
    return peer / own


def laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def products(side):
    random, product, ratios = np.random.default_rng(0), ct.jit(lambda a, x: a @ x), []
    matrices = {
        "5-point grid": laplacian(side),
        "random, 10 a row": scipy.sparse.random_array((100_000, 100_000), density=1e-4, format="csr", rng=random),
        "random, 200 a row": scipy.sparse.random_array((5_000, 5_000), density=0.04, format="csr", rng=random),
    }
    for name, a in matrices.items():
        x, block, own = random.random(a.shape[1]), random.random((a.shape[1], 8)), ct.scipy.sparse.csr_array(a)
        ratios.append(compare(f"{name}: A @ x", partial(ct.jit(lambda a, x: a @ x), a, x), partial(a.dot, x)))
        compare(f"{name}: A @ x, outside jit", partial(own.dot, ct.asarray(x)), partial(a.dot, x))
        compare(f"{name}: A.T @ x", partial(ct.jit(lambda a, x: a.T @ x), a, x), partial(a.T.dot, x))
        compare(f"{name}: A @ X, 8 columns", partial(product, a, block), partial(a.dot, block))
    return min(ratios) >= 1


def solves(_):
    a, b = laplacian(100) + 0.01 * scipy.sparse.eye_array(100**2), np.random.default_rng(0).random(100**2)
    for name in ("cg", "bicgstab", "gmres"):
        ours, theirs = (getattr(module.sparse.linalg, name) for module in (ct.scipy, scipy))
        compiled = ct.jit(lambda a, b, ours=ours: ours(a, b, rtol=1e-8)[0])
        compare(f"{name}, 10,000 unknowns", partial(compiled, a, b), lambda f=theirs: f(a, b, rtol=1e-8)[0], 1e-6)
    return True


def rosenbrock(x):
    return ct.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@ct.njit
def rosenbrock_loop(x):
    total = 0.0
    for i in range(len(x) - 1):
        if x[i] < 5:
            total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


def hessian(_):
    times = {}
    for f, n in [(rosenbrock, 6_000), (rosenbrock, 60_000), (rosenbrock_loop, 6_000), (rosenbrock_loop, 60_000)]:
        compiled, x = ct.jit(ct.hessian(f, sparse=True)), np.random.default_rng(0).random(n)
        first, matrix = timed(partial(compiled, x))
        np.testing.assert_allclose(matrix @ x, scipy.optimize.rosen_hess_prod(x, x), atol=1e-9)
        times[f, n] = median_seconds(partial(compiled, x), seconds=ROUNDS * SECONDS_PER_TURN)
        name = f"Hessian of {f.__name__}, {n:,}"
        print(f"{name:54}{times[f, n] * 1e3:10.3f}    {matrix.nnz:,} entries, first call {first:.1f} s", flush=True)
    return max(times[rosenbrock, 6_000], times[rosenbrock_loop, 6_000]) < HESSIAN_LIMIT


def poisson(side):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "poisson_inverse.py"))
    log_k = example["true_log_conductivity"](side)

    def derivatives(log_k):
        """Along a constant: scaling `k` by `exp(t)` scales `u` by `exp(-t)`, so both have closed forms."""
        (value, gradient), (_, product) = ct.jvp(
            ct.value_and_grad(lambda log_k: ct.sum(example["temperature"](log_k, side) ** 2)),
            (log_k,),
            (ct.ones_like(log_k),),
        )
        return gradient.sum() / (-2 * value), abs(product + 2 * gradient).max() / abs(gradient).max()

    compiled = ct.jit(derivatives)
    compiling, explanation = timed(partial(compiled.explain, log_k))
    seconds, (ratio, error) = timed(partial(compiled, log_k))
    vectors, error = peak_rss_mb() * 2**20 / log_k.nbytes, max(abs(float(ratio) - 1), float(error))
    print(
        f"Poisson, {side * side:,} unknowns: gradient and Hessian-vector product in {seconds:.1f} s, after "
        f"{compiling:.1f} s to compile; error {error:.0e}; {explanation.peak_bytes / 2**20:.0f} MB of buffers, "
        f"{peak_rss_mb():.0f} MB resident"
    )
    return error < 1e-6 and (side < 500 or vectors < MOST_VECTORS)


PARTS = {f.__name__: f for f in (products, solves, hessian, poisson)}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--side", type=int, default=500, help="of the grids")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PARTS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    print(f"{'':44}{'SciPy ms':>10}{'cotan ms':>10}{'ratio':>8}", flush=True)
    passed = [in_new_process(PARTS[name], options.side, environment=ONE_THREAD) for name in options.names or PARTS]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
