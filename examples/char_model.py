"""Train an LSTM to predict the next character of a text, and then let it write."""

import argparse
from pathlib import Path

import numpy as np

import cotan as ct
from cotan import nn

BATCH, WINDOW, HIDDEN = 32, 32, 96
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@ct.tree.dataclass
class Writer:
    embedding: nn.Embedding
    lstm: nn.LSTM
    head: nn.Linear

    def __call__(self, ids: ct.Tensor, state: tuple | None = None) -> tuple:
        """The logits of the character after each of `ids`, which is `[time, ...]`, and the state after the last."""
        hidden, state = self.lstm(self.embedding(ids), state)
        return self.head(hidden), state


def sums_in_words() -> str:
    """A text with something to learn: spelling first, and then addition."""
    pairs = np.random.default_rng(0).integers(0, 5, (2000, 2))
    return "".join(f"{NUMBERS[a]} plus {NUMBERS[b]} is {NUMBERS[a + b]}.\n" for a, b in pairs)


@ct.jit
def write(model: Writer, first: ct.Tensor, keys: ct.Tensor) -> ct.Tensor:
    """A character for each key, each drawn given those before it."""

    def step(carry: tuple, key: ct.Tensor) -> tuple:
        logits, state = model(carry[0][None], carry[1])
        drawn = ct.random.categorical(key, logits[0] / 0.7)
        return (drawn, state), drawn

    blank = ct.zeros(HIDDEN, dtype=ct.float32)
    return ct.scan(step, (first, (blank, blank)), keys)[1]


def train(text: str, steps: int) -> tuple[float, str]:
    """The last loss, and a sample of what the trained model writes."""
    letters, ids = np.unique(list(text), return_inverse=True)
    keys = ct.random.split(ct.random.key(0), 5)
    model = Writer(
        nn.Embedding.init(keys[0], len(letters), 32),
        nn.LSTM.init(keys[1], 32, HIDDEN),
        nn.Linear.init(keys[2], HIDDEN, len(letters)),
    )
    optimizer = ct.optim.adamw(ct.optim.warmup(ct.optim.cosine_decay(0.02, steps), 10))

    @ct.jit
    def step(model: Writer, state: dict, ids: ct.Tensor) -> tuple:
        starts = ct.random.randint(ct.random.fold_in(keys[3], state["step"]), BATCH, 0, len(ids) - WINDOW)
        windows = ids[ct.arange(WINDOW + 1)[:, None] + starts]
        loss, grads = ct.value_and_grad(lambda model: nn.cross_entropy(model(windows[:-1])[0], windows[1:]))(model)
        return *optimizer.step(model, ct.optim.clip_by_global_norm(grads, 1.0), state), loss

    state = optimizer.init(model)
    for count in range(1, steps + 1):
        model, state, loss = step(model, state, ids)
        if count % 100 == 0:
            print(f"step {count:4}  loss {loss:.3f}")
    sample = "".join(letters[np.asarray(write(model, ids[-1], ct.random.split(keys[4], 200)))])
    print(sample)
    return float(loss), sample


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file to learn from, in place of sums in words")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8-sig") if options.text else sums_in_words()
    if len(text) <= WINDOW or options.steps < 1:
        parser.error(f"training needs a step, and a text of more than {WINDOW} characters")
    train(text, options.steps)
