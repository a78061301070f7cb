"""How a compute-bound training step scales over single-threaded MPI ranks on this machine.

    python benchmarks/data_parallel.py [--ranks 2] [--batch 4096] [--model]

The batch is the same for any number of ranks. Target: two ranks are 1.7 times as fast as one.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import cotan as ct
from cotan import distributed, nn
from harness import ONE_THREAD, Table, argument_parser, conclude, duration, ratio, take_turns, timed

WIDTHS, TARGET, ROUNDS = (784, 512, 512, 10), 1.7, 3
NETWORKS = {"10 Gb/s, 50 us": (1.25e9, 50e-6), "100 Gb/s, 2 us": (12.5e9, 2e-6)}


def slowest_rank_seconds(function, repeats):
    times = []
    for _ in range(repeats + 3):
        distributed.all_sum(0)  # the ranks start together
        times.append(timed(function)[0])
    return statistics.median(np.max(np.asarray(distributed.all_gather(np.array(times[3:]))), axis=0))


def measure(batch):
    random, keys = np.random.default_rng(0), ct.random.split(ct.random.key(0), len(WIDTHS))
    data = random.normal(size=(batch, WIDTHS[0])).astype(np.float32), random.integers(WIDTHS[-1], size=batch)
    layers = [nn.Linear.init(key, a, b) for key, a, b in zip(keys, WIDTHS, WIDTHS[1:])]
    optimizer, local = ct.optim.adam(1e-3), distributed.shard(data)
    state = optimizer.init(layers)

    def loss(layers, x, labels):
        for layer in layers[:-1]:
            x = nn.relu(layer(x))
        return nn.cross_entropy(layers[-1](x), labels)

    @ct.jit
    def step(layers, state, x, labels):
        value, grads = distributed.all_mean(ct.value_and_grad(loss)(layers, x, labels), weight=labels.shape[0])
        return value, optimizer.step(layers, grads, state)

    exchange, scalar = ct.jit(distributed.all_sum), np.zeros(1, np.float32)
    found = {
        "loss": float(step(layers, state, *local)[0]),
        "step": slowest_rank_seconds(lambda: step(layers, state, *local), 20),
        "fixed": slowest_rank_seconds(lambda: step(layers, state, *(x[:1] for x in local)), 20),
        "exchange": slowest_rank_seconds(lambda: exchange(layers), 20),
        "latency": slowest_rank_seconds(lambda: exchange(scalar), 200),
        "bytes": sum(4 * x.size for x in ct.tree.leaves(layers)),
    }
    if distributed.rank() == 0:
        print(json.dumps(found))


def launch(ranks, batch):
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if mpiexec is None:
        sys.exit("there is no mpiexec: pip install 'cotan[mpi]' mpich")
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--batch", str(batch), "--as-rank"]
    return json.loads(subprocess.check_output(command, env=os.environ | ONE_THREAD))


def print_model(one, two):
    compute, fixed, counts = one["step"] - one["fixed"], two["fixed"], [2**k for k in range(1, 8)]
    print(f"\nA model, not a measurement: step ms from C = {compute * 1e3:.1f} ms and F = {fixed * 1e3:.1f} ms")
    print(f"{'ranks':15}{''.join(f'{p:7}' for p in counts)}   half efficiency near")
    for name, (bandwidth, latency) in NETWORKS.items():
        transfer = 2 * one["bytes"] / bandwidth
        times = [compute / p + fixed + 3 * latency * math.log2(p) + transfer * (p - 1) / p for p in counts]
        print(f"{name:15}{''.join(f'{t * 1e3:7.1f}' for t in times)}   {compute / (fixed + transfer):.0f} ranks")


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="the most to try; each needs a core")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--as-rank", action="store_true", help="measure in this job, as under srun, and print JSON")
    parser.add_argument("--model", action="store_true", help="also print the cost model of docs/distributed.md")
    options = parser.parse_args()
    if options.as_rank:
        measure(options.batch)
        return
    counts = range(1, max(options.ranks, 2) + 1)
    jobs = [partial(launch, ranks, options.batch) for ranks in counts]
    best = take_turns(jobs, ROUNDS, lambda runs: min(runs, key=lambda run: run["step"]))
    step = f"Adam on a {'-'.join(map(str, WIDTHS))} MLP, batch {options.batch:,}"
    table = Table(step, "A step", "Speed", f"Summing {best[0]['bytes'] / 1e6:.1f} MB", "A number", label_width=44)
    for ranks, run in zip(counts, best):
        np.testing.assert_allclose(run["loss"], best[0]["loss"], rtol=1e-5)
        costs = [duration(run[cost]) if ranks > 1 else "" for cost in ("exchange", "latency")]
        table.add(f"MPI ranks: {ranks}", duration(run["step"]), ratio(best[0]["step"] / run["step"]), *costs)
    if options.model:
        print_model(*best[:2])
    yield f"{TARGET}x on two ranks", best[0]["step"] / best[1]["step"] >= TARGET


if __name__ == "__main__":
    conclude(main())
