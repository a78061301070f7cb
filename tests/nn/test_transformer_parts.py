"""Padded labels, group norms, rotary positions, and grouped and cached attention."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cotan as ct
from cotan import nn


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def attended(q, k, v, visible=True):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    return special.softmax(np.where(visible, q @ k.mT / np.sqrt(q.shape[-1]), -np.inf), -1) @ v


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_padded_rows_count_for_nothing_whatever_they_hold(smoothing):
    logits, labels = normal(2, 3, 5), np.array([[1, -100, 4], [-100, -100, 0]])
    kept = labels != -100
    targets = (1 - smoothing) * np.eye(5)[labels[kept]] + smoothing / 5
    slopes = np.zeros_like(logits)
    slopes[kept] = (special.softmax(logits[kept], -1) - targets) / 3
    logits[~kept] = np.nan

    def loss(logits, labels):
        return nn.cross_entropy(logits, labels, ignore_index=-100, label_smoothing=smoothing)

    for function in ct.value_and_grad(loss), ct.jit(ct.value_and_grad(loss)):
        value, gradient = function(logits, labels)
        assert_allclose(value, -(targets * special.log_softmax(logits[kept], -1)).sum() / 3)
        assert_allclose(gradient, slopes, atol=1e-14)
    assert loss(logits, np.full((2, 3), -100)) == 0
    with pytest.raises(IndexError, match="the label -1 is out of range"):
        loss(logits, np.full((2, 3), -1))


def test_smoothing_of_probabilities_and_its_own_gradient():
    logits, soft = normal(3, 4), special.softmax(normal(3, 4, seed=1), -1)
    smoothed = ct.value_and_grad(lambda s: nn.cross_entropy(logits, soft, label_smoothing=s))
    assert_allclose(smoothed(0.3)[0], nn.cross_entropy(logits, 0.7 * soft + 0.3 / 4))
    assert_allclose(smoothed(0.0)[1], nn.cross_entropy(logits, 0.25 + 0 * soft) - nn.cross_entropy(logits, soft))


def test_group_norm():
    x, scale, bias = normal(2, 6, 3, 4), normal(6), normal(6, seed=1)
    groups = x.reshape(2, 3, -1)
    want = ((groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)
    compiled = ct.jit(lambda x: nn.GroupNorm(scale, bias, 3)(x), shapes={"x": "n c h w"})
    assert_allclose(compiled(x), want * scale[:, None, None] + bias[:, None, None])
    assert_allclose(nn.RMSNorm.init(4)(x), x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5))
    with pytest.raises(ct.ShapeError, match="4 equal groups"):
        nn.group_norm(x, 4)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_positions_belong_to_sequences_not_heads(interleaved):
    x, positions = normal(2, 2, 3, 6).astype(np.float32), np.array([[0, 1, 2], [100_000, 7, 8]])
    first, second = ([0, 2], [1, 3]) if interleaved else ([0, 1], [2, 3])
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * positions[:, None, :, None] * [1, 0.01])
    want = x.copy()
    want[..., first], want[..., second] = turned.real, turned.imag
    found = ct.jit(lambda x, at: nn.rotary_embedding(x, at, interleaved=interleaved, dim=4))(x, positions)
    assert_allclose(np.asarray(found), want, atol=1e-6, strict=True)


def test_grouped_queries_with_a_mask_for_each_head_and_an_offset_for_each_sequence():
    q, k, v = normal(2, 6, 3, 4), normal(2, 2, 7, 4), normal(2, 2, 7, 5)
    mask, offset = (normal(6, 1, 7) > -0.5) | (np.arange(7) == 0), np.array([1, 4])
    visible = mask & (np.arange(7) <= offset[:, None, None, None] + np.arange(3)[:, None])

    def grouped(q, k, v):
        return nn.attention(q, k, v, mask, causal=True, offset=offset)

    assert_allclose(ct.jit(grouped)(q, k, v), attended(q, k, v, visible))
    ct.check_grads(grouped, (q, k, v), order=1)
    with pytest.raises(ct.ShapeError, match="do not divide"):
        nn.attention(q[:, :5], k, v)


def test_decoding_in_a_loop_equals_attending_at_once():
    layer = nn.MultiHeadAttention.init(ct.random.key(0), 16, 4, ct.float64, kv_heads=2, rotary_base=100.0)
    x = normal(2, 9, 16)

    def decoded(layer):
        def step(cache, row):
            y, cache = layer.decode(row[:, None], cache)
            return cache, y[:, 0]

        prompt, cache = layer.decode(x[:, :4], layer.new_cache(2, 12))
        return ct.concat([prompt, ct.scan(step, cache, x[:, 4:].swapaxes(0, 1))[1].swapaxes(0, 1)], 1)

    found = ct.jit(ct.value_and_grad(lambda layer: ct.sin(decoded(layer)).sum()))(layer)
    want = ct.value_and_grad(lambda layer: ct.sin(layer(x, causal=True)).sum())(layer)
    ct.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12), found, want)
    assert_allclose(layer(x[0], causal=True), layer(x, causal=True)[0])
    with pytest.raises(IndexError, match="9 positions do not fit its capacity of 8"):
        layer.decode(x, layer.new_cache(2, 8))


def test_a_mask_over_the_cache_hides_padding():
    q, k, v = (normal(2, 2, 3, 4, seed=seed) for seed in range(3))
    mask = np.arange(8) != np.array([1, 2]).reshape(2, 1, 1, 1)
    found, _ = nn.KVCache.init((2, 2, 8, 4), ct.float64).attend(q, k, v, mask)
    assert_allclose(found, attended(q, k, v, mask[..., :3] & np.tri(3, dtype=bool)))
