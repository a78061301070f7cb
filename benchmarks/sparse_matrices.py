"""Sparse products and solves beside SciPy's, a sparse Hessian, and a PDE's derivatives through `cg`, on one thread.

    python benchmarks/sparse_matrices.py [products] [solves] [hessian] [poisson] [--side 500]

Targets: a product with a vector is as quick as SciPy's, the banded Hessian of 6,000 variables takes under a
millisecond, and the Poisson problem's derivatives take no memory for each iteration.
"""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import cotan as ct
from harness import (
    ONE_THREAD,
    Table,
    argument_parser,
    conclude,
    duration,
    in_new_process,
    median_seconds,
    peak_rss_mb,
    ratio,
    require_close,
    take_turns,
    timed,
)

ROUNDS, SECONDS_PER_TURN = 5, 0.03
HESSIAN_LIMIT, MOST_VECTORS = 1e-3, 400  # the second is far below the number of iterations


def speed(name, ours, theirs, tolerance=1e-12):
    require_close(name, ours(), theirs(), tolerance)
    own, peer = take_turns([partial(median_seconds, f, seconds=SECONDS_PER_TURN) for f in (ours, theirs)], ROUNDS)
    return peer / own


def laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def products(side):
    random, targets = np.random.default_rng(0), []
    matrices = {
        f"5-point grid of {side * side:,} rows": laplacian(side),
        "100,000 random rows of 10": scipy.sparse.random_array((100_000,) * 2, density=1e-4, format="csr", rng=random),
        "5,000 random rows of 200": scipy.sparse.random_array((5_000,) * 2, density=0.04, format="csr", rng=random),
    }
    table = Table("Speed over SciPy's", "`A @ x`", "Uncompiled", "`A.T @ x`", "8 columns", label_width=30)
    for name, a in matrices.items():
        x, block, own = random.random(a.shape[1]), random.random((a.shape[1], 8)), ct.scipy.sparse.csr_array(a)
        speeds = [
            speed(name, partial(ct.jit(lambda a, x: a @ x), a, x), partial(a.dot, x)),
            speed(name, partial(own.dot, ct.asarray(x)), partial(a.dot, x)),
            speed(name, partial(ct.jit(lambda a, x: a.T @ x), a, x), partial(a.T.dot, x)),
            speed(name, partial(ct.jit(lambda a, x: a @ x), a, block), partial(a.dot, block)),
        ]
        table.add(name, *map(ratio, speeds))
        targets.append((name, speeds[0] >= 1))
    return targets


def solves(_):
    a, b = laplacian(100) + 0.01 * scipy.sparse.eye_array(100**2), np.random.default_rng(0).random(100**2)
    found = []
    for name in ("cg", "bicgstab", "gmres"):
        ours, theirs = (getattr(module.sparse.linalg, name) for module in (ct.scipy, scipy))
        compiled = partial(ct.jit(lambda a, b, ours=ours: ours(a, b, rtol=1e-8)[0]), a, b)
        found.append(f"`{name}` {ratio(speed(name, compiled, lambda f=theirs: f(a, b, rtol=1e-8)[0], 1e-6))}")
    print(f"With 10,000 unknowns, the speeds over SciPy's are: {', '.join(found)}.")
    return []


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
    table, targets = Table("Rosenbrock's sparse Hessian", "A call", "First call", label_width=44), []
    for form, f in {"a formula": rosenbrock, "a loop with a branch": rosenbrock_loop}.items():
        for n in 6_000, 60_000:
            compiled, x = ct.jit(ct.hessian(f, sparse=True)), np.random.default_rng(0).random(n)
            first, matrix = timed(partial(compiled, x))
            np.testing.assert_allclose(matrix @ x, scipy.optimize.rosen_hess_prod(x, x), atol=1e-9)
            seconds = median_seconds(partial(compiled, x), seconds=ROUNDS * SECONDS_PER_TURN)
            table.add(f"{form}, of {n:,} variables", duration(seconds), duration(first))
            targets.append((f"the Hessian of {form}", n > 6_000 or seconds < HESSIAN_LIMIT))
    return targets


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
    buffers = compiled.explain(log_k).peak_bytes
    seconds, (slope, curvature_error) = timed(partial(compiled, log_k))
    require_close("the Poisson problem's derivatives", [slope, curvature_error], [1, 0], 1e-6)
    print(
        f"On the Poisson example with {side * side:,} unknowns, the value, the gradient and a Hessian-vector product "
        f"take {duration(seconds)}, in {buffers / 2**20:.0f} MB of buffers."
    )
    return [("the Poisson problem's memory", side < 500 or peak_rss_mb() * 2**20 < MOST_VECTORS * log_k.nbytes)]


PARTS = {f.__name__: f for f in (products, solves, hessian, poisson)}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--side", type=int, default=500, help="of the grids")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PARTS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    for name in options.names or PARTS:
        yield from in_new_process(PARTS[name], options.side, environment=ONE_THREAD)
        print(flush=True)


if __name__ == "__main__":
    conclude(main())
