"""A user's program, which is type-checked and run. A checker must refuse each line that ends in an ignore."""

from typing import TYPE_CHECKING, assert_type

import numpy as np

import cotan as ct


@ct.jit
def loss(w: ct.Tensor, x: ct.Tensor, scale: float = 1.0) -> ct.Tensor:
    hidden = ct.maximum(x @ w.T, 0).reshape(-1, 2)
    return scale * ct.where(hidden > 1, ct.exp(-hidden), hidden[:, :1]).sum(axis=0, keepdims=True).mean()


@ct.jit(static_argnames="times")
def repeated(x: ct.Tensor, times: int) -> tuple[ct.Tensor, ct.Tensor]:
    return x.at[0].add(times), ct.nn.softmax(x)


@ct.custom_vjp
def doubled(x: ct.Tensor) -> ct.Tensor:
    return 2 * x


@ct.tree.dataclass
class Layer:
    w: ct.Tensor

    @ct.jit
    def apply(self, x: ct.Tensor) -> ct.Tensor:
        return x @ self.w


doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))
w, x = ct.ones((2, 3), ct.float32), ct.asarray(np.ones((4, 3)))
w -= 0.1 * ct.grad(loss)(w, x, scale=2.0)
assert_type(loss(w, x), ct.Tensor)
assert_type(loss.cache_info().traces, int)
assert_type(repeated(x, times=2), tuple[ct.Tensor, ct.Tensor])
assert_type(ct.vmap(doubled)(x), ct.Tensor)
assert_type(Layer(w.T).apply(x), ct.Tensor)
assert_type([row.astype(ct.int32) == 1 for row in x], list[ct.Tensor])
assert_type(ct.linalg.norm(ct.random.normal(ct.random.key(0), (3,))), ct.Tensor)

if TYPE_CHECKING:
    loss(w)  # type: ignore[call-arg]
    repeated(x, times="2")  # type: ignore[arg-type]
    ct.grad(loss)(w, x, scales=2.0)  # type: ignore[call-arg]
    ct.exp(x, x)  # type: ignore[call-arg]
    x.sum(axes=0)  # type: ignore[call-arg]
    x.reshaped(-1)  # type: ignore[attr-defined]
    ct.exponential(x)  # type: ignore[attr-defined]
