"""Models that cotan saves as ONNX, timed in ONNX Runtime beside the same model as another exporter writes it.

Needs onnxruntime and huggingface_hub. MiniLM's published file is timed beside its own graph as cotan writes it anew.
Target: cotan's file takes at most 1.25 times as long.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from huggingface_hub import hf_hub_download

import cotan as ct
from cotan import nn
from harness import Table, conclude, duration, median_seconds, ratio, take_turns

LIMIT = 1.25
rng = np.random.default_rng(0)


def noise(*shape, scale=1.0):
    return (scale * rng.normal(size=shape)).astype(np.float32)


def convolutions():
    weights = {"a": noise(32, 3, 3, 3, scale=0.2), "b": noise(32), "c": noise(64, 32, 3, 3, scale=0.05), "d": noise(64)}

    def network(x, w):
        x = nn.max_pool(nn.relu(nn.conv(x, w["a"], w["b"], padding=1)), 3, 2, 1)
        return nn.avg_pool(nn.relu(nn.conv(x, w["c"], w["d"], padding=1)), 2)

    nodes = """p = Conv<pads = [1, 1, 1, 1]>(x, a, b)  q = Relu(p)
        r = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(q)
        s = Conv<pads = [1, 1, 1, 1]>(r, c, d)  t = Relu(s)
        y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(t)"""
    return network, nodes, weights, noise(4, 3, 64, 64)


def feed_forward():
    weights = {"g": noise(256), "b": noise(256), "u": noise(256, 1024, scale=0.05), "v": noise(1024, 256, scale=0.03)}

    def network(x, w):
        return x + nn.gelu(nn.layer_norm(x, w["g"], w["b"]) @ w["u"]) @ w["v"]

    nodes = "p = LayerNormalization(x, g, b)  q = MatMul(p, u)  r = Gelu(q)  s = MatMul(r, v)  y = Add(x, s)"
    return network, nodes, weights, noise(2, 128, 256)


def attention():
    def network(x, w):
        return nn.attention(x, x * w["k"], x * w["v"], causal=True)

    nodes = "keys = Mul(x, k)  values = Mul(x, v)  y = Attention<is_causal = 1>(x, keys, values)"
    return network, nodes, {"k": noise(64), "v": noise(64)}, noise(2, 4, 256, 64)


def spectrogram():
    def network(x, w):
        z = ct.fft.rfft(np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160] * w["window"])
        return ct.stack([z.real, z.imag], -1)

    nodes = "step = Constant<value = int64 {160}>()  y = STFT(x, step, window)"
    return network, nodes, {"window": np.hanning(400).astype(np.float32)}, noise(1, 16_000, 1, scale=0.1)


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def compare(table, name, model, peer, feeds, folder):
    """In the default opset and the newest."""
    sessions = [session(peer)]
    for opset in 18, 23:
        model.save(path := folder / f"{opset}.onnx", opset)
        sessions.append(session(path))
        np.testing.assert_allclose(sessions[-1].run(None, feeds)[0], sessions[0].run(None, feeds)[0], atol=2e-3)
    theirs, *own = take_turns(
        [partial(median_seconds, partial(x.run, None, feeds), at_least=3) for x in sessions], 5, min
    )
    table.add(name, duration(theirs), *(ratio(theirs / seconds) for seconds in own))
    return name, max(own) <= LIMIT * theirs


def main(folder):
    table = Table("Model", "The other file", "Speed of cotan's, opset 18", "Opset 23")
    for case in convolutions, feed_forward, attention, spectrogram:
        network, nodes, weights, x = case()
        shape = ["batch", *x.shape[1:]]
        model = ct.Model(
            {"y": network(ct.placeholder("x", " ".join(map(str, shape)), ct.float32), ct.variables(weights))}
        )
        header = f'<ir_version: 10, opset_import: ["": 23]> g (float[{", ".join(map(str, shape))}] x) => (y)'
        peer = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
        peer.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
        yield compare(table, f"`{case.__name__}`", model, peer.SerializeToString(), {"x": x}, folder)
    model = ct.load(path := hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    feeds = {name: rng.integers(1000 if name == "input_ids" else 2, size=(2, 128)) for name in model.inputs}
    yield compare(table, "all-MiniLM-L6-v2", model, path, feeds, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        conclude(main(Path(folder)))
