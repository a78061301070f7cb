"""Generate text from distilgpt2 with a key-value cache, all in one compiled call, and compare with ONNX Runtime.

    pip install '.[examples]' onnxruntime
    optimum-cli export onnx --model distilbert/distilgpt2 --task text-generation-with-past distilgpt2
    python examples/generate_text.py distilgpt2 "The lighthouse keeper"

`optimum-cli` comes with `optimum-onnx`, which needs PyTorch and an older `tokenizers`: give it its own environment.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import cotan as ct

PAST, PRESENT = "past_key_values", "present"


def empty_cache(model: ct.Model) -> dict[str, np.ndarray]:
    """The keys and the values of each layer, as `[batch, heads, time, size]`."""
    kinds = {name: kind for name, kind in model.inputs.items() if name.startswith(PAST)}
    return {name: np.zeros((1, kind.shape[1], 0, kind.shape[3]), kind.dtype) for name, kind in kinds.items()}


def feeds(ids, positions, mask, cache: dict) -> dict:
    return {"input_ids": ids[None], "position_ids": positions[None], "attention_mask": mask[None], **cache}


def generator(model: ct.Model, count: int, end: int) -> Callable[[np.ndarray], ct.Tensor]:
    """A function from a prompt to the `count` likeliest tokens after it, or fewer if one of them is `end`."""

    def forward(ids, positions, mask, cache):
        outputs = model(feeds(ids, positions, mask.astype(np.int64), cache))
        return outputs["logits"][0, -1].argmax(), {name: outputs[name.replace(PAST, PRESENT)] for name in cache}

    @ct.jit(shapes={"prompt": "length"})
    def generate(prompt):
        length = prompt.shape[0]
        first, cache = forward(prompt, ct.arange(length), ct.ones(length), empty_cache(model))
        # A loop's carries keep their shapes, so the cache has room for all tokens, and a mask hides what is not filled.
        cache = {name: ct.pad(x, [(0, 0), (0, 0), (0, count), (0, 0)]) for name, x in cache.items()}
        slots = ct.arange(length + count + 1)  # the model puts the new token after the cache

        def step(state):
            done, tokens, cache = state
            position = length + done - 1
            mask = (slots < position) | (slots == length + count)
            token, grown = forward(tokens[done - 1][None], position[None], mask, cache)
            cache = {name: x.at[:, :, position].set(grown[name][:, :, -1]) for name, x in cache.items()}
            return done + 1, tokens.at[done].set(token), cache

        def goes_on(state):
            done, tokens, _ = state
            return (done < count) & (tokens[done - 1] != end)

        done, tokens, _ = ct.while_loop(goes_on, step, (1, ct.full(count, first), cache))
        return tokens[ct.arange(count) < done]

    return generate


def generate_in_onnx_runtime(session, cache: dict, prompt: np.ndarray, count: int, end: int) -> list[int]:
    """The usual loop in Python, with a cache that grows."""
    names, tokens, ids = [output.name for output in session.get_outputs()], [], prompt
    while len(tokens) < count and end not in tokens:
        total = len(prompt) + len(tokens)
        given = feeds(ids, np.arange(total - len(ids), total), np.ones(total, np.int64), cache)
        outputs = dict(zip(names, session.run(None, given)))
        cache = {name: outputs[name.replace(PAST, PRESENT)] for name in cache}
        tokens.append(int(outputs["logits"][0, -1].argmax()))
        ids = np.array(tokens[-1:])
    return tokens


def main(folder: Path, text: str, count: int) -> bool:
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    end = json.loads((folder / "config.json").read_bytes())["eos_token_id"]
    prompt = np.array(tokenizer.encode(text).ids or [end], np.int64)
    model, session = ct.load(folder / "model.onnx"), onnxruntime.InferenceSession(folder / "model.onnx")
    generate, results = generator(model, count, end), {}
    runs = {
        "cotan, compiling": lambda: generate(prompt).tolist(),
        "cotan": lambda: generate(prompt).tolist(),
        "ONNX Runtime": lambda: generate_in_onnx_runtime(session, empty_cache(model), prompt, count, end),
    }
    for name, run in runs.items():
        start = time.perf_counter()
        results[name] = run()
        print(f"{name:18}{len(results[name])} tokens in {time.perf_counter() - start:.2f} s")
    print(text + tokenizer.decode(results["cotan"]))
    agree = results["cotan"] == results["ONNX Runtime"]
    print("ONNX Runtime gives", "the same tokens" if agree else f"other tokens: {results['ONNX Runtime']}")
    return agree


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="with model.onnx, config.json and tokenizer.json")
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    sys.exit(not main(options.folder, options.prompt, options.tokens))
