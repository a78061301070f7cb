"""The CPU runtime, driven by small programs written with the IR builder."""

import ctypes
import gc
import os
import pickle
import subprocess
import sys
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from cotan._codegen import abi
from cotan._codegen.llvm.builder import F16, F32, F64, I32, I64, PTR, VOID, Module
from cotan._runtime.cpu import cache, codegen, engine, pool, process
from cotan._runtime.cpu.entry import make_entry
from cotan._runtime.cpu.native import atomic_update, define, return_if
from cotan._runtime.cpu.system import system
from tests.support.interrupts import interrupted
from tests.support.paths import ROOT
from tests.support.systems import CRASH_QUIETLY, FAULT_CODES, IS_WINDOWS, let_everyone_write, needs_fork

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
N = ~0
WORDS = (np.dtype(np.int64), (N,))


class Box:
    __slots__ = ("_data", "_key")


class Failure(Exception):
    pass


def boxed(array):
    box = Box()
    box._data = array
    return box


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = pool.thread_count()
    yield
    pool.set_thread_count(count)


def program(body, dims=lambda n: [n], guard=lambda n: n >= 0):
    """IR whose main is `body(fn, context, buffer, n)`, where `buffer(i)` is a data pointer and `n` is size 0."""
    module = Module()
    with define(module, abi.SHAPES, I32, PTR, PTR) as (fn, (sizes, lengths)):
        n = sizes.load(I64)
        for axis, length in enumerate(dims(n)):
            lengths.offset(axis, I64).store(fn.index(length))
        fn.ret(guard(n).convert("zext", I32))
    with define(module, abi.MAIN, I32, PTR, PTR, PTR) as (fn, (context, buffers, sizes)):
        body(fn, context, lambda i: buffers.offset(i, PTR).load(PTR), sizes.load(I64))
        fn.ret(fn.call(abi.FAILED, I32, context))
    return str(module)


def entry(ir, inputs=(WORDS,), results=((np.int64, 1),), on_host=None, target=None, **options):
    library = engine.load(ir, target or engine.host_target())
    return make_entry(library, inputs, results, 2, on_host, Failure, Box, **{"single": True, **options})


def word(pointer, index):
    return pointer.offset(index, I64)


def words(*numbers):
    return np.array(numbers, np.int64)


def add(fn, context, buffer, n):
    with fn.loop(0, n) as i:
        word(buffer(2), i).store(word(buffer(0), i).load(I64) + word(buffer(1), i).load(I64))


def adder(**options):
    return entry(program(add, guard=lambda n: n.ne(13)), [WORDS, WORDS], **options)


def run_parallel(fn, context, name, chunks, data, body):
    """Run `body(task, context, data, chunk, thread)` for each chunk."""
    with define(fn.module, name, VOID, PTR, I64, I64) as (task, (args, chunk, thread)):
        body(task, args.load(PTR), word(args, 1).load(PTR), chunk, thread)
    args = fn.alloca("[2 x ptr]")
    args.store(context)
    word(args, 1).store(data)
    fn.call(abi.PARALLEL, VOID, context, fn.symbol(name), args, fn.index(chunks))


