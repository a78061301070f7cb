"""What `import cotan` adds to NumPy's import, how compile time grows from 1,000 to 10,000 ops, and a long Python loop.

    python benchmarks/compiling.py

Each figure comes from a new process with an empty disk cache. Targets: the import takes at most 0.15 s, ten
times the ops at most 15 times as long, and the gradient of 1,000 like steps at most a second.
"""

import subprocess
import sys

import numpy as np

import cotan as ct
from harness import Table, conclude, duration, in_new_process, ratio, timed

IMPORT_LIMIT, GROWTH_LIMIT, UNROLLED_LIMIT = 0.15, 15, 1
TIMED_IMPORT = "import numpy, time; start = time.perf_counter(); import cotan; print(time.perf_counter() - start)"

# The shape of x, and a block of about five ops. Each block has its own constant, so that none is shared.
BLOCKS = {
    "scalars": ((), lambda x, w, c: ct.sin(x * c + 1) * x - c),
    "vectors": ((1000,), lambda x, w, c: ct.tanh(x * c + 1) * x - c),
    "reductions": ((64, 100), lambda x, w, c: (x - x.max(1, keepdims=True)) * c + x.sum(0)),
    "layers": ((32, 100), lambda x, w, c: ct.tanh(x @ w + c) * c + x),
}


def compile_seconds(kind, ops):
    shape, block = BLOCKS[kind]

    def program(x, w):
        for number in range(ops // 5):
            x = block(x, w, 0.5 + number / ops)
            if number % 50 == 0:  # or the blocks would be rolled into a loop
                x = abs(x)
        return x

    ct.jit(ct.sin)(1.0)  # LLVM and the runtime load once for each process
    return timed(lambda: ct.jit(program)(np.zeros(shape), np.eye(100)))[0]


STEPS = {
    "scalars": ((), lambda x, w: x + 0.01 * ct.sin(x * w)),
    "vectors": ((1000,), lambda x, w: x + 0.01 * ct.tanh(x * w)),
    "layers": ((16, 16), lambda x, w: ct.tanh(x @ w)),
}


def unrolled_seconds(kind):
    shape, step = STEPS[kind]

    def loss(w):
        x = w
        for _ in range(1000):
            x = step(x, w)
        return x.sum()

    ct.jit(ct.sin)(1.0)
    return timed(lambda: ct.jit(ct.grad(loss))(np.full(shape, 0.1)))[0]


def main():
    seconds = min(float(subprocess.check_output([sys.executable, "-c", TIMED_IMPORT])) for _ in range(10))
    print(f"`import cotan` takes {duration(seconds)}, after NumPy's.\n")
    yield "the import", seconds <= IMPORT_LIMIT
    table = Table("Compiling ops on", "1,000 ops", "10,000 ops", "Growth", "The gradient of 1,000 like steps")
    for kind in BLOCKS:
        small, large = (in_new_process(compile_seconds, kind, ops) for ops in (1000, 10_000))
        unrolled = in_new_process(unrolled_seconds, kind) if kind in STEPS else 0
        table.add(kind, duration(small), duration(large), ratio(large / small), duration(unrolled) if unrolled else "")
        yield f"growth with {kind}", large <= GROWTH_LIMIT * small
        yield f"like steps on {kind}", unrolled <= UNROLLED_LIMIT


if __name__ == "__main__":
    conclude(main())
