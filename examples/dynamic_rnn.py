"""Load a frozen TensorFlow 1 `dynamic_rnn`, train it further, and run it at several sequence lengths.

The graph is a GRU that keeps a running sum of the marked values in a sequence. It was frozen after a little training on
short sequences. Its loop is Enter, Merge and Switch nodes, and its weights are constants.
"""

import argparse
from pathlib import Path

import numpy as np

import cotan as ct

GRAPH = Path(__file__).with_suffix(".pb")
LENGTHS = (4, 8, 16, 32, 64)


def examples(rng: np.random.Generator, count: int, steps: int) -> tuple[dict, np.ndarray]:
    """Sequences of values and marks, padded to `steps`, and the running sum of each."""
    values, marks = rng.uniform(-1, 1, (count, steps)), rng.random((count, steps)) < 0.25
    length = rng.integers(steps // 2, steps, count, np.int32, endpoint=True)
    sums = np.cumsum(values * marks, 1) * (np.arange(steps) < length[:, None])
    return {"x": np.stack([values, marks], -1).astype(np.float32), "length": length}, sums.astype(np.float32)


def loss(model: ct.Model, params: dict | None, feeds: dict, sums: np.ndarray) -> ct.Tensor:
    return ct.sum((model(feeds, params)["total"] - sums) ** 2) / ct.sum(feeds["length"])


def fine_tune(model: ct.Model, steps: int) -> ct.Model:
    optimizer = ct.optim.adam(ct.optim.cosine_decay(0.01, steps))

    @ct.jit
    def step(params: dict, state: dict, feeds: dict, sums: np.ndarray) -> tuple:
        value, grads = ct.value_and_grad(loss, argnums=1)(model, params, feeds, sums)
        return *optimizer.step(params, ct.optim.clip_by_global_norm(grads, 1.0), state), value

    rng, params = np.random.default_rng(0), model.trainable
    state = optimizer.init(params)
    for count in range(1, steps + 1):
        params, state, value = step(params, state, *examples(rng, 32, 48))
        if count % 500 == 0:
            print(f"step {count:5}  loss {value:.4f}")
    return model.with_params(params)


def main(steps: int) -> dict[int, list[float]]:
    """The error on new sequences of each length, before and after training."""
    frozen = ct.load(GRAPH)
    print(frozen)
    tuned = fine_tune(frozen, steps)
    errors = {}
    print("length  frozen   tuned  (root mean square error)")
    for length in LENGTHS:
        held_out = examples(np.random.default_rng(length), 256, length)
        errors[length] = before, after = [float(loss(model, None, *held_out)) ** 0.5 for model in (frozen, tuned)]
        print(f"{length:6}  {before:6.3f}  {after:6.3f}")
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    if (steps := parser.parse_args().steps) < 1:
        parser.error("training needs a step")
    main(steps)
