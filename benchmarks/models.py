"""Published ONNX models beside ONNX Runtime: the time of a call, and of loading and calling once from the disk cache.

    pip install 'cotan[onnx]' onnxruntime huggingface_hub && pip install --no-deps silero-vad
    python benchmarks/models.py [--distilgpt2 FOLDER] [--only NAME,NAME]

`examples/generate_text.py` says how to make the folder. Targets: the int8 model is as quick as in ONNX Runtime, the
float models are 1.5x as quick in the geometric mean, and MiniLM starts in 0.4 s.
"""

import statistics
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import cotan as ct
from harness import (
    Table,
    argument_parser,
    conclude,
    duration,
    in_new_process,
    median_seconds,
    ratio,
    relative_error,
    require_close,
    take_turns,
    timed,
)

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


def load(path):
    return ct.load(path)


def steady(call, feeds):
    time.sleep(0.1)  # the other system's threads spin for a while
    return median_seconds(partial(call, feeds), seconds=0.15, at_least=2)


def steady_times(name, path, feeds):
    model, peer = load(path), session(path)
    found, wanted, allowed = next(iter(model(feeds).values())), peer(feeds)[0], 1e-4
    if "int8" in name:  # one tie between levels that breaks the other way spreads, so both are held to the float model
        unquantised = session(Path(path).with_name("model.onnx"))(feeds)[0]
        wanted, allowed = unquantised, 1.1 * relative_error(wanted, unquantised)
    require_close(name, found, wanted, allowed)
    return take_turns([partial(steady, call, feeds) for call in (model, peer)], rounds=5)


def measure(name, path, feeds):
    """Seconds for a call in each system, for cotan's first start, and for a later start of each."""
    with tempfile.TemporaryDirectory(prefix="cotan-bench-") as cache:
        run = partial(in_new_process, environment={"COTAN_CACHE_DIR": cache})
        first = run(start, load, path, feeds)
        later = take_turns([partial(run, start, x, path, feeds) for x in (load, session)], rounds=3)
        return *run(steady_times, name, path, feeds), first, *later


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--distilgpt2", type=Path, metavar="FOLDER")
    parser.add_argument("--only", type=lambda text: text.split(","))
    options, float_speeds = parser.parse_args(), []
    table = Table("Model", "A call", "Speed", "First start", "Later starts", "ONNX Runtime's start")
    for name, (locate, feeds) in cases(options.distilgpt2).items():
        if name not in (options.only or [name]):
            continue
        own, theirs, first, later, their_start = measure(name, locate(), feeds)
        table.add(f"`{name}`", duration(own), ratio(theirs / own), *map(duration, (first, later, their_start)))
        if "int8" in name:
            yield name, theirs / own >= INT8_TARGET
        else:
            float_speeds.append(theirs / own)
        if name == "minilm":
            yield "MiniLM's start", later <= START_LIMIT
    if float_speeds:
        mean = statistics.geometric_mean(float_speeds)
        table.add("**float models' mean**", "", f"**{ratio(mean)}**", "", "", "")
        yield f"a mean of {FLOAT_TARGET}x", mean >= FLOAT_TARGET


if __name__ == "__main__":
    conclude(main())