def in_new_process(code, **environment):
    paths = os.pathsep.join([str(ROOT), *sys.path])
    command = [sys.executable, "-c", f"from tests.runtime.cpu.test_runtime import *\n{code}"]
    environment = {**os.environ, "PYTHONPATH": paths, **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


# Targets and code


@pytest.mark.parametrize(
    ("cpu", "triple", "expected"),
    [
        (None, X86, (16, 16, False, False)),
        ("x86-64", X86, (16, 16, False, False)),
        ("sandybridge", X86, (16, 16, False, False)),
        ("haswell", X86, (32, 16, True, False)),
        ("skylake-avx512", X86, (64, 32, True, True)),
        (None, ARM, (16, 32, True, False)),
        ("neoverse-v1", ARM, (16, 32, True, False)),
        ("haswell", "x86_64-pc-windows-msvc-elf", (32, 16, True, False)),
        ("haswell", "x86_64-w64-windows-gnu", (32, 16, True, False)),
        ("apple-m1", "arm64-apple-darwin", (16, 32, True, False)),
    ],
)
def test_named_targets(cpu, triple, expected):
    target = engine.target_for(cpu, triple)
    assert (target.vector_bytes, target.registers, target.has_fma, target.has_masks) == expected
    assert abi.MAIN.encode() in codegen.compile_object(program(add), target)
    assert f"{abi.MAIN}:" in codegen.assembly(program(add), target)


@pytest.mark.parametrize(("cpu", "triple"), [("fast", X86), ("i486", X86), ("haswell", ARM), (None, "riscv64")])
def test_unknown_targets_are_refused(cpu, triple):
    with pytest.raises(ValueError, match=cpu or triple):
        engine.target_for(cpu, triple)


def test_cpu_from_the_environment(monkeypatch):
    monkeypatch.setenv("COTAN_CPU", "Generic")
    assert engine.host_target().vector_bytes == 16
    assert adder()(words(1), words(2))._data == [3]
    monkeypatch.setenv("COTAN_CPU", "fast")
    with pytest.raises(ValueError, match="COTAN_CPU.*'fast'"):
        engine.host_target()


@pytest.mark.parametrize(
    ("source", "result", "opcode"), [(F16, F32, "fpext"), (F32, F16, "fptrunc"), (F64, F16, "fptrunc")]
)
def test_half_conversions_on_the_baseline(source, result, opcode):
    def convert(fn, context, buffer, n):
        with fn.loop(0, n) as i:
            buffer(1).offset(i, result).store(buffer(0).offset(i, source).load(source).convert(opcode, result))

    before, after = np.dtype(f"f{source.bits // 8}"), np.dtype(f"f{result.bits // 8}")
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(before)
        ties = x[:-1] / 2 + x[1:] / 2
        edges = np.array([65519.99, 65520, 1e30, 1e-30]).astype(before)
        x = np.concatenate([x, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
        expected = x.astype(after)
    actual = entry(program(convert), [(before, (N,))], [(after, 1)], target=engine.target_for(None))(x)._data
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


def test_libm_resolves():
    module = Module()
    with define(module, "root", F64, F64) as (fn, (x,)):
        fn.ret(fn.call("cbrt", F64, x))
    library = engine.load(str(module), engine.host_target())
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("root"))(8.0) == 2.0


def test_a_library_outlives_those_loaded_beside_it():
    kept = [[adder() for _ in range(7)][3] for _ in range(5)]
    gc.collect()
    assert [f(words(1), words(2))._data[0] for f in kept] == [3] * 5


def test_a_frame_of_many_pages_on_a_new_thread():
    """Windows faults unless each page of the stack is touched in turn."""

    def deep(fn, context, buffer, n):
        lowest = fn.alloca("[300000 x i8]", 64)
        fn.do(f"store volatile {n}, {lowest}")
        buffer(1).store(fn.emit(I64, f"load volatile i64, {lowest}"))

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(entry(program(deep)), words(0, 0, 0)).result()._data[0] == 3


def test_the_clock_counts_nanoseconds_across_a_sleep():
    def timed(fn, context, buffer, n):
        start = system.nanoseconds(fn)
        system.sleep(fn, 20_000)
        buffer(1).store(system.nanoseconds(fn) - start)

    f, start = entry(program(timed)), time.perf_counter_ns()
    assert 15_000_000 < f(words(0))._data[0] <= time.perf_counter_ns() - start


# The disk cache


def test_cache_hits_and_recovers(tmp_path, monkeypatch):
    engine.runtime()
    monkeypatch.setenv("COTAN_CACHE_DIR", str(tmp_path))

    def from_disk(target=None):
        return engine.load(program(add), target or engine.host_target()).from_disk

    assert [from_disk(), from_disk()] == [False, True]
    (file,) = tmp_path.glob("*/*")
    assert IS_WINDOWS or file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0
    for damaged in b"", file.read_bytes()[:-1], file.read_bytes()[:-1] + b"\xff":
        file.write_bytes(damaged)
        assert [from_disk(), from_disk()] == [False, True]
    assert not from_disk(engine.target_for(None))
    let_everyone_write(file)
    assert [from_disk(), from_disk()] == [False, True]
    if not IS_WINDOWS:  # where the file's own permissions decide
        let_everyone_write(file.parent)
        assert [from_disk(), from_disk()] == [False, False]
    monkeypatch.setenv("COTAN_CACHE_DIR", str(file / "not-a-folder"))
    assert [from_disk(), from_disk()] == [False, False]


def test_cache_evicts_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("COTAN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "FOLDER_BYTES", 3500)
    for age, key in enumerate(["a1", "a2", "a3"]):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / "objects-a" / key, (age, age))
    assert cache.read("a1") == bytes(1000)
    cache.write("a4", bytes(1000))
    cache.write("a5", bytes(4000))
    assert sorted(file.name for file in tmp_path.glob("*/*")) == ["a1", "a3", "a4"]


def test_cache_is_written_while_another_entry_is_open(tmp_path, monkeypatch):
    monkeypatch.setenv("COTAN_CACHE_DIR", str(tmp_path / "Łódź 東京"))
    monkeypatch.setattr(cache, "FOLDER_ENTRIES", 1)
    cache.write("a1", b"\r\n\x1a\n")
    with next(tmp_path.glob("*/*/a1")).open("rb"):
        cache.write("a1", b"\r\n\x1a\n")
        assert cache.read("a1") == b"\r\n\x1a\n"
        cache.write("a2", b"new")
    assert cache.read("a2") == b"new" and not list(tmp_path.glob("*/*/*.*"))


# The entry


@pytest.mark.parametrize("size", [0, 1, 8, 1000, 300_000])
@pytest.mark.parametrize("release_gil", [False, True])
def test_entry_takes_arrays_and_boxes(size, release_gil):
    x = np.arange(size)
    (result,) = adder(single=False, release_gil=release_gil)(x, boxed(2 * x))
    assert type(result) is Box and result._key is None
    assert result._data.flags.owndata and result._data.flags.c_contiguous and result._data.flags.writeable
    np.testing.assert_array_equal(result._data, 3 * x, strict=True)


def test_entry_declines_what_does_not_fit():
    f, x = adder(), np.arange(4)
    unaligned = np.zeros(33, np.uint8)[1:].view(np.int64)
    arrays = [x.astype("f8"), x.astype(">i8"), x.view("m8[s]"), x[:3], x[None], np.arange(8)[::2], unaligned]
    for wrong in [*arrays, np.ma.array(x), list(x), None, Box(), boxed(None), boxed(boxed(x))]:
        assert f(x, wrong) is f(wrong, x) is NotImplemented
    assert f() is f(x) is f(x, x, x) is f(np.arange(13), np.arange(13)) is NotImplemented
    for equivalent in x.astype(np.longlong), pickle.loads(pickle.dumps(x)):
        np.testing.assert_array_equal(f(x, equivalent)._data, 2 * x)


def test_entry_checks_fixed_axes_and_extension_dtypes():
    f = entry(program(lambda *_: None, lambda n: [n, 2]), [(ml_dtypes.bfloat16, (3, N, N))], [(bool, 0), (bool, 2)])
    assert f(np.zeros((3, 5, 5), ml_dtypes.bfloat16))._data.shape == ()
    for shape in (2, 5, 5), (3, 5, 4):
        assert f(np.zeros(shape, ml_dtypes.bfloat16)) is NotImplemented
    for dtype in "f2", "u2", "V2":
        assert f(np.zeros((3, 5, 5), dtype)) is NotImplemented


def test_bound_arrays_stand_for_the_last_inputs():
    f = adder(bound=[words(10, 20)])
    assert list(f(words(1, 2))._data) == [11, 22]
    assert f(words(1)) is NotImplemented


def test_large_results_are_aligned_recycled_and_resizable():
    f, x = adder(), np.arange(100_000)
    first, second = f(x, x)._data, f(x, -x)._data
    address = first.ctypes.data
    assert address % 64 == 0 and not np.shares_memory(first, second)
    del first
    third = f(x, x)._data
    assert third.ctypes.data == address
    for size in 200_000, 5, 3:
        third.resize(size, refcheck=False)
        np.testing.assert_array_equal(third[:100_000], 2 * x[:size])


def test_dead_results_are_kept_within_a_bound(monkeypatch):
    f = adder()
    monkeypatch.setattr(process.state, "spare_limit", 1 << 20)
    for size in range(10_000, 200_000, 10_000):
        f(np.arange(size), np.arange(size))
        assert process.state.spare_bytes <= 1 << 20


@pytest.mark.parametrize("shape", [[1 << 40, 1 << 40], [1 << 50, 1], [-1, 0]])
def test_absurd_results_raise_memory_error(shape):
    with pytest.raises(MemoryError, match=str(shape[0])):
        entry(program(lambda *_: None, lambda n: shape), results=[(np.int64, 2)])(words())


def test_calls_leak_nothing():
    f, g, x, box = adder(single=False), entry(program(call_host), on_host=lambda *_: []), words(1), boxed(words(2))
    counted = x, box, box._data, x.dtype, Box
    f(x, box), g(x)
    gc.collect()
    before = [sys.getrefcount(item) for item in counted]
    tracemalloc.start()
    for _ in range(2000):
        f(x, box), f(x, None), g(x)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 2000
    assert [sys.getrefcount(item) for item in counted] == before


# Slots


def history(fn, context, buffer, n):
    """Grow slot 1 through the sizes given. Each result is the pointer, or 0 if the contents were lost."""
    with fn.loop(0, n) as i:
        size = word(buffer(0), i).load(I64)
        data = fn.call(abi.RESERVE, PTR, context, fn.const(1), size)
        return_if(data.eq(0), 1)
        word(buffer(1), i).store(data.convert("ptrtoint", I64))
        with fn.when(size > 0):
            data.offset(size - 8).store(size)
        with fn.loop(0, i) as j:
            earlier = word(buffer(0), j).load(I64)
            with fn.when(earlier > 0), fn.when(data.offset(earlier - 8).load(I64).ne(earlier)):
                word(buffer(1), i).store(fn.const(0))


@pytest.mark.parametrize("debug", ["", "guard"])
def test_slots_grow_and_keep_their_contents(debug, monkeypatch):
    monkeypatch.setenv("COTAN_DEBUG", debug)
    f = entry(program(history))
    pointers = f(words(0, 8, 72, 5000, 300_000, 400_000, 3 << 20, 20 << 20))._data
    assert pointers.all() and not (pointers % (8 if debug else 64)).any()
    assert debug or f(words(8))._data == pointers[-1]


@pytest.mark.parametrize("size", [-8, 1 << 62, (1 << 63) - 1, system.usable_memory()])
def test_failed_reservation_frees_the_slots(size):
    f = entry(program(history))
    gc.collect()
    held = process.state.held_bytes
    with pytest.raises(Failure) as caught:
        f(words(1 << 20, size))
    assert caught.value.args == (abi.OUT_OF_MEMORY, 1, size)
    assert process.state.held_bytes == held
    assert f(words(8))._data.all()


def test_dropping_a_function_frees_everything_even_in_a_cycle():
    gc.collect()
    held, cycle = process.state.held_bytes, []
    library = engine.load(program(history), engine.host_target())
    cycle.append(make_entry(library, [WORDS], [(np.int64, 1)], 2, cycle.append, Failure, Box))
    alive = weakref.ref(library)
    del library
    cycle[0](words(1 << 20))
    assert alive() and process.state.held_bytes == held + (1 << 20)
    del cycle
    gc.collect()
    assert alive() is None and process.state.held_bytes == held


def write_after_128_bytes(fn, context, buffer, n):
    word(fn.call(abi.RESERVE, PTR, context, fn.const(0), fn.const(128)), n).store(n)


def test_guard_page_stops_a_stray_write():
    code = f"""
{CRASH_QUIETLY}
f = entry(program(write_after_128_bytes))
for n in 15, 16:
    print(len(f(np.arange(n))._data), flush=True)
"""
    done = in_new_process(code, COTAN_DEBUG="guard")
    assert done.stdout == "15\n" and done.returncode in FAULT_CODES


@pytest.mark.skipif(IS_WINDOWS, reason="has no control groups")
@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000", "a/b/memory.max": "4096"},
        {
            "cgroup": "2:cpu,cpuacct:/docker/x\n1:memory:/docker/x",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "4096",
        },
    ],
)
def test_container_limits(files, tmp_path):
    for name, text in files.items():
        path = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert (system.usable_cores(tmp_path), system.usable_memory(tmp_path)) == (1, 4096)


