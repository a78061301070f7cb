"""Reading and updating by index."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply

from cotan._array.selection import span_of
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ops.checks import measure
from cotan._ops.creation import iota
from cotan._ops.elementwise import elementwise, where
from cotan._pytensor import values
from cotan._pytensor.rules.broadcasting import forbid_stretching
from cotan._pytensor.table import rule
from cotan._pytensor.values import WithRows, tensor

_FEW_ROWS = 8


@rule("MakeSlice", shaping=slice(None), folds=False)
def _slice(node: Apply, *bounds: Any) -> slice:
    return slice(*bounds)


def _key(node: Apply, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The index, in which a known integer is an int. Each entry of the op's `idx_list` stands for the next input."""
    remaining = iter(inputs)

    def filled(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(*map(filled, (entry.start, entry.stop, entry.step)))
        return None if entry is None else next(remaining)

    def converted(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*map(converted, (item.start, item.stop, item.step)))
        if item is None or (values.is_known(item) and item.dtype == bool):
            return item
        if item.dtype == bool:
            return tensor(item)
        if not item.ndim:
            return int(item) if values.is_known(item) else tensor(item, INT64)
        return item.astype(INT64) if values.is_known(item) else tensor(item)

    return tuple(map(converted, map(filled, node.op.idx_list) if hasattr(node.op, "idx_list") else inputs))


def _positions(part: slice, length: Any) -> Tensor:
    """What a slice takes whose step is not known yet."""
    step = part.step
    low, high = where(step < 0, -1, 0), where(step < 0, length - 1, length)

    def clamped(bound: Any, default: Tensor) -> Tensor:
        if bound is None:
            return default
        return elementwise("minimum", elementwise("maximum", where(bound < 0, bound + length, bound), low), high)

    start, stop = clamped(part.start, where(step < 0, high, low)), clamped(part.stop, where(step < 0, low, high))
    return start + step * iota(measure(elementwise("maximum", -((start - stop) // step), 0)))


def _with_known_steps(key: tuple[Any, ...], x: Tensor) -> tuple[Any, ...]:
    """A basic index with a traced step becomes an open mesh of positions."""
    if not any(isinstance(item, slice) and isinstance(item.step, Tensor) for item in key):
        return key
    if not all(isinstance(item, (slice, int)) or (isinstance(item, Tensor) and not item.ndim) for item in key):
        return key  # it raises, and the step becomes static
    items, after = list[Any](), sum(isinstance(item, slice) for item in key)
    for item, length in zip(key, x.shape):
        if isinstance(item, slice):
            after -= 1
            taken = _positions(item, length) if isinstance(item.step, Tensor) else iota(shape_of(x)[len(items)])[item]
            item = taken[(..., *[None] * after)]
        items.append(item)
    return tuple(items)


@rule("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", shaping=slice(1, None))
def _read(node: Apply, value: Any, *indices: Any) -> Any:
    x, key = tensor(value), _key(node, indices)
    if not isinstance(value, WithRows) or len(key) != 1:
        return x[_with_known_steps(key, x)]
    (item,), length = key, shape_of(x)[0]
    if isinstance(item, int) and (at := item + length if item < 0 else item) in value.rows:
        return value.rows[at]
    if not isinstance(item, slice) or not values.is_known(item):
        return x[_with_known_steps(key, x)]
    start, step, count = span_of(item, length)
    if isinstance(count, int) and all(start + step * at in value.rows for at in range(count)) and x.ndim == 1:
        return values.vector([value.rows[start + step * at] for at in range(count)], x.dtype)
    moved = {(at - start) * step: row for at, row in value.rows.items() if abs(step) == 1}
    return WithRows(x[item], {at: row for at, row in moved.items() if not _is_outside(at, count)})


def _is_outside(at: sizes.Size, count: sizes.Size) -> bool:
    """A last row that has none before it is outside an empty slice, but reading that is an error anyway."""
    return not sizes.within(at, count) and (isinstance(at, int) or at != count - 1)


@rule("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", shaping=slice(2, None))
def _update(node: Apply, target: Any, update: Any, *indices: Any) -> Tensor:
    op, x = node.op, tensor(target)
    key, y = _with_known_steps(_key(node, indices), x), tensor(update, x.dtype)
    if len(key) == 1 and getattr(key[0], "ndim", 0) == 1 and key[0].dtype != bool:
        forbid_stretching(op, node.inputs[1], shape_of(y), (*values.shape(key[0]), *shape_of(x)[1:]))
    if not op.set_instead_of_inc:
        return x.at[key].set(x[key] + y) if getattr(op, "ignore_duplicates", False) else x.at[key].add(y)
    result = x.at[key].set(y)
    if len(key) == 1 and isinstance(key[0], slice) and values.is_known(key[0]) and y.ndim == x.ndim:
        # This is how a scan is given its first state, at the head of room for all the others.
        start, step, count = span_of(key[0], shape_of(x)[0])
        if isinstance(count, int) and count <= _FEW_ROWS and shape_of(y) == (count, *shape_of(x)[1:]):
            return WithRows(result, {start + step * at: y[at] for at in range(count)})
    return result
