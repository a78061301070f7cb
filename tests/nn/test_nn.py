"""Network functions and layers against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import cotan as ct
from cotan import nn


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def attended(q, k, v, bias):
    return special.softmax(q @ k.mT / np.sqrt(q.shape[-1]) + bias, -1) @ v


X, LABELS = 2 * normal(2, 3, 4), np.array([[0, 3, 1], [2, 2, 0]])
SCALE, SOFT = np.array([0.5, 1, 2], np.float32), np.array([0.25, 0, 0.5, 0.25], np.float32) + np.zeros((2, 3, 1), "f")
LOG_P, CAUSAL = special.log_softmax(X, -1), np.triu(np.full((3, 3), -np.inf), 1)

FUNCTIONS = {
    "relu": (lambda x: nn.relu(x, 0.5), X * (X > 0.5)),
    "leaky_relu": (nn.leaky_relu, np.maximum(X, 0.01 * X)),
    "elu": (nn.elu, np.where(X > 0, X, np.expm1(X))),
    "sigmoid": (nn.sigmoid, special.expit(X)),
    "log_sigmoid": (nn.log_sigmoid, special.log_expit(X)),
    "silu": (nn.silu, X * special.expit(X)),
    "softplus": (nn.softplus, np.log1p(np.exp(X))),
    "gelu": (nn.gelu, X * special.ndtr(X)),
    "tanh gelu": (lambda x: nn.gelu(x, True), X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3)))),
    "softmax": (lambda x: nn.softmax(x, (0, -1)), special.softmax(X, (0, 2))),
    "log_softmax": (lambda x: nn.log_softmax(x, 1), special.log_softmax(X, 1)),
    "layer_norm": (lambda x: nn.layer_norm(x, SCALE, 1.0, axis=1), standardized(X, 1) * SCALE[:, None] + 1),
    "rms_norm": (nn.rms_norm, X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5)),
    "batch_norm": (lambda x: nn.batch_norm(x, SCALE, SCALE), (standardized(X, (0, 2)) + 1) * SCALE[:, None]),
    "frozen batch_norm": (
        lambda x: nn.batch_norm(x, mean=SCALE, variance=SCALE**2, eps=0),
        X / SCALE[:, None] - 1,
    ),
    "cross_entropy": (lambda x: nn.cross_entropy(x, LABELS), -np.take_along_axis(LOG_P, LABELS[..., None], -1).mean()),
    "soft cross_entropy": (lambda x: nn.cross_entropy(x, SOFT, "none"), -(SOFT * LOG_P).sum(-1)),
    "causal attention": (lambda x: nn.attention(x, x[0], x * x, causal=True), attended(X, X[0], X * X, CAUSAL)),
    "biased attention": (lambda x: nn.attention(x[:, :2], x, x, SCALE), attended(X[:, :2], X, X, SCALE)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_derivatives_and_dtype(name):
    function, expected = FUNCTIONS[name]
    close(function(X), expected)
    ct.check_grads(function, (X,), order=2)
    for dtype in (np.float32, np.float16):
        assert function(X.astype(dtype)).dtype == (np.float32 if name in ("layer_norm", "batch_norm") else dtype)

    def lanes(xs):
        return ct.vmap(lambda x: (function(x), ct.grad(lambda x: ct.sum(ct.sin(function(x))))(x)))(xs)

    xs = np.stack([X, X[::-1]])
    values, gradients = ct.jit(lanes)(xs)
    close(values[0], expected)
    close(gradients, lanes(xs)[1])


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    return ct.jit if request.param == "compiled" else lambda function: function


def test_activations_at_their_edges(run):
    x = np.array([-1e4, 0, 1e4])
    functions = nn.relu, nn.silu, nn.softplus, nn.gelu, lambda x: nn.gelu(x, True)
    results = run(lambda x: [(f(x), ct.grad(lambda x, f=f: ct.sum(f(x)))(x)) for f in functions])(x)
    for (value, slope), at_zero, slope_at_zero in zip(results, [0, 0, np.log(2), 0, 0], [0, 0.5, 0.5, 0.5, 0.5]):
        close(value, [0, at_zero, 1e4])
        close(slope, [0, slope_at_zero, 1])
    assert np.isnan(run(nn.relu)(np.array(np.nan)))


def test_a_query_that_sees_no_key_gives_zeros_and_no_nan(run):
    mask = np.array([[False, False, False], [True, False, True], [False, True, False]])
    y, pullback = ct.vjp(run(lambda q, k, v: nn.attention(q, k, v, mask)), X, X, X)
    close(y[:, 0], np.zeros((2, 4)))
    close(y[:, 1:], attended(X[:, 1:], X, X, np.where(mask[1:], 0, -np.inf)))
    gradients = pullback(X)
    assert np.isfinite(gradients).all()
    close(gradients[0][:, 0], np.zeros((2, 4)))


def test_cross_entropy_with_masked_classes_and_bad_labels(run):
    logits = np.array([[1000.0, -np.inf, 1000.0]])
    loss = run(ct.value_and_grad(nn.cross_entropy))
    for labels in (np.array([2]), np.array([[0.0, 0, 1]])):
        value, gradient = loss(logits, labels)
        close(value, np.log(2))
        close(gradient, [[0.5, 0, -0.5]])
    for label in (3, -1):
        with pytest.raises(IndexError, match=f"the label {label} is out of range for 3 classes"):
            loss(logits, np.array([label]))
    with pytest.raises(ct.ShapeError, match="do not fit logits"):
        loss(logits, np.array([2.0]))


def test_a_block_with_symbolic_sizes():
    layer = nn.MultiHeadAttention.init(ct.random.key(0), 4, 2, np.float64)
    step = ct.value_and_grad(lambda layer, x: ct.sum(nn.log_softmax(layer(nn.layer_norm(x), causal=True), 1) ** 2))
    compiled = ct.jit(lambda layer, x: step(layer, x), shapes={"x": "batch time 4"})
    for shape in [(2, 5), (1, 1), (3, 0), (0, 2)]:
        x = normal(*shape, 4)
        ct.tree.map(close, compiled(layer, x), step(layer, x))
    assert compiled.cache_info().traces == 1


def test_multi_head_attention_splits_the_features():
    layer = nn.MultiHeadAttention.init(ct.random.key(0), 4, 2, np.float64)
    q, k, v = (x @ np.asarray(p.weight).T for x, p in [(X[:, :2], layer.query), (X, layer.key), (X, layer.value)])
    heads = [attended(q[..., part], k[..., part], v[..., part], 0) for part in (slice(2), slice(2, 4))]
    close(layer(X[:, :2], X), np.concatenate(heads, -1) @ np.asarray(layer.output.weight).T)


def test_lstm_and_gru_match_loops():
    xs, sigmoid = normal(5, 2, 3), special.expit
    lstm = nn.LSTM(normal(16, 3), normal(16, 4), normal(16))
    h, c, hs = normal(2, 4), normal(2, 4, seed=1), []
    actual, last = lstm(xs, (h, c))
    for x in xs:
        i, f, g, o = np.split(x @ lstm.w_input.T + h @ lstm.w_hidden.T + lstm.bias, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        hs.append(h := sigmoid(o) * np.tanh(c))
    ct.tree.map(close, (actual, last), (np.stack(hs), (h, c)))

    gru = nn.GRU(normal(12, 3), normal(12, 4), normal(12), normal(12, seed=1))
    h, hs = np.zeros((2, 4)), []
    for x in xs[::-1]:
        a, b = np.split(x @ gru.w_input.T + gru.bias, 3, -1), np.split(h @ gru.w_hidden.T + gru.hidden_bias, 3, -1)
        update = sigmoid(a[1] + b[1])
        hs.append(h := (1 - update) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + update * h)
    ct.tree.map(close, gru(xs, reverse=True), (np.stack(hs[::-1]), h))
    with pytest.raises(ct.ShapeError, match=r"w_input: \[12, 3\] does not match \[16, 3\]"):
        nn.lstm(xs, gru.w_input, gru.w_hidden)


def test_new_layers_keep_the_scale_of_their_inputs():
    key, x = ct.random.key(0), normal(16, 32, 6, 6).astype(np.float32)
    conv = nn.Conv.init(key, 32, 64, (3, 3), padding=[[0, 0], [0, 0]], groups=2)
    outputs = [
        ct.jit(lambda conv, x: conv(x))(conv, x),
        nn.Linear.init(key, 36, 50)(x.reshape(-1, 36)),
        nn.Embedding.init(key, 100, 30)(np.arange(100)),
        nn.LayerNorm.init(6)(5 * x),
    ]
    for y in outputs:
        assert y.dtype == np.float32
        assert np.std(np.asarray(y)) == pytest.approx(1, abs=0.05)
    assert_array_equal(nn.LSTM.init(key, 3, 2).bias, [0, 0, 1, 1, 0, 0, 0, 0])
    assert [leaf.shape for leaf in ct.tree.leaves(nn.GRU.init(key, 3, 2))] == [(6, 3), (6, 2), (6,), (6,)]


def test_dropout(run):
    key, x = ct.random.key(0), np.full(10_000, 3.0)
    y, pullback = ct.vjp(run(lambda x: nn.dropout(x, 0.25, key)), x)
    assert set(np.asarray(y).round(9)) == {0, 4}
    assert np.mean(np.asarray(y) == 0) == pytest.approx(0.25, abs=0.02)
    close(pullback(x)[0], y)
    close(nn.dropout(x, 1.0, key), 0 * x)
    close(nn.dropout(x, 0.0, key), x)
    close(nn.dropout(x, 0.5, None, training=False), x)
