"""The runtime as users meet it, through `ct.jit`: threads, fork, exit, Ctrl-C, memory and the disk cache."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import cotan as ct
from cotan._runtime.cpu import engine, pool, process
from tests.support.interrupts import interrupted
from tests.support.paths import ROOT
from tests.support.systems import CRASH_QUIETLY, FAULT_CODES, needs_fork


@pytest.fixture(autouse=True)
def three_threads():
    before = pool.thread_count()
    pool.set_thread_count(3)
    yield
    pool.set_thread_count(before)


def in_new_process(code, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])} | environment
    command = [sys.executable, "-c", f"import os, sys, threading, numpy as np, cotan as ct\n{code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def held_bytes():
    """Working memory and live results."""
    gc.collect()
    return process.state.held_bytes - process.state.spare_bytes


def settle(x, rows):
    """Takes an arena, a growing history, the pool and a call into Python, and fails if a row is out of range."""

    def loss(x):
        return ct.while_loop(lambda v: v.mean() > 0.4, ct.sin, ct.tanh(x @ x.T))[rows].sum()

    return ct.sort(ct.grad(loss)(x), axis=0)


def test_many_threads_compile_call_and_fail_together():
    inputs = [np.random.default_rng(n).uniform(size=(n, 40)) for n in range(100, 164, 8)]
    shapes, rows = {"x": "n 40"}, np.array([0, 99])
    expected = [np.asarray(y) for y in map(ct.jit(lambda x: settle(x, rows), shapes=shapes), inputs)]
    shared, start = ct.jit(settle, shapes=shapes), threading.Barrier(len(inputs))

    def work(number):
        start.wait()
        for turn in range(12):
            at = (number + turn) % len(inputs)
            np.testing.assert_allclose(np.asarray(shared(inputs[at], rows)), expected[at], rtol=1e-9)
            with pytest.raises(IndexError, match=str(1000 + number)):
                shared(inputs[at], np.array([0, 1000 + number]))
        return float(ct.jit(lambda x: x.sum() + number)(np.ones(3)))

    with ThreadPoolExecutor(len(inputs)) as threads:
        assert list(threads.map(work, range(len(inputs)))) == [3 + number for number in range(len(inputs))]
    assert shared.cache_info().traces == 1


def test_threads_that_walk_nested_graphs_do_not_deadlock():
    code = """
from cotan._ir.graph import Graph, Node
from cotan._transforms.control.branch import Branch
sys.setswitchinterval(1e-5)
__import__("faulthandler").dump_traceback_later(40, exit=True)

def walk(start):
    for _ in range(3000):
        start(Branch((Graph([], [Node(Branch((Graph([], [], []),)), [], [], None)], []),))).symbols

for start in lambda op: op, lambda op: op.branches[0]:
    threading.Thread(target=walk, args=(start,)).start()
"""
    done = in_new_process(code)
    assert (done.returncode, done.stderr) == (0, "")


@needs_fork
def test_fork_while_other_threads_run_and_compile():
    code = """
import time
product, x = ct.jit(lambda x: x @ x), np.ones((300, 300))
product(x)
inside, parent = threading.Event(), os.getpid()

@ct.jit
def slow_to_trace(x):
    if os.getpid() == parent:
        inside.set()
        time.sleep(0.5)
    return x + 1

def keep_running():
    while True:
        product(x)

def keep_compiling():
    for n in range(10**6):
        ct.jit(lambda y: ct.fori_loop(0, n, lambda i, y: ct.sin(y), y))(x[0])

for work in keep_running, keep_compiling, lambda: slow_to_trace(x):
    threading.Thread(target=work, daemon=True).start()
inside.wait()
for turn in range(3):
    if (child := os.fork()) == 0:
        __import__("signal").alarm(40)
        counted = ct.fori_loop(0, 5, lambda i, y: y + turn, x[0])
        os._exit(not (product(x)[7, 7] == 300 and slow_to_trace(x)[0, 0] == 2 and counted[0] == 1 + 5 * turn))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    done = in_new_process(code, COTAN_NUM_THREADS="3")
    assert (done.returncode, done.stdout.split()) == (0, ["0"] * 3), done.stderr


