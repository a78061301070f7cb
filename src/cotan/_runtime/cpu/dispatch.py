"""The native entry that all programs share: it checks arguments, makes results and runs the program."""

import ctypes

from cotan._codegen.llvm.builder import F64, I1, I8, I32, I64, PTR, VOID, Module, Val
from cotan._runtime.cpu import context as contexts
from cotan._runtime.cpu import memory, process
from cotan._runtime.cpu.context import Context
from cotan._runtime.cpu.native import View, call_python, decref, define, incref, record, return_if
from cotan._support import private_apis
from cotan._support.private_apis import NONE_SYMBOL, NOT_IMPLEMENTED_SYMBOL

ENTRY = "cotan_entry"
# The parts of a call, which a `Shortcut` uses too. Each takes the table first.
NEW_RESULT = "cotan_new_result"  # ptr (i64 number, ptr dims), or null with an exception
ACQUIRE = "cotan_acquire"  # ptr (): a context, or null with an exception
EXECUTE = "cotan_execute"  # i1 (ptr context, ptr buffers, ptr sizes): false with an exception
RELEASE = "cotan_release"  # void (ptr context, i1 has_succeeded)
# Places in NumPy's table of C functions, which never change.
NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_ScalarAsCtype": 62,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
}

Table = record(
    "*shapes *main *idle "
    "arguments inputs results sizes dims slots guarded release_gil single "
    "*input_rows "  # for each input: the bound array or null, the dtype, the rank, then the axes
    "*result_rows "  # for each result: the dtype, the rank, the item size
    "*box data_offset key_offset "  # the class of results, which is `Tensor`, and where its two slots are
    "*memory_handler "
    "*on_host *raise_failure *raise_too_large *add_late_results"
)

# PyArrayObject_fields after the object's head. `rank` and `flags` are C ints, with padding.
_Array = record("*data rank *dims *strides *base *dtype flags *weak_references *buffer_info *memory_handler")
_C_CONTIGUOUS, _OWNS_DATA, _ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400
DIRECT = _C_CONTIGUOUS | _ALIGNED
_RECYCLE_FROM = 1024  # NumPy keeps smaller blocks itself


def array_fields(array: Val) -> View:
    return View(_Array, array.offset(private_apis.OBJECT_HEADER_BYTES))


def class_of(instance: Val) -> Val:
    return instance.offset(private_apis.TYPE_OFFSET).load(PTR)


class _Scratch:
    """The working arrays of one call. `held` has a reference per input, then one per result."""

    def __init__(self, table: View, context: View) -> None:
        count = table.inputs + table.results
        self.held = context.scratch
        self.buffers = self.held.offset(count, PTR)
        self.sizes = self.buffers.offset(count, PTR)
        self.dims = self.sizes.offset(table.sizes, I64)

    @staticmethod
    def words(table: View) -> Val:
        return (table.inputs + table.results) * 2 + table.sizes + table.dims


def _define_bind(module: Module) -> None:
    """Check the inputs, hold them and read their sizes. Runs no Python code, so they cannot change meanwhile."""
    with define(module, "bind", I1, PTR, PTR, PTR) as (fn, (table_pointer, context, args)):
        table = View(Table, table_pointer)
        scratch, mismatch = _Scratch(table, View(Context, context)), fn.label()
        rows = fn.variable(table.input_rows)
        with fn.loop(0, table.inputs) as index:
            row = rows.get()
            given = fn.variable((index < table.arguments).select(args.offset(index, PTR), row).load(PTR))
            with fn.when(class_of(given.get()).eq(table.box)):
                given.set(given.get().offset(table.data_offset).load(PTR))
                fn.jump_if(given.get().eq(0), mismatch)
            array = given.get()
            fn.jump_if(class_of(array).ne(fn.symbol("PyArray_Type")), mismatch)
            fields, dtype, rank = array_fields(array), row.offset(8).load(PTR), row.offset(16).load(I64)
            # Weights may be read where they lie in a model's file: no load that is printed needs an aligned address.
            needed = (index < table.arguments).select(fn.const(DIRECT, I32), _C_CONTIGUOUS)
            missing_flags = ~fields.at("flags").load(I32) & needed
            fn.jump_if((missing_flags | (fields.at("rank").load(I32) ^ rank.convert("trunc", I32))).ne(0), mismatch)
            with fn.when(fields.dtype.ne(dtype), rare=True):
                fn.jump_if(fn.call("PyArray_EquivTypes", I8, fields.dtype, dtype).eq(0), mismatch)
            with fn.loop(0, rank) as axis:
                length, code = fields.dims.offset(axis, I64).load(I64), row.offset(axis + 3, I64).load(I64)
                expected = fn.variable(code)
                with fn.when(code < 0):
                    size = scratch.sizes.offset(~code >> 1, I64)
                    expected.set((code & 1).eq(0).select(length, size.load(I64)))
                    size.store(length)
                fn.jump_if(length.ne(expected.get()), mismatch)
            scratch.held.offset(index, PTR).store(incref(array))
            scratch.buffers.offset(index, PTR).store(fields.data)
            rows.set(row.offset(rank + 3, I64))
        fn.ret(fn.call(table.shapes, I32, scratch.sizes, scratch.dims).ne(0))
        fn.enter(mismatch)
        fn.ret(fn.const(0, I1))


