"""What `ct.to_torch` and `ct.to_jax` add to a call, and a filter's gradient through each beside the library's own.

Target: the torch bridge adds under 30 microseconds to a call of the compiled function, with autograd recording.
"""

from functools import partial

import jax
import numpy as np
import torch

import cotan as ct
from harness import Table, conclude, duration, median_seconds, require_close, take_turns

MOST_ADDED = 30e-6
COMPILED, RECORDED = "value, `ct.jit`", "value, `to_torch` with autograd recording"


def filtered(library, scan, rate, observed):
    def step(level, y):
        level = level + rate * library.tanh(y - level)
        return level, level

    return scan(step, observed[0], observed)[1]


def python_scan(step, carry, rows):
    ys = []
    for row in rows:
        carry, y = step(carry, row)
        ys.append(y)
    return carry, torch.stack(ys)


def times(calls):
    for call in calls.values():
        call()
    measurements = [partial(median_seconds, call, seconds=0.03, at_least=1) for call in calls.values()]
    return dict(zip(calls, take_turns(measurements, 3)))


def measure(steps):
    ours = partial(filtered, ct, ct.scan)
    for_torch, arrays = ct.to_torch(ours), (np.array(0.3), np.sin(np.arange(steps) / 10))
    tensors, plain = [torch.tensor(x, requires_grad=True) for x in arrays], list(map(torch.tensor, arrays))
    on_device = jax.device_put(arrays)

    def torch_gradient(f):
        return lambda: torch.autograd.grad(f(*tensors).sum(), tensors)

    def jax_gradient(f):
        gradient = jax.jit(jax.grad(lambda *args: f(*args).sum(), (0, 1)))
        return lambda: jax.block_until_ready(gradient(*on_device))

    values = {
        COMPILED: partial(ct.jit(ours), *arrays),
        "value, `to_torch`": partial(for_torch, *plain),
        RECORDED: partial(for_torch, *tensors),
        "the same, with a dict": partial(
            ct.to_torch(lambda tree: ours(**tree)), dict(zip(("rate", "observed"), tensors))
        ),
    }
    gradients = {
        "gradient, `ct.jit`": partial(ct.jit(ct.grad(lambda *args: ours(*args).sum(), (0, 1))), *arrays),
        "gradient, `to_torch`": torch_gradient(for_torch),
        "gradient, a loop in PyTorch": torch_gradient(partial(filtered, torch, python_scan)),
        "gradient, `to_jax` under `jax.jit`": jax_gradient(ct.to_jax(ours)),
        "gradient, `lax.scan` under `jax.jit`": jax_gradient(partial(filtered, jax.numpy, jax.lax.scan)),
    }
    found = {name: gradient()[1] for name, gradient in gradients.items()}
    for name, slope in found.items():
        require_close(name, slope, found["gradient, a loop in PyTorch"], 1e-10)
    return times(values | gradients)


def main():
    jax.config.update("jax_enable_x64", True)
    short, long = measure(10), measure(2000)
    table = Table("A nonlinear filter's", "10 steps", "2,000 steps", label_width=42)
    for name in short:
        table.add(name, duration(short[name]), duration(long[name]))
    yield f"to_torch adds under {duration(MOST_ADDED)}", short[RECORDED] - short[COMPILED] < MOST_ADDED


if __name__ == "__main__":
    conclude(main())
