"""Runs random programs with every buffer, inputs included, against a page that faults.

    COTAN_DEBUG=guard python -m tests.generators.check_guarded_programs FIRST COUNT

With COTAN_DEBUG=guard,underrun the page comes before each buffer. Working memory starts as NaN.
"""

import ctypes
import faulthandler
import mmap
import os
import sys
from unittest import mock

import numpy as np

import cotan as ct
from cotan._support.debug import debugging
from tests.generators.check_random_programs import TOLERANCE, compare, functions
from tests.generators.random_programs import generate


def forbid(start, length):
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(start, length, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(start, length, 0) == 0


def guarded(array):
    page = mmap.PAGESIZE
    usable = -(-array.nbytes // page) * page
    region = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    for fence in 0, page + usable:
        forbid(ctypes.c_void_p(region.ctypes.data + fence), ctypes.c_size_t(page))
    copy = np.ndarray(array.shape, array.dtype, region, page + (0 if debugging("underrun") else usable - array.nbytes))
    copy[...] = array
    return copy


def check(program):
    results = functions(program)[-1]
    compiled = ct.jit(results, shapes=program.shapes)
    for shapes in program.cases:
        random = np.random.default_rng(0)
        xs = [guarded(random.uniform(-1.2, 1.2, shape).astype(program.dtype)) for shape in shapes]
        with mock.patch.dict(os.environ, COTAN_DISABLE_JIT="1"), np.errstate(all="ignore"):
            expected = results(*xs)
        compare(compiled(*xs), expected, TOLERANCE[program.dtype], "guarded")


if __name__ == "__main__":
    assert debugging("guard"), "set COTAN_DEBUG=guard"
    faulthandler.enable()
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        print(seed, flush=True)
        check(generate(seed))
