"""The model in cotan_samples/version1.cotan. That file is never written again: it shows that old files still load."""

import numpy as np

import cotan as ct

FEEDS = {"x": np.sin(np.arange(15.0)).reshape(5, 3), "ids": np.array([2, 0, -1])}
WEIGHTS = np.cos(np.arange(9.0)).reshape(3, 3) / 2


def function(x, ids, w):
    def recur(w):
        return ct.scan(lambda h, row: (ct.tanh(h @ w + row), h.sum()), ct.zeros(3), x)

    state, sums = recur(w)
    image = x[None, None]
    return {
        "state": state,
        "halved": ct.scan(lambda s, row: (s / 2, s), 9.0, x, until=lambda s: s < 2)[1],
        "chosen": ct.cond(sums.sum() > 0, lambda: x[ids], lambda: -x[ids]),
        "positive": x[x > 0],
        "smooth": ct.kernel("Y[i] += X[i + r, j] * W[r, j]")(X=x, W=w),
        "pooled": ct.nn.max_pool(ct.nn.conv(image, w[None, None], padding=1), 2),
        "dw": ct.grad(lambda w: recur(w)[0].sum())(w),
        "tail": ct.nn.softmax(x[1::2]),
    }


def build():
    inputs = ct.placeholder("x", "time 3"), ct.placeholder("ids", "n", ct.int64)
    return ct.Model(ct.jit(function)(*inputs, ct.variable("w", WEIGHTS)))