# Threads


def count_visits(fn, context, buffer, n):
    """Run a job of each width up to n, 50 times. Result i counts the visits to chunk i."""

    def visit(task, context, counts, chunk, thread):
        atomic_update("add", word(counts, chunk), (thread < task.call(abi.THREADS, I64)).convert("zext", I64))

    with fn.loop(0, n) as i:
        word(buffer(1), i).store(fn.const(0))
    with fn.loop(0, 50), fn.loop(0, n + 1) as chunks:
        run_parallel(fn, context, "visit", chunks, buffer(1), visit)


def visits_are_right(f, n=40):
    return np.array_equal(f(np.arange(n))._data, 50 * np.arange(n, 0, -1))


def meet(fn, context, buffer, n):
    """Each chunk waits for all the others, so this ends only on n threads. Gives the thread of each chunk."""

    def wait(task, context, data, chunk, thread):
        arrivals = data.load(PTR)
        word(word(data, 1).load(PTR), chunk).store(thread)
        atomic_update("sub", arrivals, 1)
        with task.loop(0, 20_000):
            return_if(atomic_update("add", arrivals, 0).eq(0))
            system.sleep(task, 500)

    data, arrivals = fn.alloca("[2 x ptr]"), fn.variable(n)
    data.store(arrivals.address)
    word(data, 1).store(buffer(1))
    run_parallel(fn, context, "wait", n, data, wait)


