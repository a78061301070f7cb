"""A classifier of handwritten digits, with a whole epoch of training as one native call."""

import time
from typing import Any

import numpy as np

import cotan as ct
from cotan._cli.terminal import duration, progress_bar, say

EPOCHS, BATCH, HIDDEN, HELD_OUT = 60, 32, 128, 357


def logits(params: Any, images: Any) -> Any:
    return ct.nn.relu(images @ params["w1"] + params["b1"]) @ params["w2"] + params["b2"]


def loss(params: Any, images: Any, labels: Any) -> Any:
    return ct.mean(ct.nn.cross_entropy(logits(params, images), labels))


def train() -> None:
    from sklearn.datasets import load_digits

    say("Handwritten digits: Alpaydin and Kaynak's 8 x 8 images, from scikit-learn", "bold")
    pixels, labels = load_digits(return_X_y=True)
    images, random = (pixels / 16).astype(np.float32), np.random.default_rng(0)
    held_out, seen = np.split(random.permutation(len(labels)), [HELD_OUT])
    params = {
        "w1": random.normal(0, 64**-0.5, (64, HIDDEN)).astype(np.float32),
        "b1": np.zeros(HIDDEN, np.float32),
        "w2": random.normal(0, HIDDEN**-0.5, (HIDDEN, 10)).astype(np.float32),
        "b2": np.zeros(10, np.float32),
    }
    optimiser = ct.optim.adamw(0.003, weight_decay=0.05)

    def step(carry: Any, batch: Any) -> Any:
        params, state = carry
        value, gradients = ct.value_and_grad(loss)(params, *batch)
        return optimiser.step(params, gradients, state), value

    epoch = ct.jit(lambda carry, images, labels: ct.scan(step, carry, (images, labels)))
    carry, seconds = (params, optimiser.init(params)), []
    with progress_bar() as bar:
        for _ in bar.track(range(EPOCHS), description="training"):
            batches, start = random.permutation(seen).reshape(-1, BATCH), time.perf_counter()
            carry, losses = epoch(carry, images[batches], labels[batches])
            seconds.append(time.perf_counter() - start)
    correct = np.argmax(np.asarray(logits(carry[0], images[held_out])), 1) == labels[held_out]
    each = float(np.median(seconds))
    say(f"{EPOCHS} epochs on {len(seen):,} images, to a loss of {float(losses.mean()):.4f}.")
    say(f"{duration(each)} per epoch, after {duration(seconds[0] - each)} to compile.")
    say(f"{correct.mean():.1%} correct on {HELD_OUT} held-out images.", "bold")