def test_exit_waits_for_neither_workers_nor_a_daemon_in_an_endless_loop():
    code = """
x, running = np.ones((300, 300)), threading.Event()

@ct.jit
def endless(x):
    x = x + ct.callback(lambda x: running.set() or x, x, x)
    return ct.while_loop(lambda y: y[0, 0] < 5, lambda y: ct.tanh(y @ x), x)

threading.Thread(target=endless, args=(x,), daemon=True).start()
running.wait()
print(int(ct.jit(lambda x: x @ x)(x)[0, 0]))
"""
    done = in_new_process(code, COTAN_NUM_THREADS="3")
    assert (done.returncode, done.stdout, done.stderr) == (0, "300\n", "")


def count_to(limit, x):
    return ct.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, ct.cos(s[1])), (0, x))[1]


def stacked_to(limit, x):
    return ct.scan(lambda s, _: (s + 1, s), x, length=3, until=lambda s: count_to(limit, s).sum() > 9)[1].sum()


LANES = np.linspace(0, 1, 4096)
LOOPS = {
    "while": lambda n: count_to(n, 0.5),
    "fori": lambda n: ct.fori_loop(0, n, lambda i, x: ct.cos(x), 0.5),
    "nested": lambda n: ct.fori_loop(0, 3, lambda i, x: count_to(n, x), 0.5),
    "short inner loops": lambda n: ct.fori_loop(0, n, lambda i, x: count_to(i % 3, x), 0.5),
    "threaded kernels": lambda n: count_to(n, ct.ones((400, 400))).sum(),
    "vmap": lambda n: ct.vmap(lambda x: count_to(n, x))(LANES).sum(),
    "vmap, lane by lane": lambda n: ct.vmap(lambda x: stacked_to(n, x + LANES[:100]))(LANES[:64]).sum(),
    "vmap, last lane alone": lambda n: ct.vmap(count_to)(ct.where(LANES == 1, n, 0), LANES).sum(),
    "checkpointed gradient": lambda n: ct.grad(lambda x: ct.fori_loop(0, n, lambda i, x: ct.cos(x), x, checkpoints=4))(
        0.5
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_ctrl_c_interrupts(name):
    f = ct.jit(LOOPS[name])
    before = float(f(np.int64(3)))
    with interrupted():
        f(np.int64(1 << 50))
    assert float(f(np.int64(3))) == before


def squared(x):
    return ct.zeros((x.shape[0], x.shape[0])) + x.sum()


@pytest.mark.parametrize(
    "function",
    [squared, lambda x: ct.sort(squared(x)).sum(), lambda x: ct.sort(ct.zeros(x.shape[0] ** 2) + x.sum()).sum()],
    ids=["result", "temporary", "one axis"],
)
def test_sizes_too_large_or_that_overflow(function):
    f = ct.jit(function, shapes={"x": "n 0"})
    for n in 1 << 24, 1 << 31, 1 << 32, (1 << 32) + 1, 1 << 59:  # some of the byte counts wrap round to small ones
        with pytest.raises(MemoryError):
            f(np.empty((n, 0)))
    assert not np.asarray(f(np.empty((3, 0)))).any()


def test_a_data_dependent_size_that_overflows():
    f = ct.jit(lambda counts: ct.sort(ct.repeat(ct.ones(1), counts)).sum())
    for count in 1 << 45, 1 << 61, (1 << 61) + 1:
        with pytest.raises(MemoryError):
            f(np.array([count]))
    assert f(np.array([5])) == 5


@contextmanager
def memory_limited_to(spare):
    engine.runtime()
    before, process.state.memory_limit = process.state.memory_limit, process.state.held_bytes + spare
    try:
        yield
    finally:
        process.state.memory_limit = before


@pytest.mark.parametrize("mapped", [False, True])
def test_an_endless_history_raises_and_gives_its_memory_back(mapped):
    def loss(x, n):
        return count_to(n, x).sum()

    gradient = ct.jit(ct.vmap(ct.grad(loss), (0, None)) if mapped else ct.grad(loss))
    x, held = np.linspace(0, 1, 512), held_bytes()
    with memory_limited_to(32 << 20), pytest.raises(MemoryError, match="checkpoints="):
        gradient(x, np.int64(1 << 60))
    assert held_bytes() <= held + (1 << 16)
    np.testing.assert_allclose(np.asarray(gradient(x, np.int64(1))), -np.sin(x), rtol=1e-14)


def test_code_weights_and_arenas_go_with_their_function(monkeypatch):
    libraries, load = [], engine.load

    def watched_load(*arguments):
        libraries.append(weakref.ref(library := load(*arguments)))
        return library

    monkeypatch.setattr(engine, "load", watched_load)
    held, weights = held_bytes(), ct.asarray(np.ones((500, 500)))
    stored = weakref.ref(weights._data)
    f = ct.jit(lambda x, w=weights: ct.sort(x @ w, axis=0))
    result = f(np.ones((500, 500)))
    assert held_bytes() >= held + 2 * result.size * 8 and any(library() for library in libraries)
    del f, weights
    assert held_bytes() < held + 1.5 * result.size * 8
    assert not any(library() for library in libraries) and stored() is None
    assert result[3, 4] == 500
    del result
    assert held_bytes() <= held


def test_the_disk_cache(tmp_path, monkeypatch):
    def counts():
        f = ct.jit(lambda x: ct.exp(x).sum())
        assert f(np.zeros(5)) == 5
        return tuple(f.cache_info())

    counts()  # loads the runtime's own parts
    monkeypatch.setenv("COTAN_CACHE_DIR", str(tmp_path))
    assert [counts(), counts()] == [(1, 1, 0), (1, 0, 1)]
    (entry,) = tmp_path.glob("*/*")
    elsewhere = in_new_process("f = ct.jit(lambda y: ct.exp(y).sum()); f(np.zeros(5)); print(*f.cache_info())")
    assert elsewhere.stdout == "1 0 1\n", elsewhere.stderr
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [counts(), counts()] == [(1, 1, 0), (1, 0, 1)]
    monkeypatch.setenv("COTAN_CACHE_DIR", str(entry / "under a file"))
    assert [counts(), counts()] == [(1, 1, 0), (1, 1, 0)]


@pytest.mark.parametrize(("debug", "first"), [("guard", 300_000), ("guard,underrun", 400_000)])
def test_random_programs_between_guard_pages(debug, first):
    command = [sys.executable, "-m", "tests.generators.check_guarded_programs", str(first), "5"]
    environment = os.environ | {"COTAN_DEBUG": debug, "COTAN_NUM_THREADS": "2"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, len(done.stdout.split())) == (0, 5), done.stdout + done.stderr


@pytest.mark.parametrize(("debug", "stray"), [("guard", 101), ("guard,underrun", -1)])
def test_guard_pages_catch_one_stray_element_of_a_temporary(debug, stray):
    code = f"""
from cotan._core.primitive import Primitive
from cotan._ir.graph import define_op
from cotan._statements.tree import define
{CRASH_QUIETLY}

@define_op
class UncheckedRead(Primitive):
    at: int
    def infer(self, x):
        return x.with_shape(())
    def lower(self, outputs, x):
        return [define(outputs[0], lambda index: x[self.at,])]

for at in 0, 100, {stray}:
    print(ct.jit(lambda x: UncheckedRead(at)(ct.sort(x)) + ct.sort(-x).sum())(np.zeros(101, np.float32)), flush=True)
"""
    done = in_new_process(code, COTAN_DEBUG=debug)
    assert len(done.stdout.splitlines()) == 2 and done.returncode in FAULT_CODES, done.stderr