@pytest.mark.parametrize("threads", [1, 2, 3, 24])
def test_every_chunk_runs_once(threads):
    f = entry(program(count_visits))
    pool.set_thread_count(threads)
    assert visits_are_right(f)
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(visits_are_right, [f] * 6))


def test_workers_sleep_and_wake_to_their_own_shares():
    f = entry(program(meet))
    pool.set_thread_count(7)
    for _ in range(2):
        assert list(f(np.arange(7))._data) == list(range(7))
        time.sleep(0.02)


def test_nested_jobs_have_contexts_of_their_own():
    def inner(task, context, place, chunk, thread):
        child = task.call(abi.CHILD, PTR, context, thread)
        place.store(task.call(abi.RESERVE, PTR, child, task.const(0), task.const(8)))

    def outer(task, context, results, chunk, thread):
        run_parallel(task, task.call(abi.CHILD, PTR, context, chunk), "inner", 2, word(results, chunk), inner)

    pool.set_thread_count(3)
    f = entry(program(lambda fn, context, buffer, n: run_parallel(fn, context, "outer", n, buffer(1), outer)))
    pointers = list(f(np.arange(3))._data)
    assert len(set(pointers)) == 3 and list(f(np.arange(3))._data) == pointers


def spin(fn, context, buffer, n):
    """Every chunk loops until told to stop, but chunk 2 fails."""

    def chunk_body(task, context, _, chunk, thread):
        child = task.call(abi.CHILD, PTR, context, thread)
        with task.when(chunk.eq(2)):
            task.call(abi.FAIL, VOID, child, task.const(7), chunk, task.const(-1))
        with task.forever() as stop:
            task.jump_if(task.call(abi.POLL, I32, child).ne(0), stop)
            system.sleep(task, 100)
        task.call(abi.FAIL, VOID, child, task.const(8), chunk, chunk)

    run_parallel(fn, context, "spin", n, buffer(0), chunk_body)


