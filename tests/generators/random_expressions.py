"""What random programs are made of. `{0}` is a tensor, and `{1}` another or an axis."""

PRELUDE = """\
import numpy as np
import cotan as ct
F = ct.{dtype}
def wave(*shape, k=1.3):
    size = 1
    for length in shape:
        size = size * length
    return ct.sin(ct.astype(ct.arange(size) % 101, F) * k + 0.4).reshape(shape)
def ints(x, dtype=ct.int64):
    return ct.astype(ct.abs(x) * 7.3 + 0.31, dtype)
def mean(x, axis=None):
    total = x.sum(axis)
    return total / ct.sqrt(ct.astype(ct.asarray(x.size + 1) / ct.asarray(total.size + 1), F))
"""

UNARY = [
    "ct.tanh({0})",
    "ct.sin({0} * 1.7)",
    "ct.cos({0}) * {0}",
    "ct.exp(-{0} * {0})",
    "ct.log1p({0} * {0})",
    "ct.sqrt({0} * {0} + 0.5)",
    "ct.erf({0})",
    "ct.nn.sigmoid({0})",
    "ct.nn.relu({0} - 0.113)",
    "ct.abs({0} + 0.057)",
    "ct.clip({0}, -0.71, 0.83)",
    "-{0}",
    "{0} * 0.5 + 0.25",
    "ct.where({0} > 0.217, ct.sqrt({0}), 0.3)",
    "ct.astype(ct.astype({0}, ct.float64) * 0.7, F)",
    "ct.astype((ints({0}, ct.int32) * 5 - 11) // 3 % 4, F) * 0.3",
    "ct.astype(ints(ct.tanh({0}), ct.uint8) * 77 >> 5, F) * 0.2",
]
BINARY = [
    "({0} + {1}) * 0.7",
    "{0} - {1}",
    "ct.tanh({0} * {1})",
    "{0} * ct.cos({1})",
    "{0} / (1.5 + {1} * {1})",
    "ct.maximum({0}, {1} + 0.093)",
    "ct.minimum({0} - 0.071, {1})",
    "ct.logaddexp({0}, {1}) * 0.5",
    "ct.atan2({0}, 1.2 + {1} * {1})",
    "(1.1 + ct.sin({0}) ** 2) ** ct.tanh({1})",
    "ct.where({0} > 0.137, {0}, {1})",
    "ct.where(({0} < -0.211) ^ ({1} > 0.319), {1}, 0.5)",
]
REDUCTIONS = [
    "mean({0}, {1})",
    "mean({0} * {0}, {1}) / (1 + mean(ct.ones_like({0}), {1}))",
    "ct.max(ct.concat([{0}, -mean({0}, {1})[{2}] ** 2 - 0.37], axis={1}), axis={1})",
    "ct.prod(1 + ct.sin({0}) / ({0}.shape[{1}] + 1), axis={1})",
    "ct.log1p(ct.exp(ct.tanh({0})).sum({1})) * 0.3",
    "ct.sin(ct.astype(({0} > 0.173).sum({1}), F))",
    "ct.astype(ct.any({0} > 1.173, axis={1}), F)",
]
ALONG_AXIS = [
    "ct.nn.softmax({0}, axis={1}) * 2",
    "ct.cumsum({0}, axis={1}) / ({0}.shape[{1}] + 1) ** 0.5",
    "ct.cumulative_prod(ct.cos({0}), axis={1})",
    "{0} / ct.sqrt(({0} * {0}).sum({1}, keepdims=True) + 0.5)",
    "ct.flip({0}, axis={1})",
    "ct.roll({0}, 2, axis={1})",
]