def axis_code(size: int, first_use: bool) -> int:
    """How an input row spells symbolic size number `size`. A fixed axis is spelt as its length.

    Inputs of the shapes `[n, 3]` and `[n]` are `[~1, 3]` and `[~0]`: the first use sets `n`, and the second must match.
    """
    return ~(2 * size + 1) if first_use else ~(2 * size)


def _new_array(dtype: Val, rank: Val, dims: Val, data: Val, flags: int) -> Val:
    fn = dtype.fn
    null = fn.const(0, PTR)
    args = incref(dtype), rank.convert("trunc", I32), dims, null, data, fn.const(flags, I32), null
    return fn.call("PyArray_NewFromDescr", PTR, fn.symbol("PyArray_Type"), *args)


def _define_large_array(module: Module) -> None:
    with define(module, "large_array", PTR, PTR, PTR, I64, PTR, F64) as (fn, parameters):
        table_pointer, dtype, rank, dims, size = parameters
        table, data = View(Table, table_pointer), fn.variable(fn.const(0, PTR))
        with fn.when(size <= process.view(fn).memory_limit.convert("sitofp", F64)):
            data.set(fn.call(memory.TAKE_RESULT, PTR, size.convert("fptosi", I64), table.guarded))
        with fn.when(data.get().eq(0)):
            fn.ret(call_python(table.raise_too_large, dtype, rank, dims.convert("ptrtoint", I64)))
        array = _new_array(dtype, rank, dims, data.get(), WRITEABLE)
        with fn.when(array.eq(0)):
            fn.call(memory.FREE_RESULT, VOID, array, data.get(), fn.const(0))
            fn.ret(array)
        # Installing the handler through NumPy would set a context variable twice for each call.
        fields = array_fields(array)
        fields.at("flags").store(fields.at("flags").load(I32) | _OWNS_DATA)
        fields.memory_handler = incref(table.memory_handler)
        fn.ret(array)


def _define_new_result(module: Module) -> None:
    with define(module, NEW_RESULT, PTR, PTR, I64, PTR) as (fn, (table_pointer, index, dims)):
        table = View(Table, table_pointer)
        row = table.result_rows.offset(index * 3, I64)
        dtype, rank = row.load(PTR), row.offset(8).load(I64)
        # A float cannot wrap round, and is exact for any size that fits in memory.
        size = fn.variable(row.offset(16).load(I64).convert("sitofp", F64))
        with fn.loop(0, rank) as axis:
            length = dims.offset(axis, I64).load(I64)
            size.set(size.get() * (length < 0).select(float("inf"), length.convert("sitofp", F64)))
        with fn.when((size.get() < _RECYCLE_FROM) & table.guarded.eq(0)):
            fn.ret(_new_array(dtype, rank, dims, fn.const(0, PTR), 0))
        fn.ret(fn.call("large_array", PTR, table_pointer, dtype, rank, dims, size.get()))


def _define_allocate(module: Module) -> None:
    with define(module, "allocate", I1, PTR, PTR) as (fn, (table_pointer, context)):
        table = View(Table, table_pointer)
        scratch = _Scratch(table, View(Context, context))
        dims = fn.variable(scratch.dims)
        with fn.loop(0, table.results) as index:
            box = fn.call("PyType_GenericAlloc", PTR, table.box, fn.const(0))
            return_if(box.eq(0), 0)
            scratch.held.offset(table.inputs + index, PTR).store(box)
            box.offset(table.key_offset).store(incref(fn.symbol(NONE_SYMBOL)))
            array = fn.call(NEW_RESULT, PTR, table_pointer, index, dims.get())
            return_if(array.eq(0), 0)
            box.offset(table.data_offset).store(array)
            scratch.buffers.offset(table.inputs + index, PTR).store(array_fields(array).data)
            dims.set(dims.get().offset(table.result_rows.offset(index * 3 + 1, I64).load(I64), I64))
        fn.ret(fn.const(1, I1))


def _define_execute(module: Module) -> None:
    with define(module, EXECUTE, I1, PTR, PTR, PTR, PTR) as (fn, (table_pointer, pointer, buffers, sizes)):
        table, context, thread = View(Table, table_pointer), View(Context, pointer), fn.variable(fn.const(0, PTR))
        context.next_signal_check = 0
        with fn.when(table.release_gil.ne(0)):
            thread.set(fn.call("PyEval_SaveThread", PTR))
        status = fn.call(table.main, I32, pointer, buffers, sizes)
        with fn.when(table.release_gil.ne(0)):
            fn.call("PyEval_RestoreThread", VOID, thread.get())
        return_if(status.eq(0) & context.failed.eq(0), 1)
        with fn.when(context.raised.eq(0)):
            call_python(table.raise_failure, context.failed, context.site, context.a, context.b)
        fn.ret(fn.const(0, I1))


