"""What `ct.to_torch` and `ct.to_jax` add to a call, and a filter's gradient through each beside the library's own.

Target: the torch bridge adds under 30 microseconds to a call of the compiled function, with autograd recording.
"""

import sys
from functools import partial

import jax
import numpy as np
import torch

import cotan as ct
from harness import median_seconds, relative_error, take_turns

MOST_ADDED = 30e-6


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
    found = dict(zip(calls, take_turns(measurements, 3)))
    for name, seconds in found.items():
        print(f"  {name:44}{seconds * 1e6:10.1f} us")
    return found


def main():
    jax.config.update("jax_enable_x64", True)
    ours = partial(filtered, ct, ct.scan)
    compiled, for_torch, for_jax = ct.jit(ours), ct.to_torch(ours), ct.to_jax(ours)
    for steps in (10, 2000):
        arrays = np.array(0.3), np.sin(np.arange(steps) / 10)
        tensors, plain = [torch.tensor(x, requires_grad=True) for x in arrays], list(map(torch.tensor, arrays))
        on_device = jax.device_put(arrays)

        def torch_gradient(f, tensors=tensors):
            return lambda: torch.autograd.grad(f(*tensors).sum(), tensors)

        def jax_gradient(f, on_device=on_device):
            gradient = jax.jit(jax.grad(lambda *args: f(*args).sum(), (0, 1)))
            return lambda: jax.block_until_ready(gradient(*on_device))

        gradients = {
            "gradient, ct.jit": partial(ct.jit(ct.grad(lambda *args: ours(*args).sum(), (0, 1))), *arrays),
            "gradient, to_torch": torch_gradient(for_torch),
            "gradient, a loop in PyTorch": torch_gradient(partial(filtered, torch, python_scan)),
            "gradient, to_jax under jax.jit": jax_gradient(for_jax),
            "gradient, lax.scan under jax.jit": jax_gradient(partial(filtered, jax.numpy, jax.lax.scan)),
        }
        first, *others = (gradient()[1] for gradient in gradients.values())
        assert all(relative_error(other, first) < 1e-10 for other in others)
        print(f"{steps} steps")
        values = {
            "value, ct.jit": partial(compiled, *arrays),
            "value, to_torch": partial(for_torch, *plain),
            "value, to_torch with autograd recording": partial(for_torch, *tensors),
        }
        found = times(values | gradients)
        if steps == 10:
            added = found["value, to_torch with autograd recording"] - found["value, ct.jit"]
    print(f"to_torch adds {added * 1e6:.1f} us to a call; the target is under {MOST_ADDED * 1e6:.0f}")
    return added >= MOST_ADDED


if __name__ == "__main__":
    sys.exit(main())
