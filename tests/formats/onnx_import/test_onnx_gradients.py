"""Gradients of models exported from PyTorch, against PyTorch's own; and the fine-tuning example."""

import runpy
import zlib

import numpy as np
import onnx
import pytest

import cotan as ct
from tests.support.onnx_helpers import build, load, noise
from tests.support.paths import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter has much to say


def exported_nets():
    torch = pytest.importorskip("torch")
    nn, functional = torch.nn, torch.nn.functional

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru, self.head = nn.LSTM(4, 5, bidirectional=True), nn.GRU(10, 3), nn.Linear(3, 2)

        def forward(self, x):
            return self.head(self.gru(self.lstm(x)[0])[0])

    class Looped(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.Linear(4, 4)

        def forward(self, x):
            h = x[0]
            for t in range(x.size(0)):
                h = torch.tanh(self.cell(h) + x[t])
            while h.abs().sum() < 40:
                h = h * 1.5 + 0.1 * torch.sin(self.cell(h))
            return h

    class Vision(nn.Module):
        def __init__(self):
            super().__init__()
            self.depthwise, self.norm = nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4)
            self.up = nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1)
            for statistic in self.norm.weight, self.norm.running_var, self.norm.running_mean:
                nn.init.uniform_(statistic, 0.5, 2)

        def forward(self, x):
            h = functional.max_pool2d(functional.hardswish(self.norm(self.depthwise(x))), 2, ceil_mode=True)
            h = functional.interpolate(self.up(h), size=x.shape[2:], mode="bilinear")
            return functional.avg_pool2d(h + x, 3, 2, 1, ceil_mode=True)

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.mix = nn.LayerNorm(8), nn.Linear(8, 24)
            nn.init.normal_(self.norm.weight)

        def forward(self, x):
            batch, time, _ = x.shape
            q, k, v = self.mix(self.norm(x)).view(batch, time, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return functional.gelu(mixed.transpose(1, 2).reshape(batch, time, 8))

    torch.manual_seed(0)
    return torch, {
        "recurrent": (Recurrent, "LSTM", [(3, 1, 4), (6, 2, 4)]),
        "looped": (lambda: torch.jit.script(Looped()), "Loop", [(3, 2, 4), (5, 3, 4)]),
        "vision": (Vision, "Resize", [(1, 2, 6, 8), (2, 2, 7, 10)]),
        "attention": (Attention, "Softmax", [(1, 3, 8), (2, 5, 8)]),
    }


@pytest.mark.parametrize("name", ["recurrent", "looped", "vision", "attention"])
def test_gradients_match_those_of_pytorch(tmp_path, name):
    torch, nets = exported_nets()
    make, op, (first, second) = nets[name]
    net, path = make().eval(), tmp_path / "net.onnx"
    axes = {"x": {axis: f"n{axis}" for axis in range(len(first)) if first[axis] != second[axis]}}
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes, "do_constant_folding": False}
    torch.onnx.export(net, (torch.from_numpy(noise(*first)),), path, dynamo=False, opset_version=17, **options)
    assert op in {node.op_type for node in onnx.load(path).graph.node}
    model, x = ct.load(path), torch.from_numpy(noise(*second)).requires_grad_()
    y = net(x)
    seed = noise(*y.shape)
    y.backward(torch.from_numpy(seed))
    got, pull = ct.vjp(lambda x, params: model({"x": x}, params)["y"], x.detach().numpy(), model.trainable)
    dx, grads = pull(seed)
    assert set(grads) == {name for name, _ in net.named_parameters()}
    pairs = [(got, y.detach()), (dx, x.grad), *((grads[name], p.grad) for name, p in net.named_parameters())]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-3, atol=1e-4)


def test_the_example_lowers_the_held_out_loss_of_a_small_encoder(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "finetune_onnx.py"))
    proto = build(
        """g (int64[b, t] input_ids, int64[b, t] attention_mask) => (float[b, t, 16] last_hidden_state) {
        last_hidden_state = Gather(table, input_ids) }""",
        table=noise(512, 16),
    )

    def encode(sentences):
        rows = [[1 + zlib.crc32(word.encode()) % 511 for word in text.split()[:16]] for text in sentences]
        ids = np.array([row + [0] * (16 - len(row)) for row in rows])
        return {"input_ids": ids, "attention_mask": np.sign(ids)}

    model = load(tmp_path, proto)
    tuned, before, after = example["fine_tune"](model, encode, steps=100, learning_rate=0.05)
    assert after < 0.8 * before
    assert not np.array_equal(tuned.params["table"], model.params["table"])
