"""What each rank runs in test_distributed.py: `mpiexec -n 3 python rank_programs.py NAME`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan import distributed
from cotan._distributed import collective
from cotan._distributed.world import World
from cotan._runtime.cpu import pool
from cotan._runtime.cpu.system import system
from cotan.distributed import all_gather, all_mean, all_sum, broadcast, shard
from tests.support.paths import ROOT

RANK, SIZE = distributed.rank(), distributed.size()
RANKS = range(SIZE)


def assert_trees_close(found, expected):
    for a, b in zip(ct.tree.leaves(found), ct.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.astype(complex), b.astype(complex), rtol=1e-11, atol=1e-13, equal_nan=False)


def sample(rank):
    grid = np.arange(6).reshape(2, 3) + rank
    return {
        "wide": [grid * 0.5, np.asfortranarray(grid * 2.0), np.array(rank + 0.5), np.zeros((0, 2))],
        "other": [grid.astype(dtype) for dtype in (np.float32, np.float16, ct.bfloat16, np.int8, np.uint64)],
        "odd": [grid > 2, grid * (1 + 2j)],
    }


def values():
    stacked = ct.tree.map(lambda *xs: np.stack(xs), *map(sample, RANKS))
    sums = ct.tree.map(lambda x: x.sum(0, np.int64 if x.dtype == bool else x.dtype), stacked)
    means = ct.tree.map(lambda x: x.mean(0).astype(np.float64 if x.dtype.kind in "biu" else x.dtype), stacked)

    def everything(tree):
        return all_sum(tree), all_mean(tree), all_gather(tree), broadcast(tree, SIZE - 1), all_sum(RANK), all_sum({})

    for function in everything, ct.jit(everything):
        given = sample(RANK)
        assert_trees_close(function(given), (sums, means, stacked, sample(SIZE - 1), sum(RANKS), {}))
        assert_trees_close(given, sample(RANK))


def shards():
    step = ct.jit(lambda x: all_mean(shard(x).mean(0), weight=shard(x).shape[0]), shapes={"x": "rows 2"})
    for rows in 1, 2, 7:  # some shards are empty, and their means NaN
        x = np.sin(np.arange(rows * 2.0)).reshape(rows, 2)
        assert_trees_close(step(x), x.mean(0))
        assert_trees_close(all_sum(shard({"x": x})["x"].sum(0)), x.sum(0))


def recorded_calls():
    calls, original = [], World.require_agreement
    World.require_agreement = lambda self, call, types: (calls.append(call), original(self, call, types))[1]
    return calls


def order():
    """Unused, equal, constant and invariant collectives all run as written."""

    def body(i, x):
        all_mean(1.0)
        ct.cond(i == 1, lambda: broadcast(x), lambda: x)
        return x + 1

    def program(x):
        all_gather(ct.exp(x) @ x)
        all_sum(x), all_sum(x)
        ct.fori_loop(0, 3, body, x)
        return broadcast(2.0)

    calls, sent = recorded_calls(), "broadcast from rank 0"
    ct.jit(program)(np.ones(3))
    assert calls == ["all_gather", "all_sum", "all_sum", "all_mean", "all_mean", sent, "all_mean", sent] * (SIZE > 1)


class Local:
    """The collectives for one process that holds every rank's value, as the oracle."""

    all_sum = staticmethod(lambda xs: [sum(xs)] * SIZE)
    all_gather = staticmethod(lambda xs: [ct.stack(xs)] * SIZE)
    broadcast = staticmethod(lambda xs: [xs[SIZE - 1]] * SIZE)


class Real:
    all_sum = staticmethod(lambda xs: [all_sum(xs[0])])
    all_gather = staticmethod(lambda xs: [all_gather(xs[0])])
    broadcast = staticmethod(lambda xs: [broadcast(xs[0], SIZE - 1)])


def coupled(over, xs, checkpoints=None):
    """The sum of the losses of the ranks in `xs`."""

    def step(hs, _):
        means, rows = over.all_sum([ct.sin(h).mean(0) for h in hs]), over.all_gather([h[0] for h in hs])
        # This one feeds no carry, and is larger than what some ranks would stack for the reverse pass.
        wide = over.all_sum([ct.sin(h[0, 0] * ct.arange(200.0)) for h in hs])
        hs = [ct.tanh(h * mean + ct.cos(row).prod(0) * 0.3) for h, mean, row in zip(hs, means, rows)]
        return hs, sum((w * w).mean() for w in wide)

    hs, terms = ct.scan(step, xs, length=3, checkpoints=checkpoints)
    leads = ct.cond(ct.asarray(True), lambda: over.broadcast([h[0] for h in hs]), lambda: [h[0] for h in hs])
    return terms.sum() + sum((h * lead).mean() for h, lead in zip(hs, leads))


