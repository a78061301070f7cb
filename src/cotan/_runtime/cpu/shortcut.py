"""A native function that stands in front of a Python one, and runs a compiled program if its own tests pass.

It reads Python's objects, tests them, feeds the program and builds the result with no bytecode and no temporary arrays.
Any other call goes on to the Python function.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._codegen.llvm.builder import F64, I1, I8, I32, I64, PTR, VOID, Function, Module, Val
from cotan._ir.dtypes import BOOL, FLOAT64, INT64
from cotan._runtime.cpu import dispatch, engine
from cotan._runtime.cpu.dispatch import array_fields, class_of
from cotan._runtime.cpu.entry import function_maker, table_words
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.native import decref, incref
from cotan._support.private_apis import TUPLE_ITEMS_OFFSET

_NAME = "cotan_shortcut"
_EQUAL = 2  # Py_EQ
_MOST_OWNED = 256
PYTHON_NUMBERS = FLOAT64, INT64, BOOL


@functools.cache
def _loaded(ir: str) -> tuple[Callable[[tuple], Callable[..., Any]], engine.Library]:
    """The code holds no address and no size, so functions that are called alike share it, and it stays."""
    library = engine.load_beside_runtime(ir)
    return function_maker(library.address(_NAME), takes_keywords=True), library


class Shortcut:
    """Writes one. Call the tests, then a `feed` for each input, `run`, and `finish`. A `Val` is a Python object.

    For a program from one array to another, in front of `f`:

        native = Shortcut(executable, 1, f)
        native.feed_array(native.argument(0))
        native.run()
        quick = native.finish(native.array_result(0))
    """

    def __init__(self, executable: Executable, count: int, otherwise: Callable[..., Any]) -> None:
        self._inputs, self._outputs = executable.inputs, executable.printed.program.outputs
        self._objects: list[Any] = [table_words(executable.entry), executable.entry, otherwise]
        self._bound, self._module = executable.bound, Module()
        self._fn = fn = Function(self._module, PTR)
        self._owner, self._args, self._count, self._keywords = (fn.parameter(type) for type in (PTR, PTR, I64, PTR))
        self._miss, self._end = fn.label(), fn.label()
        self._result, self._is_miss = fn.variable(fn.const(0, PTR)), fn.variable(fn.const(0, I1))
        # A stack of the references to drop at the end.
        self._owned, self._owned_count = fn.alloca(f"[{_MOST_OWNED} x ptr]"), fn.variable(fn.const(0))
        self._room = _MOST_OWNED
        self._buffers = fn.alloca(f"[{len(self._inputs) + len(self._outputs)} x ptr]")
        self._sizes: dict[int, Val] = {}
        self._spans: dict[str, tuple[Val, Val]] = {}  # the memory of each array that is fed
        self._fed = 0
        self.require(self._count.eq(count) & self._keywords.eq(0))

    @property
    def is_too_long(self) -> bool:
        return self._room < 0

    def _own(self, reference: Val, on_error: str) -> Val:
        self._fn.jump_if(reference.eq(0), on_error)
        self._owned.offset(count := self._owned_count.get(), PTR).store(reference)
        self._owned_count.set(count + 1)
        self._room -= 1
        return reference

    def _held(self, at: int) -> Val:
        return self._owner.offset(TUPLE_ITEMS_OFFSET + 8 * at).load(PTR)

    def constant(self, value: Any) -> Val:
        self._objects.append(value)
        return self._held(len(self._objects) - 1)

    def argument(self, at: int) -> Val:
        return self._args.offset(at, PTR).load(PTR)

    def attribute(self, x: Val, name: str) -> Val:
        return self._own(self._fn.call("PyObject_GetAttr", PTR, x, self.constant(sys.intern(name))), self._miss)

    def item(self, x: Val, key: Val) -> Val:
        return self._own(self._fn.call("PyObject_GetItem", PTR, x, key), self._miss)

    def length(self, x: Val) -> Val:
        count = self._fn.call("PyObject_Size", I64, x)
        self.require(count >= 0)
        return self._own(self._fn.call("PyLong_FromSsize_t", PTR, count), self._miss)

    def type_of(self, x: Val) -> Val:
        return class_of(x)

    def require(self, holds: Val) -> None:
        self._fn.jump_if(~holds, self._miss)

    def require_equal(self, a: Val, b: Val) -> None:
        self.require(self._fn.call("PyObject_RichCompareBool", I32, a, b, self._fn.const(_EQUAL, I32)).eq(1))

    def require_absent(self, key: Val, mapping: Val) -> None:
        self.require(self._fn.call("PyDict_Contains", I32, mapping, key).eq(0))

    def require_writeable(self, array: Val) -> None:
        self.require((array_fields(array).at("flags").load(I32) & dispatch.WRITEABLE).ne(0))

    def require_apart(self, a: Val, b: Val) -> bool:
        """Of two arrays that have been fed. False if one has not."""
        if a.text not in self._spans or b.text not in self._spans:
            return False
        (start, end), (other_start, other_end) = self._spans[a.text], self._spans[b.text]
        self.require((end <= other_start) | (other_end <= start))
        return True

    def integer(self, x: Val) -> Val:
        """A Python int as a machine word."""
        overflow = self._fn.variable(self._fn.const(0, I32))
        value = self._fn.call("PyLong_AsLongLongAndOverflow", I64, x, overflow.address)
        self.require(overflow.get().eq(0))
        return value

    def _feed(self, data: Val, lengths: Sequence[Val]) -> None:
        for length, axis in zip(lengths, self._inputs[self._fed][1], strict=True):
            expected = self._sizes.setdefault(~axis, length) if axis < 0 else self.integer(self.constant(axis))
            self.require(length.eq(expected))
        self._buffers.offset(self._fed, PTR).store(data)
        self._fed += 1

    def _lengths(self, x: Val, dtype: np.dtype, rank: int) -> list[Val]:
        """Those of an array that compiled code could read as it is."""
        fields = array_fields(x)
        self.require(class_of(x).eq(self.constant(np.ndarray)))
        is_direct = (fields.at("flags").load(I32) & dispatch.DIRECT).eq(dispatch.DIRECT)
        self.require(is_direct & fields.at("rank").load(I32).eq(rank))
        with self._fn.when(fields.dtype.ne(wanted := self.constant(dtype))):  # as after pickling
            self.require(self._fn.call("PyArray_EquivTypes", I8, fields.dtype, wanted).ne(0))
        return [fields.dims.offset(axis, I64).load(I64) for axis in range(rank)]

    def require_same_array(self, x: Val, expected: np.ndarray) -> None:
        fields = array_fields(self.constant(expected))
        for axis, length in enumerate(self._lengths(x, expected.dtype, expected.ndim)):
            self.require(length.eq(fields.dims.offset(axis, I64).load(I64)))
        count = self.integer(self.constant(expected.nbytes))
        self.require(self._fn.call("memcmp", I32, array_fields(x).data, fields.data, count).eq(0))

    def feed_array(self, x: Val) -> None:
        (dtype, axes), fields = self._inputs[self._fed], array_fields(x)
        lengths = self._lengths(x, dtype, len(axes))
        start = fields.data.convert("ptrtoint", I64)
        self._spans[x.text] = start, start + functools.reduce(Val.__mul__, lengths, self._fn.const(dtype.itemsize))
        self._feed(fields.data, lengths)

    def feed_bound(self) -> None:
        """The program's own constants, which come last and need no test."""
        for array in self._bound:
            self._buffers.offset(self._fed, PTR).store(array_fields(self.constant(array)).data)
            self._fed += 1

    def feed_number(self, x: Val, kind: type) -> None:
        """`kind` is its class, which has been tested: `float`, `int` or one of NumPy's."""
        place = self._fn.alloca("[2 x i64]", align=16)
        if issubclass(kind, np.generic):
            self._fn.call("PyArray_ScalarAsCtype", VOID, x, place)
        else:
            place.store(self._fn.call("PyFloat_AsDouble", F64, x) if kind is float else self.integer(x))
        self._feed(place, [])

    def feed_size(self, x: Val) -> None:
        """An int that stands for an input of the shape `[x, 0]`."""
        self._feed(self._buffers, [self.integer(x), self._fn.const(0)])

    def run(self, scalars_as_arrays: bool = False) -> None:
        fn, table = self._fn, dispatch.table_of(self._owner)
        sizes = fn.alloca(f"[{len(self._sizes)} x i64]")
        dims = fn.alloca(f"[{sum(len(y.shape) for y in self._outputs)} x i64]")
        for at, size in self._sizes.items():
            sizes.offset(at, I64).store(size)
        self.require(fn.call(table.shapes, I32, sizes, dims).ne(0))
        self._made: list[Val] = []
        for at, output in enumerate(self._outputs):
            if output.shape or scalars_as_arrays:
                made = self._own(fn.call(dispatch.NEW_RESULT, PTR, table.pointer, fn.const(at), dims), self._end)
                data, dims = array_fields(made).data, dims.offset(len(output.shape), I64)
            else:
                made = data = fn.alloca("[2 x i64]", align=16)
            self._buffers.offset(self._fed + at, PTR).store(data)
            self._made.append(made)
        context = fn.call(dispatch.ACQUIRE, PTR, table.pointer)
        fn.jump_if(context.eq(0), self._end)
        has_succeeded = fn.call(dispatch.EXECUTE, I1, table.pointer, context, self._buffers, sizes)
        fn.call(dispatch.RELEASE, VOID, table.pointer, context, has_succeeded)
        fn.jump_if(~has_succeeded, self._end)

    def array_result(self, at: int) -> Val:
        return self._made[at]

    def number_result(self, at: int, is_pythons: bool) -> Val:
        fn, data, dtype = self._fn, self._made[at], self._outputs[at].dtype
        if not is_pythons:
            number = fn.call("PyArray_Scalar", PTR, data, self.constant(dtype), fn.const(0, PTR))
        elif dtype == BOOL:
            return data.load(I8).ne(0).select(self.constant(True), self.constant(False))
        elif dtype == INT64:
            number = fn.call("PyLong_FromLongLong", PTR, data.load(I64))
        else:
            number = fn.call("PyFloat_FromDouble", PTR, data.load(F64))
        return self._own(number, self._end)

    def tuple_of(self, items: Sequence[Val]) -> Val:
        return self._filled("PyTuple", items)

    def list_of(self, items: Sequence[Val]) -> Val:
        return self._filled("PyList", items)

    def _filled(self, kind: str, items: Sequence[Val]) -> Val:
        fn = self._fn
        made = self._own(fn.call(f"{kind}_New", PTR, fn.const(len(items))), self._end)
        for at, item in enumerate(items):
            fn.call(f"{kind}_SetItem", I32, made, fn.const(at), incref(item))
        return made

    def set_first(self, cell: list[Any], item: Val) -> None:
        status = self._fn.call("PyList_SetItem", I32, self.constant(cell), self._fn.const(0), incref(item))
        self._fn.jump_if(status.ne(0), self._end)

    def finish(self, result: Val) -> Callable[..., Any]:
        fn = self._fn
        self._result.set(incref(result))
        fn.jump(self._end)
        fn.enter(self._miss)
        # Python will meet the error again, but not an interrupt.
        with fn.when(fn.call("PyErr_Occurred", PTR).ne(0)):
            fn.jump_if(fn.call("PyErr_ExceptionMatches", I32, self.constant(Exception)).eq(0), self._end)
            fn.call("PyErr_Clear", VOID)
        self._is_miss.set(1)
        fn.enter(self._end)
        with fn.loop(0, self._owned_count.get()) as at:
            decref(self._owned.offset(at, PTR).load(PTR))
        with fn.when(self._is_miss.get()):
            fn.ret(fn.call("PyObject_Vectorcall", PTR, self._held(2), self._args, self._count, self._keywords))
        fn.ret(self._result.get())
        self._module.define(_NAME, fn)
        return _loaded(str(self._module))[0](tuple(self._objects))
