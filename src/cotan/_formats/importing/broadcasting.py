"""Broadcasting as the frameworks do: any axis may turn out to be 1, and differently named axes may be equal.

The call being traced decides each case, which then guards the graph. Where there is no such call, or a size is
data-dependent, the graph serves every case by indexing.
"""

from collections.abc import Sequence

from cotan._core.dim import decide_equal, example
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.errors import ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops import movement
from cotan._ops.checks import conform, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.indexing import Gather


def _is(a: Size, b: Size) -> bool:
    """Whether `a == b` is sure. Only a yes adds a guard."""
    return a == b or (example(a - b) in (0, None) and bool(decide_equal(a, b)))


def _uncapped(size: Size) -> Size:
    """`n` for `min(n, 512)`, which is 1 exactly when `n` is."""
    match list(sizes.terms_of(size)):
        case [((sizes.Compound(kind="min", left=left, right=right),), 1)]:
            for cap, rest in (left, right), (right, left):
                if isinstance(cap, int) and cap > 1:
                    return _uncapped(rest)
    return size


def _are_one_together(a: Size, b: Size) -> bool:
    """If so, neither can broadcast, and they must be equal."""
    return _uncapped(a) == _uncapped(b)


def _common_size(a: Size, b: Size, problem: str) -> Size:
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if _is(a, b):
        return b if isinstance(b, int) else a
    if _is(a, 1) or _is(b, 1):
        return b if _is(a, 1) else a
    if decide_equal(a, b) is False and decide_equal(a, 1) is False and decide_equal(b, 1) is False:
        raise ShapeError(problem, hint="each pair of trailing axes must be equal, or have a 1")
    # Left to the running code. A check takes a size that must not be negative, so `p == 0` is written `-p * p >= 0`.
    if _are_one_together(a, b):
        require_size(-(a - b) * (a - b), problem + ", as {} is not {}", a, b)
        return _uncapped(a) if _uncapped(a) in (a, b) else a
    product = (a - b) * (a - 1) * (b - 1)
    require_size(-product * product, problem + ", as {} is not {}", a, b)
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return sizes.maximum(a, b) * sizes.minimum(sizes.minimum(a, b), 1)  # the larger, but 0 for 0 and 1


def common_shape(shapes: Sequence[Shape], context: str = "broadcast") -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size not in (1, result[axis]):
                problem = f"{context}: the shapes {' and '.join(map(show_shape, shapes))} do not broadcast"
                result[axis] = _common_size(result[axis], size, problem)
    return tuple(result)


def _aligned(x: Tensor, shape: Shape, context: str) -> Tensor:
    """`x` with each axis either 1 or the very size that is in `shape`, to which it is known to broadcast."""
    wanted = list(shape_of(x))
    for axis, (size, whole) in enumerate(zip(wanted, shape[len(shape) - x.ndim :])):
        if size == 1:
            continue
        if not _is(size, whole) and _is(size, 1):
            wanted[axis] = 1
            continue
        wanted[axis] = whole
        if not _is(size, whole) and decide_equal(size, 1) is not False and not _are_one_together(size, whole):
            x = Gather(axis)(x, iota(whole) * size_value(sizes.minimum(size - 1, 1)))  # all zeros if the size is 1
    return conform(x, tuple(wanted), context)


def broadcast(xs: Sequence[Tensor], context: str = "broadcast") -> list[Tensor]:
    """The tensors in shapes that cotan's own rule broadcasts. Axes of length 1 are not expanded."""
    shape = common_shape([shape_of(x) for x in xs], context)
    return [_aligned(x, shape, context) for x in xs]


def expand(x: Tensor, shape: Shape, context: str = "broadcast") -> Tensor:
    """`x` broadcast together with `shape`, so the result may be larger than either."""
    shape = common_shape([shape, shape_of(x)], context)
    return movement.broadcast_to(_aligned(x, shape, context), shape)


def broadcast_to(x: Tensor, shape: Shape, context: str = "broadcast") -> Tensor:
    return conform(expand(x, shape, context), shape, context)


def aligned_with(x: Tensor, shape: Shape, context: str) -> Tensor:
    """`x` ready to broadcast to `shape`, which it may not enlarge. Axes of length 1 are not expanded."""
    x = _aligned(x, common_shape([shape, shape_of(x)], context), context)
    return conform(x, tuple(1 if own == 1 else size for own, size in zip(shape_of(x), shape[-x.ndim :])), context)


def broadcast_batches(a: Tensor, b: Tensor, context: str = "matmul") -> tuple[Tensor, Tensor]:
    """Two stacks of matrices, with all but their last two axes aligned."""
    batch = common_shape([shape_of(a)[:-2], shape_of(b)[:-2]], context)
    a, b = (_aligned(x, batch + shape_of(x)[-2:], context) for x in (a, b))
    return a, b
