"""Published ONNX models beside ONNX Runtime: the time of a call, and of loading and calling once from the disk cache.

    pip install 'cotan[onnx]' onnxruntime huggingface_hub && pip install --no-deps silero-vad
    python benchmarks/models.py [--distilgpt2 FOLDER] [--only NAME,NAME]

`examples/generate_text.py` says how to make the folder. The run fails if the int8 model is slower than ONNX Runtime, if
the float models are under 1.5x in the geometric mean, or if MiniLM takes over 0.4 s to start.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import cotan as ct
from harness import argument_parser, median_seconds, relative_error, take_turns, timed

INT8_TARGET, FLOAT_TARGET, START_LIMIT = 1.0, 1.5, 0.4
MINILM = "Xenova/all-MiniLM-L6-v2"
rng = np.random.default_rng(0)


def noise(*shape):
    return rng.standard_normal(shape, np.float32)


def sentences(batch, length):
    ids = rng.integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def next_token(past):
    cache = {f"past_key_values.{at}.{kind}": noise(1, 12, past, 64) for at in range(6) for kind in ("key", "value")}
    mask = np.ones((1, past + 1), np.int64)
    return {"input_ids": np.array([[464]]), "position_ids": np.array([[past]]), "attention_mask": mask, **cache}


def cases(distilgpt2):
    """For each name, a function that gives the file, and the feeds."""
    from huggingface_hub import hf_hub_download

    def quantised():
        hf_hub_download(MINILM, "onnx/model.onnx")  # to check against
        return hf_hub_download(MINILM, "onnx/model_quantized.onnx")

    def silero():
        return Path(find_spec("silero_vad").origin).parent / "data" / "silero_vad.onnx"

    audio = {"input": 0.1 * noise(1, 576), "state": 0.1 * noise(2, 1, 128), "sr": np.array(16000)}
    found = {
        "minilm": (partial(hf_hub_download, MINILM, "onnx/model.onnx"), sentences(8, 64)),
        "minilm-int8": (quantised, sentences(8, 64)),
        "minilm-short": (partial(hf_hub_download, MINILM, "onnx/model.onnx"), sentences(1, 12)),
        "silero": (silero, audio),
        "whisper-encoder": (
            partial(hf_hub_download, "Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
            {"input_features": noise(1, 80, 3000)},
        ),
    }
    return found | ({"distilgpt2-step": (lambda: distilgpt2 / "model.onnx", next_token(32))} if distilgpt2 else {})


def session(path):
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    return partial(onnxruntime.InferenceSession(path).run, None)


def start(load, path, feeds):
    """From the path to the first result. ONNX Runtime's import is left out, as cotan's is."""
    if load is session:
        import onnxruntime  # noqa: F401
    return timed(lambda: load(path)(feeds))[0]


def in_a_new_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(start, *arguments).result()


def load(path):
    return ct.load(path)


def steady(call, feeds):
    time.sleep(0.1)  # the other system's threads spin for a while
    return median_seconds(partial(call, feeds), seconds=0.15, at_least=2)


def measure(name, path, feeds):
    cold, model = timed(lambda: (model := load(path), model(feeds))[0])
    peer = session(path)
    found, wanted, allowed = next(iter(model(feeds).values())), peer(feeds)[0], 1e-4
    if "int8" in name:  # one tie between levels that breaks the other way spreads, so both are held to the float model
        unquantised = session(Path(path).with_name("model.onnx"))(feeds)[0]
        wanted, allowed = unquantised, 1.1 * relative_error(wanted, unquantised)
    assert relative_error(found, wanted) < allowed, f"{name} differs by {relative_error(found, wanted)}"
    own, theirs = take_turns([partial(steady, call, feeds) for call in (model, peer)], rounds=5)
    warm, their_start = take_turns([partial(in_a_new_process, x, path, feeds) for x in (load, session)], rounds=3)
    print(f"{name:17}{own * 1e3:9.3f}{theirs * 1e3:9.3f}{theirs / own:7.2f}{cold:9.2f}{warm:9.2f}{their_start:9.2f}")
    return theirs / own, warm


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--distilgpt2", type=Path, metavar="FOLDER")
    parser.add_argument("--only", type=lambda text: text.split(","))
    options, ratios, starts = parser.parse_args(), {}, {}
    print(f"{'':17}{'cotan ms':>9}{'ORT ms':>9}{'ratio':>7}{'cold s':>9}{'cached s':>9}{'ORT s':>9}")
    for name, (locate, feeds) in cases(options.distilgpt2).items():
        if name in (options.only or [name]):
            with tempfile.TemporaryDirectory(prefix="cotan-bench-") as os.environ["COTAN_CACHE_DIR"]:
                ratios[name], starts[name] = measure(name, locate(), feeds)
    is_short = ratios.pop("minilm-int8", INT8_TARGET) < INT8_TARGET or starts.get("minilm", 0) > START_LIMIT
    if ratios:
        print(f"float models: {(mean := statistics.geometric_mean(ratios.values())):.2f}x in the geometric mean")
    return is_short or (bool(ratios) and mean < FLOAT_TARGET)


if __name__ == "__main__":
    sys.exit(main())
