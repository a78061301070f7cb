"""Runs random programs as exported C, against the interpreter.

    python -m tests.generators.check_exported_programs FIRST COUNT [CPU]

On x86-64, code for the CPU `aarch64` runs under qemu.
"""

import os
import sys
import tempfile
from unittest import mock

import numpy as np

import cotan as ct
from tests.generators.check_random_programs import TOLERANCE, compare, functions
from tests.generators.random_programs import generate
from tests.support.c_harness import export
from tests.support.systems import IS_X86


def check(program, cpu, folder):
    results, names = functions(program)[-1], [f"x{at}" for at in range(4)]
    specs = [(program.shapes or {}).get(name, shape) for name, shape in zip(names, program.cases[0])]
    inputs = [ct.placeholder(name, spec, program.dtype) for name, spec in zip(names, specs)]
    outputs = [*ct.tree.leaves(ct.jit(results)(*inputs)), *inputs]  # so that every size is an axis of an input
    model = ct.Model({f"y{at}": y for at, y in enumerate(outputs)})
    run = export(model, folder, cpu, arm=cpu == "aarch64" and IS_X86)
    for shapes in program.cases if program.shapes else program.cases[:1]:
        random = np.random.default_rng(0)
        feeds = {name: random.uniform(-1.2, 1.2, shape).astype(program.dtype) for name, shape in zip(names, shapes)}
        with mock.patch.dict(os.environ, COTAN_DISABLE_JIT="1"), np.errstate(all="ignore"):
            expected = [*ct.tree.leaves(results(*feeds.values())), *feeds.values()]
        axes = (pair for name, x in model.inputs.items() for pair in zip(x.shape, feeds[name].shape))
        sizes = {str(dim): length for dim, length in axes if isinstance(dim, ct.Dim)}
        found = run([feeds[name] for name in model.inputs], list(sizes.values()), expected)
        compare(found, expected, TOLERANCE[program.dtype], "exported")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        print(seed, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            check(generate(seed), sys.argv[3] if sys.argv[3:] else None, folder)
