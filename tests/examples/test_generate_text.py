"""The compiled loop of the example gives the tokens of ONNX Runtime's loop, for a decoder of one small layer."""

import runpy

import numpy as np
import pytest

from tests.support.onnx_helpers import build, load
from tests.support.paths import ROOT

DECODER = """g (
    int64[b, new] input_ids, int64[b, new] position_ids, int64[b, all] attention_mask,
    float[b, 1, old, 8] "past_key_values.0.key"
) => (float[b, new, 50] logits, float[b, 1, all, 8] "present.0.key") {
    words = Gather(embedding, input_ids)
    places = Gather(positions, position_ids)
    x = Add(words, places)
    queries = Unsqueeze(x, one)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", queries)
    columns = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    turned = MatMul(queries, turn)
    scores = MatMul(turned, columns)
    mask = Unsqueeze(attention_mask, middle)
    is_seen = Cast<to = 9>(mask)
    seen = Where(is_seen, scores, lowest)
    weights = Softmax(seen)
    heads = MatMul(weights, "present.0.key")
    mixed = Squeeze(heads, one)
    logits = MatMul(mixed, unembedding)
}"""


def test_the_tokens_are_onnx_runtimes(tmp_path):
    onnxruntime, rng = pytest.importorskip("onnxruntime"), np.random.default_rng(0)
    shapes = {"embedding": (50, 8), "positions": (40, 8), "turn": (8, 8), "unembedding": (8, 50)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    proto = build(DECODER, one=[1], middle=[1, 2], lowest=np.float32(-1e9), **weights)
    example, model = runpy.run_path(str(ROOT / "examples" / "generate_text.py")), load(tmp_path, proto)
    session, cache = onnxruntime.InferenceSession(proto.SerializeToString()), example["empty_cache"](model)
    prompts = np.array([7, 21, 3, 3, 40]), np.array([11])
    unending = example["generate_in_onnx_runtime"](session, cache, prompts[0], 20, -1)
    assert len(set(unending)) > 3
    end = list(dict.fromkeys(unending))[3]
    generate = example["generator"](model, 20, end)
    for prompt in prompts:
        assert generate(prompt).tolist() == example["generate_in_onnx_runtime"](session, cache, prompt, 20, end)
    assert generate(prompts[0]).tolist() == unending[: unending.index(end) + 1]
    assert generate.cache_info().traces == 1