def test_first_failure_stops_the_other_tasks():
    pool.set_thread_count(3)
    with pytest.raises(Failure) as caught:
        entry(program(spin))(np.arange(3))
    assert caught.value.args == (7, 2, -1)


@pytest.mark.parametrize("chunks", [1, 2])
def test_ctrl_c_interrupts_a_loop(chunks):
    f = entry(program(spin))
    pool.set_thread_count(2)
    with interrupted():
        f(np.arange(chunks))


@needs_fork
def test_fork_and_exit_with_a_running_call():
    code = """
import threading
f, forever = entry(program(meet)), entry(program(spin))
print(pool.thread_count(), f(np.arange(3))._data, flush=True)
threading.Thread(target=forever, args=[np.arange(2)], daemon=True).start()
time.sleep(0.05)
if os.fork() == 0:
    print(f(np.arange(3))._data, adder()(words(1), words(2))._data, flush=True)
    os._exit(0)
os.wait()
"""
    done = in_new_process(code, COTAN_NUM_THREADS="3")
    assert (done.stdout, done.returncode) == ("3 [0 1 2]\n[0 1 2] [3]\n", 0), done.stderr


@pytest.mark.parametrize("text", ["0", "two", "-1", "100000"])
def test_bad_thread_count(text, monkeypatch):
    monkeypatch.setenv("COTAN_NUM_THREADS", text)
    process.state.wanted_threads = 0
    with pytest.raises(ValueError, match="COTAN_NUM_THREADS"):
        pool.thread_count()