def derivatives():
    xs = [np.cos(np.arange(2.0 + 80 * rank) + rank).reshape(-1, 2) for rank in RANKS]
    x, (expected,) = xs[RANK], ct.grad(lambda xs: coupled(Local, xs[0]))([xs])

    def transformed(x):
        gradient = ct.grad(lambda x: coupled(Real, [x]))
        slope = all_sum(ct.jvp(lambda x: coupled(Real, [x]), (x,), (x,))[1])
        return gradient(x), ct.grad(lambda x: coupled(Real, [x], checkpoints=2))(x), slope

    slope = sum((g * x).sum() for g, x in zip(expected, xs))
    assert_trees_close(ct.jit(transformed)(x), (expected[RANK], expected[RANK], slope))


def higher_derivatives():
    """Eager, so that this compiles nothing. The second order reaches the transposes' own rules."""

    def loss(over, xs):
        sums, rows, leads = over.all_sum([x**2 for x in xs]), over.all_gather(xs), over.broadcast(xs)
        return sum(
            (ct.sin(s * x) + ct.cos(r * x).prod(0) * lead**3).sum() for x, s, r, lead in zip(xs, sums, rows, leads)
        )

    def second(over, xs):
        return ct.grad(lambda xs: sum((g**2).sum() for g in ct.grad(lambda xs: loss(over, xs))(xs)))(xs)

    xs = [np.sin(np.arange(8.0) + rank).reshape(4, 2) for rank in RANKS]
    assert_trees_close(second(Real, [xs[RANK]]), second(Local, xs)[RANK])
    lanes = ct.vmap(ct.grad(lambda x: loss(Real, [x])))(xs[RANK])
    assert_trees_close(lanes, ct.grad(lambda xs: loss(Local, xs))(xs)[RANK])


def mismatches():
    """Each is raised on every rank, and leaves the ranks in step."""
    with pytest.raises(ct.ShapeError, match=r"rank 0 passes tree\['w'\] as float64\[2, 3\], but rank 1 .*\[3, 2\]"):
        ct.jit(all_sum)({"w": np.ones((3, 2) if RANK else (2, 3))})
    with pytest.raises(ct.ShapeError, match="float64.*int64"):
        all_sum(1 if RANK else 1.0)
    with pytest.raises(ct.ShapeError, match=r"\['a'\].*\['b'\]"):
        all_sum({"b" if RANK else "a": 1.0})
    with pytest.raises(ct.Error, match="rank 0 is at all_mean, but rank 1 is at all_sum"):
        (all_sum if RANK else all_mean)(1.0)
    with pytest.raises(ct.Error, match="broadcast from rank 0.*broadcast from rank 1"):
        broadcast(1.0, root=RANK)
    assert all_sum(1) == SIZE


def cores():
    assert pool.thread_count() == max(system.usable_cores() // SIZE, 1)


def long_messages():
    """Every kind of exchange, with the limit so low that each is cut into uneven pieces."""
    sent, send = [], collective.Collective._send

    def recording(self, joined, packed):
        sent.append((self.kind, packed.nbytes * (SIZE if self.kind == "gather" else 1)))
        return send(self, joined, packed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collective, "_MESSAGE_BYTES", 56)
        patch.setattr(collective.Collective, "_send", recording)
        values()
        higher_derivatives()
    assert {kind for kind, _ in sent} == {"sum", "broadcast", "reduce", "gather", "scatter"}
    assert max(nbytes for _, nbytes in sent) <= 56


def over_two_gibibytes():
    """In bytes, so that the count of elements is past a C int too."""
    count = 2**31 + 8
    x = np.broadcast_to(np.int8(RANK + 1), (count,))
    for exchange, expected in (broadcast, 1), (all_sum, SIZE * (SIZE + 1) // 2):
        found = np.asarray(exchange(x))
        assert found.shape == (count,) and found.min() == found.max() == expected
        del found
    rows = np.asarray(all_gather(x[: count // SIZE + 1]))
    assert rows.min(1).tolist() == rows.max(1).tolist() == [rank + 1 for rank in RANKS]
    print("passed")


def all_checks():
    for check in values, shards, derivatives, higher_derivatives, long_messages, mismatches, cores, order:
        check()
    print("passed")


def one_raises():
    if RANK == 1:
        raise OSError("the disk is on fire")
    ct.jit(lambda x: ct.while_loop(lambda x: x > 0, all_mean, x))(1.0)


def one_leaves():
    if RANK != 1:
        all_sum(1.0)


def killed_while_saving():
    """The example, with its first rank killed after writing a later checkpoint, just before that replaces the last."""
    sys.path.insert(0, str(ROOT / "examples"))
    from data_parallel import train

    checkpoint, fsync = Path(sys.argv[2]), os.fsync
    os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if checkpoint.exists() else fsync(file)
    train(50, checkpoint, 20)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
