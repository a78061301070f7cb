"""A training step of a transformer block in bfloat16, beside the same step in float32.

    python benchmarks/half_precision.py

The weights and Adam's moments stay in float32. On a processor whose bfloat16 dot product cotan uses, the target is
a step that is 1.4x quicker. Any other has no target, as it multiplies in float32.
"""

from functools import partial

import numpy as np

import cotan as ct
from cotan._runtime.cpu.targets import host_target
from harness import conclude, duration, median_seconds, ratio, take_turns

BATCH, TIME, WIDTH, HEADS, TARGET = 8, 128, 512, 8, 1.4


def loss(dtype, params, x):
    mix, out, up, down = (w.astype(dtype) for w in params)
    x = x.astype(dtype)
    q, k, v = (ct.nn.layer_norm(x) @ mix).reshape(BATCH, TIME, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    x = x + ct.nn.attention(q, k, v, causal=True).transpose(0, 2, 1, 3).reshape(x.shape) @ out
    x = x + ct.nn.gelu(ct.nn.layer_norm(x) @ up, approximate=True) @ down
    return (x.astype(ct.float32) ** 2).mean()


def training_step(dtype):
    rng, optimizer = np.random.default_rng(0), ct.optim.adam(1e-3)
    shapes = (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)
    params = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]

    @ct.jit
    def step(params, state, x):
        value, grads = ct.value_and_grad(partial(loss, dtype))(params, x)
        return value, *optimizer.step(params, grads, state)

    return partial(step, params, optimizer.init(params), rng.standard_normal((BATCH, TIME, WIDTH), np.float32))


def main():
    steps = [training_step(dtype) for dtype in (ct.float32, ct.bfloat16)]
    np.testing.assert_allclose(*(float(step()[0]) for step in steps), rtol=0.01)
    single, half = take_turns([partial(median_seconds, step, at_least=3) for step in steps], rounds=3)
    instruction = {"vdpbf16ps", "bfdot"}.intersection(host_target().dot_products)
    unit = f"`{min(instruction)}`" if instruction else "no bfloat16 instruction"
    print(f"A transformer's training step takes {duration(single)} in float32.")
    print(f"With {unit}, bfloat16 has {ratio(single / half)} that speed.")
    yield f"{TARGET}x in bfloat16", not instruction or single / half >= TARGET


if __name__ == "__main__":
    conclude(main())