# Calls to Python


def call_host(fn, context, buffer, n):
    """Keep the first input in a slot across a call to the host. Gives it back, plus the thread count."""
    kept = fn.call(abi.RESERVE, PTR, context, fn.const(0), fn.const(8))
    kept.store(buffer(0).load(I64))
    return_if(fn.call(abi.HOST, I32, context, fn.const(5), kept).ne(0), 1)
    buffer(1).store(kept.load(I64) + fn.call(abi.THREADS, I64))


@pytest.mark.parametrize("release_gil", [False, True])
def test_host_reenters_and_adds_late_results(release_gil):
    def on_host(site, address, state):
        depth = ctypes.c_int64.from_address(address).value
        pool.set_thread_count(9)
        state += [site, f(words(depth - 1))[0]._data[0] if depth else None]

    f = entry(program(call_host), on_host=on_host, single=False, release_gil=release_gil)
    pool.set_thread_count(1)
    result, *late = f(words(3))
    assert (result._data[0], late) == (3 + 1, [5, 2 + 1])
    assert f(words(0))[0]._data[0] == 9


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ValueError("from the host")])
def test_host_exception_comes_out_of_the_call(error):
    def on_host(site, address, state):
        state.append(np.zeros(1))
        raise error

    with pytest.raises(type(error)) as caught:
        entry(program(call_host), on_host=on_host)(words(1))
    assert caught.value is error


def test_inputs_outlive_their_boxes():
    def on_host(site, address, state):
        box._data = None
        state.append(alive() is not None)

    box = boxed(words(1))
    alive = weakref.ref(box._data)
    assert entry(program(call_host), on_host=on_host, single=False)(box)[1] is True
    assert alive() is None
