"""Fine-tune a published ONNX sentence encoder to match the summary of a NumPy function with its description.

Needs `pip install '.[onnx]' huggingface_hub 'tokenizers>=1'`. The whole training step is one compiled call.
"""

import argparse
import inspect
from collections.abc import Callable, Sequence

import numpy as np
from rich.progress import track

import cotan as ct

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, HELD_OUT, MAX_TOKENS, TEMPERATURE = 16, 96, 32, 0.05

Feeds = dict[str, np.ndarray]


def sentence_pairs() -> list[tuple[str, str]]:
    """The first two paragraphs of NumPy's docstrings, shuffled, with no text in more than one pair."""
    pairs: dict[str, str] = {}
    for owner in (np, np.linalg, np.fft, np.strings, np.ma, np.random.Generator, np.polynomial.chebyshev, np.testing):
        for _, member in inspect.getmembers(owner, callable):
            paragraphs = [" ".join(text.split()) for text in (inspect.getdoc(member) or "").split("\n\n")]
            prose = [text for text in paragraphs if text[:1].isupper()][:2]
            if len(prose) == 2 and "---" not in "".join(prose) and prose[1] not in pairs.values():
                pairs.setdefault(*prose)
    found = list(pairs.items())
    return [found[at] for at in np.random.default_rng(0).permutation(len(found))]


def download() -> tuple[ct.Model, Callable[[Sequence[str]], Feeds]]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()

    def encode(sentences: Sequence[str]) -> Feeds:
        rows = tokenizer.encode_batch(
            list(sentences), padding=Padding(length=MAX_TOKENS), truncation=Truncation(MAX_TOKENS)
        )
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}

    return ct.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), encode


def fine_tune(
    model: ct.Model, encode: Callable[[Sequence[str]], Feeds], steps: int, learning_rate: float = 5e-5
) -> tuple[ct.Model, float, float]:
    """The tuned model, and the held-out loss before and after."""

    def loss(params: dict, feeds: dict) -> ct.Tensor:
        """Each summary, in the first half of the batch, should pick its own description from the second half."""
        states = model(feeds, params)["last_hidden_state"]
        sums = (states * feeds["attention_mask"][..., None].astype(states.dtype)).sum(axis=1)
        summaries, descriptions = ct.split(sums / ct.linalg.norm(sums, axis=1, keepdims=True), 2)
        return ct.nn.cross_entropy(summaries @ descriptions.T / TEMPERATURE, ct.arange(summaries.shape[0]))

    def batch_of(chosen: Sequence[tuple[str, str]]) -> Feeds:
        return encode([pair[side] for side in (0, 1) for pair in chosen])

    optimizer = ct.optim.adamw(ct.optim.cosine_decay(learning_rate, steps))

    @ct.jit
    def step(params: dict, state: dict, feeds: dict) -> tuple:
        return optimizer.step(params, ct.grad(loss)(params, feeds), state)

    pairs, rng, measure = sentence_pairs(), np.random.default_rng(1), ct.jit(loss)
    held_out, training = batch_of(pairs[:HELD_OUT]), pairs[HELD_OUT:]
    params = model.trainable
    state, losses = optimizer.init(params), [float(measure(params, held_out))]
    print(f"{len(training)} pairs to train on, {sum(x.size for x in params.values()):,} weights")
    print(f"step   0  held-out loss {losses[0]:.3f}")
    for done in track(range(1, steps + 1), "fine-tuning"):
        chosen = rng.choice(len(training), BATCH, replace=False)
        params, state = step(params, state, batch_of([training[at] for at in chosen]))
        if done % 10 == 0 or done == steps:
            losses.append(float(measure(params, held_out)))
            print(f"step {done:3}  held-out loss {losses[-1]:.3f}")
    return model.with_params(params), losses[0], losses[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--save", metavar="FILE", help="write the tuned model, as .onnx or .cotan")
    options = parser.parse_args()
    tuned, _, _ = fine_tune(*download(), options.steps)
    if options.save:
        tuned.save(options.save)
