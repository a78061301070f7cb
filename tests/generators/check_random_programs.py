"""Runs random programs, compiled against interpreted and against finite differences.

    python -m tests.generators.check_random_programs FIRST COUNT [--bits]

It prints a line per seed, with a digest of the compiled results' bits. With `--bits` it does no more than that.
"""

import faulthandler
import hashlib
import os
import sys
from unittest import mock

import numpy as np

import cotan as ct
from tests.generators.random_programs import generate

TOLERANCE = {"float64": 1e-9, "float32": 1e-3}


def functions(program):
    """A scalar of the program's results, and a function that gives those results and the chosen transforms."""
    namespace = {}
    exec(compile(program.source, "<random program>", "exec"), namespace)
    f, wave, mean = namespace["f"], namespace["wave"], namespace["mean"]

    def loss(*xs):
        return sum(mean(y * wave(*y.shape)) for y in f(*xs))

    def direction(xs):
        return [wave(*x.shape, k=0.7) for x in xs]

    def results(x0, x1, x2, x3):
        xs = tuple(map(ct.asarray, (x0, x1, x2, x3)))
        found = {} if program.transforms else {"value": f(*xs)}
        if "grad" in program.transforms:
            found["value"], found["grad"] = ct.value_and_grad(lambda xs: loss(*xs))(xs)
        if "jvp" in program.transforms:
            found["jvp"] = ct.jvp(loss, xs, direction(xs))[1]
        if "vmap" in program.transforms:
            found["vmap"] = ct.vmap(f, (0, None, 0, None))(ct.stack([x0, -x0]), xs[1], ct.stack([x2, x2 / 2]), xs[3])
        return found

    return f, loss, direction, results


def compare(found, expected, tolerance, what):
    for at, (a, b) in enumerate(zip(ct.tree.leaves(found), ct.tree.leaves(expected), strict=True)):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"{what}: leaf {at} is {a.dtype}{a.shape}"
        error = np.max(np.abs(a - b), initial=0)
        assert error <= tolerance * (1 + np.max(np.abs(b), initial=0)), f"{what}: leaf {at} is off by {error:.3g}"


def check_against_differences(loss, xs, direction, found):
    slopes = [float(found["jvp"])] if "jvp" in found else []
    if "grad" in found:
        slopes.append(sum(float((g * t).sum()) for g, t in zip(found["grad"], direction)))

    def difference(step):
        ahead, behind = (float(loss(*(x + s * t for x, t in zip(xs, direction)))) for s in (step, -step))
        return (ahead - behind) / (2 * step)

    for slope in slopes:
        # A step may cross a kink, so smaller ones get their turn.
        close = (abs(difference(step) - slope) <= 1e-5 * (1 + abs(slope)) for step in (1e-6, 1e-7, 1e-8))
        assert any(close), f"differences: the slope is {slope}, not {difference(1e-6)}"


def check(program, bits_alone=False):
    f, loss, direction, results = functions(program)
    compiled, digest, tolerance = ct.jit(results, shapes=program.shapes), hashlib.sha256(), TOLERANCE[program.dtype]
    for shapes in program.cases:
        random = np.random.default_rng(0)
        xs = [ct.asarray(random.uniform(-1.2, 1.2, shape).astype(program.dtype)) for shape in shapes]
        found = compiled(*xs)
        for leaf in ct.tree.leaves(found):
            digest.update(np.asarray(leaf).tobytes())
        if bits_alone:
            continue
        with mock.patch.dict(os.environ, COTAN_DISABLE_JIT="1"), np.errstate(all="ignore"):
            expected = results(*xs)
            if "vmap" in expected:
                lanes = zip(f(*xs), f(-xs[0], xs[1], xs[2] / 2, xs[3]))
                compare(expected["vmap"], [ct.stack(pair) for pair in lanes], tolerance, "lanes")
            if program.dtype == "float64":
                check_against_differences(loss, xs, direction(xs), expected)
        compare(found, expected, tolerance, "compiled")
    return digest.hexdigest()[:16]


if __name__ == "__main__":
    faulthandler.enable()
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        print(seed, end=" ", flush=True)
        program = generate(seed)
        try:
            print(check(program, "--bits" in sys.argv), flush=True)
        except Exception:
            print(program.source, program.cases, program.shapes, program.transforms, file=sys.stderr)
            raise
