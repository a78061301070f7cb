"""`reduce_window`: any traced function, folded over sliding windows."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from cotan._core.dim import is_sequence
from cotan._core.tensor import Tensor, shape_of, snapshot, type_of
from cotan._core.trace import replay, trace_function
from cotan._ir import sizes
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import TensorType
from cotan._ops.creation import as_tensor, iota
from cotan._ops.elementwise import convert, promote, result_dtype
from cotan._ops.indexing import Gather
from cotan._ops.movement import broadcast_to, reshape
from cotan._ops.sliding import Padding, PerAxis, slide
from cotan._ops.windows import is_unrolled, taps
from cotan._transforms.api.vmap import vmap
from cotan._transforms.control.loop import run_loop


def reduce_window(
    x: ArrayLike,
    init: ArrayLike,
    fn: Callable[[Tensor, Tensor], Any],
    window: Any,
    strides: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """Fold a function over each position of a sliding window, visiting its elements in row-major order.

    The result has derivatives in `x`, in `init` and in what `fn` closes over.

    Args:
        x: The tensor to slide over.
        init: The scalar that starts each fold, and fills the padding.
        fn: A function `fn(acc, item)` of two scalars, which returns the next `acc`. It is traced.
        window: One length for every axis of `x`, or a length for each of its last axes.
        strides: The distance between positions, for all axes of the window or for each. By default it is 1.
        padding: A number, "same", "valid", or for each axis a number or a `(below, above)` pair.
        dilation: The distance between the elements of a window.

    Returns:
        A tensor with the rank of `x`, and an element for each position.

    Raises:
        ShapeError: If `init` is no scalar, or the window has more axes than `x`.
        TypeError: If `fn` returns no scalar, or one of a wider dtype.
        ValueError: If the strides, padding or dilation do not fit the window.

    Example:
        >>> print(ct.reduce_window(np.array([1.0, 5.0, 2.0, 3.0]), -np.inf, ct.maximum, window=2))
        [5. 5. 3.]
    """
    x, init = promote(x, init)
    rank = len(window) if is_sequence(window) else x.ndim
    if init.ndim or rank > x.ndim:
        raise ShapeError(
            f"reduce_window: cannot fold {type_of(x)} from {type_of(init)} over a window of {rank} axes",
            hint="init is a scalar, and the window has at most one length for each axis",
        )
    at = slide(
        shape_of(x)[x.ndim - rank :], window, 1 if strides is None else strides, padding, dilation, "reduce_window"
    )
    windows = at.view(x, init)
    shape = shape_of(windows)[: x.ndim]
    combine = _on_every_window(fn, type_of(init).with_shape(shape))
    acc = broadcast_to(init, shape)
    if is_unrolled(at.window):
        for item in taps(windows, rank):
            acc = combine(acc, item)
        return snapshot(acc)

    def step(carries: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [combine(carries[0], Gather(x.ndim)(flat, rows[0]))], []

    count = sizes.product(at.window)
    flat = reshape(windows, (*shape, count))
    return run_loop(step, [acc], [iota(count)], count, context="reduce_window")[0][0]


def _on_every_window(fn: Callable[[Tensor, Tensor], Any], type: TensorType) -> Callable[[Tensor, Tensor], Tensor]:
    """`fn`, traced once on scalars, as a function of tensors of this type."""

    def checked(acc: Tensor, item: Tensor) -> Tensor:
        out = as_tensor(fn(acc, item))
        if out.ndim or result_dtype(acc, out) != type.dtype:
            raise DTypeError(
                f"reduce_window: fn takes {type_of(acc)} but returns {type_of(out)}",
                hint="return a scalar, and give x or init the dtype to fold in",
            )
        return convert(out, type.dtype)

    mapped: Callable[..., Tensor] = checked
    for _ in type.shape:
        mapped = vmap(mapped)
    graph, captured = trace_function(lambda acc, item: [mapped(acc, item)], [type, type])
    return lambda acc, item: replay(graph, [*captured, acc, item], bind_inputs=False)[0]