def _define_run(module: Module) -> None:
    """Gives what the entry returns. References that it takes are left in the context."""
    with define(module, "run", PTR, PTR, PTR, PTR) as (fn, (table_pointer, pointer, args)):
        table, context = View(Table, table_pointer), View(Context, pointer)
        with fn.when(~fn.call("bind", I1, table_pointer, pointer, args)):
            fn.ret(incref(fn.symbol(NOT_IMPLEMENTED_SYMBOL)))
        return_if(~fn.call("allocate", I1, table_pointer, pointer), 0)
        scratch = _Scratch(table, context)
        return_if(~fn.call(EXECUTE, I1, table_pointer, pointer, scratch.buffers, scratch.sizes), 0)
        boxes = scratch.held.offset(table.inputs, PTR)
        with fn.when(table.single.ne(0) & table.results.ne(0)):
            fn.ret(incref(boxes.load(PTR)))
        results = fn.call("PyTuple_New", PTR, table.results)
        return_if(results.eq(0), 0)
        with fn.loop(0, table.results) as index:
            fn.call("PyTuple_SetItem", I32, results, index, incref(boxes.offset(index, PTR).load(PTR)))
        return_if(context.state.eq(0), results)
        extended = call_python(table.add_late_results, results, context.state)
        decref(results)
        fn.ret(extended)


def _define_contexts(module: Module) -> None:
    """The GIL guards the list of idle ones."""
    with define(module, ACQUIRE, PTR, PTR) as (fn, (table_pointer,)):
        table, shared = View(Table, table_pointer), process.view(fn)
        with fn.when(shared.calls.eq(0)):
            shared.threads = shared.wanted_threads
        idle = View(Context, table.idle)
        with fn.when(idle.pointer.ne(0)), fn.when(idle.threads.ne(shared.threads)):
            fn.call(contexts.FREE, VOID, idle.pointer)
            table.idle = 0
        with fn.when(table.idle.eq(0)):
            table.idle = fn.call(contexts.NEW, PTR, table.slots, table.guarded, _Scratch.words(table))
            with fn.when(table.idle.eq(0)):
                fn.ret(fn.call("PyErr_NoMemory", PTR))
        context = View(Context, table.idle)
        table.idle, context.next_idle, context.on_host = context.next_idle, 0, table.on_host
        shared.calls += 1
        fn.ret(context.pointer)

    with define(module, RELEASE, VOID, PTR, PTR, I1) as (fn, (table_pointer, pointer, has_succeeded)):
        table, context, shared = View(Table, table_pointer), View(Context, pointer), process.view(fn)
        shared.calls = (shared.calls - 1).intrinsic("smax", 0)  # a fork from within the call zeroes the count
        decref(context.state)
        context.state = 0
        # A failed call may have taken all the memory there is. Guard pages must fit the next call's sizes.
        with fn.when(~has_succeeded | table.guarded.ne(0)):
            fn.call(contexts.FREE, VOID, pointer)
            fn.ret()
        context.next_idle, table.idle = table.idle, pointer


def table_of(owner: Val) -> View:
    """The `self` of an entry is a tuple that starts with an array over the table."""
    return View(Table, array_fields(owner.offset(private_apis.TUPLE_ITEMS_OFFSET).load(PTR)).data)


def _define_entry(module: Module) -> None:
    """A METH_FASTCALL function."""
    with define(module, ENTRY, PTR, PTR, PTR, I64) as (fn, (owner, args, count)):
        table = table_of(owner)
        with fn.when(count.ne(table.arguments)):
            fn.ret(incref(fn.symbol(NOT_IMPLEMENTED_SYMBOL)))
        context = fn.call(ACQUIRE, PTR, table.pointer)
        return_if(context.eq(0), 0)
        result = fn.call("run", PTR, table.pointer, context, args)
        held = View(Context, context).scratch
        with fn.loop(0, table.inputs + table.results) as index:
            decref(held.offset(index, PTR).load(PTR))
            held.offset(index, PTR).store(fn.const(0, PTR))
        fn.call(RELEASE, VOID, table.pointer, context, result.ne(0))
        fn.ret(result)


def define_dispatch(module: Module) -> None:
    for name in ("PyArray_Type", NONE_SYMBOL, NOT_IMPLEMENTED_SYMBOL):
        module.add_global(name, "external global i8")
    _define_bind(module)
    _define_large_array(module)
    _define_new_result(module)
    _define_allocate(module)
    _define_execute(module)
    _define_contexts(module)
    _define_run(module)
    _define_entry(module)


def numpy_symbols() -> dict[str, int]:
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(private_apis.numpy_api_capsule(), None)
    return {name: table[index] for name, index in NUMPY_API.items()}
