"""Train a small network on several MPI ranks. Run it again after a crash, and it goes on from its last checkpoint.

    mpiexec -n 4 python examples/data_parallel.py --checkpoint run.cotan

The result is the same, to rounding, on any number of ranks, and that number may change between runs.
"""

import argparse
from pathlib import Path

import numpy as np

import cotan as ct
from cotan import distributed, nn

SAMPLES, BATCH, CLASSES = 4096, 251, 3  # no number of ranks divides the batch evenly
OPTIMIZER = ct.optim.adam(0.01)


def spirals() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    labels, radius = random.integers(CLASSES, size=SAMPLES), random.uniform(0.1, 1, SAMPLES)
    angle = 2 * np.pi * labels / CLASSES + 6 * radius + random.normal(0, 0.2, SAMPLES)
    return np.stack([np.cos(angle), np.sin(angle)], axis=1) * radius[:, None], labels


def first_state() -> dict:
    widths, keys = (2, 64, 64, CLASSES), ct.random.split(ct.random.key(0), 3)
    layers = [nn.Linear.init(key, a, b, dtype=ct.float64) for key, a, b in zip(keys, widths, widths[1:])]
    return {"step": 0, "layers": layers, "optimizer": OPTIMIZER.init(layers)}


def loss(layers: list[nn.Linear], points: ct.Tensor, labels: ct.Tensor) -> ct.Tensor:
    for layer in layers[:-1]:
        points = nn.gelu(layer(points))
    return nn.cross_entropy(layers[-1](points), labels)


@ct.jit
def train_step(layers: list[nn.Linear], optimizer: dict, points: ct.Tensor, labels: ct.Tensor) -> tuple:
    local = ct.value_and_grad(loss)(layers, points, labels)
    value, grads = distributed.all_mean(local, weight=labels.shape[0])
    return value, *OPTIMIZER.step(layers, grads, optimizer)


def train(steps: int, checkpoint: Path, save_every: int) -> None:
    is_first, state = distributed.rank() == 0, first_state()
    if is_first and checkpoint.exists():
        state = ct.load_tree(checkpoint, like=state)
        print(f"resuming after step {state['step']}", flush=True)
    state = distributed.broadcast(state)  # so only the first rank needs to see the file
    layers, optimizer, (points, labels) = state["layers"], state["optimizer"], spirals()
    for step in range(int(state["step"]) + 1, steps + 1):
        rows = distributed.shard(np.random.default_rng(step).choice(SAMPLES, BATCH, replace=False))
        value, layers, optimizer = train_step(layers, optimizer, points[rows], labels[rows])
        if is_first and (step % save_every == 0 or step == steps):
            ct.save_tree(checkpoint, {"step": step, "layers": layers, "optimizer": optimizer})
            print(f"step {step:5}  loss {value:.4f}  ranks {distributed.size()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--checkpoint", type=Path, default=Path("spirals.cotan"))
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    train(**vars(parser.parse_args()))
