"""Programs that write their results into memory that another library gives, which need not be aligned."""

import ctypes

import numpy as np
import pytest

import cotan as ct
from cotan._bridges.programs import Program
from cotan._codegen.llvm.program import UNCACHED_BYTES
from cotan._ir.graph import TensorType
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.foreign import CFunction

X = np.arange(UNCACHED_BYTES // 8, dtype=np.float64)


def code_of(function):
    return Program(function).code((TensorType(X.shape, X.dtype),))


def room_for_a_result(misalignment):
    memory = np.zeros(X.size + 8)
    return memory[(misalignment - memory.ctypes.data) % 64 // 8 :][: X.size]


@pytest.mark.parametrize("misalignment", [0, 8])
def test_a_large_result_from_python(misalignment):
    result = room_for_a_result(misalignment)
    code_of(lambda x: x + 1).run_into([X], [result])
    assert np.array_equal(result, X + 1)


def test_a_large_result_of_a_c_function():
    code, result = code_of(lambda x: (x + 1, ct.asarray(7))), room_for_a_result(8)
    native = CFunction(Executable(code.graph, bound=code.bound, aligned_results=False), [X.size], on_failure=-1)
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 3)(native.address)
    assert [call(length, X.ctypes.data, result.ctypes.data, None) for length in (3, X.size)] == [-1, 7]
    assert np.array_equal(result, X + 1)
