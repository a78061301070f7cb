"""Compares sparse Jacobians and Hessians of random programs with dense ones. A missing entry shows as a difference.

python -m tests.generators.check_patterns FIRST COUNT
"""

import sys

import numpy as np

import cotan as ct
from tests.generators import python_programs, random_programs
from tests.generators.check_random_programs import functions
from tests.generators.updating_programs import ON_TENSORS, program


def of_tensor_ops(seed):
    generated = random_programs.generate(seed)
    f, rng = functions(generated)[0], np.random.default_rng(seed)
    x, unravel = ct.tree.ravel([rng.normal(size=shape).astype(generated.dtype) for shape in generated.cases[0]])
    return lambda x: ct.tree.ravel(f(*unravel(x)))[0], x


def of_updating_loop(seed):
    return ct.grad(program(seed, ON_TENSORS)), np.random.default_rng(seed).random(70)


def of_plain_python(seed):
    compiled = ct.njit(python_programs.load(seed)[0])
    u, v, matrix, picks, a, k = python_programs.arguments(seed, 0)
    x, unravel = ct.tree.ravel([u, v, matrix, a])

    def f(x):
        *arrays, a = (part.copy() for part in unravel(x))
        number, vector, _ = compiled(*arrays, picks.copy(), a, k)
        return ct.tree.ravel([number * 1.0, ct.sum(vector * 1.0), arrays])[0]

    return f, x


def check(seed):
    """What share of the entries is stored, or None for a program that raises."""
    f, x = (of_tensor_ops, of_plain_python, of_tensor_ops, of_updating_loop)[seed % 4](seed)
    # Dense reverse mode takes memory in the square of the result's size.
    is_tall = seed % 2 == 0 and f(ct.asarray(x)).size > 10_000
    transform = ct.jacrev if seed // 4 % 2 and seed % 4 != 3 and not is_tall else ct.jacfwd
    expected, error = python_programs.outcome(ct.jit(transform(f)), [x])
    if error or not np.isfinite(expected).all():
        return None
    found, tolerance = ct.jit(transform(f, sparse=True))(x), 1e-3 if x.dtype == np.float32 else 1e-9
    np.testing.assert_allclose(found.toarray(), expected, tolerance, tolerance, err_msg=f"seed {seed}")
    return f"{found.nnz} stored, {np.count_nonzero(expected)} not zero, of {expected.size}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(seed, check(seed), flush=True)
