"""If, Loop and Scan."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import larger
from cotan._formats.importing.control import branch, loop
from cotan._formats.importing.folded import as_size, constant_value, elements, lift
from cotan._formats.importing.shapes import UNBOUNDED, axis_of
from cotan._formats.importing.specialising import maybe_known
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._formats.onnx_import.ops.sequences import dense
from cotan._ir.dtypes import BOOL
from cotan._ir.errors import UnsupportedError
from cotan._ir.sizes import Size
from cotan._ops.checks import conform, measure
from cotan._ops.creation import constant, iota
from cotan._ops.movement import flip, move_axis, reshape


@OPS.op("If", folds=False)
def choice(node: Node, condition: Tensor) -> list[Any]:
    bodies = node["else_branch"], node["then_branch"]
    if (chosen := maybe_known(condition)) is not None:
        return bodies[int(chosen.item())]()
    return branch(condition, [partial(lambda body: [dense(y) for y in body()], body) for body in bodies])


class _MayStop(Exception):
    """The body of a loop that was taken to be counted returns a condition that may be false."""


def _is_true(condition: Tensor) -> bool:
    fixed = constant_value(condition)
    return fixed is not None and bool(fixed.item())


@OPS.op("Loop", folds=False)
def repeat(node: Node, limit: Tensor | None = None, condition: Tensor | None = None, *start: Any) -> list[Any]:
    body, carries = node["body"], [dense(x) for x in start]
    counter_shape, condition_shape = ((1,) * rank for rank in body.graph.ranks[:2])
    count: Size | None = None
    if limit is not None and (fixed := elements(limit)) is not None:
        count = larger(as_size(fixed.item()), 0)

    def run_body(counter: Tensor, state: Sequence[Any]) -> tuple[Tensor, list[Any], list[Tensor]]:
        controls = reshape(counter, counter_shape), Tensor(np.ones(condition_shape, BOOL))
        goes_on, *results = body.at_step(counter)(*controls, *state)
        return goes_on, [dense(x) for x in results[: len(state)]], results[len(state) :]

    def counted_step(state: list[Any], _: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        goes_on, new, rows = run_body(state[0], state[1:])
        if condition is not None and not _is_true(goes_on):
            raise _MayStop
        return [state[0] + 1, *new], rows

    if limit is not None and (condition is None or _is_true(condition)) and not node.notes.get("may_stop"):
        try:
            length = measure(xp.maximum(reshape(limit, ()), 0)) if count is None else count
            final, stacked = loop(counted_step, [constant(0), *carries], [], length)
            return [*final[1:], *stacked]
        except _MayStop:
            node.notes["may_stop"] = True  # or nested loops would be traced twice at every level
    if condition is None:
        raise UnsupportedError("a loop with neither a trip count nor a condition never ends")
    if isinstance(count, int) and count >= UNBOUNDED:
        count = None

    def allowed(goes_on: Tensor, counter: Tensor) -> Tensor:
        goes_on = reshape(lift(goes_on), ())
        return goes_on & (counter < reshape(lift(limit), ())) if limit is not None and count is None else goes_on

    def step(state: list[Any], _: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        goes_on, new, rows = run_body(state[1], state[2:])
        return [allowed(goes_on, state[1] + 1), state[1] + 1, *new], rows

    control = [allowed(condition, constant(0)), constant(0)]
    final, stacked = loop(step, [*control, *carries], [], count, conditional=True)
    return [*final[2:], *stacked]


def _scan(node: Node, body: Any, operands: Sequence[Tensor]) -> list[Tensor]:
    count = len(operands) - node["num_scan_inputs"]
    carries, sequences = operands[:count], operands[count:]

    def settings(name: str, tensors: Sequence[Tensor]) -> list[int]:
        return node.get(name) or [0] * len(tensors)

    backwards = settings("scan_input_directions" if node.opset > 8 else "directions", sequences)
    sequences = [move_axis(x, axis_of(a, x.ndim), 0) for x, a in zip(sequences, settings("scan_input_axes", sequences))]
    length = shape_of(sequences[0])[0]
    sequences = [conform(x, (length, *shape_of(x)[1:]), "the scanned inputs") for x in sequences]

    def step(state: list[Any], rows: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        results = body.at_step(rows[-1])(*state, *rows[:-1]) if node.draws else body(*state, *rows)
        return results[:count], results[count:]

    sequences = [flip(x, 0) if back else x for x, back in zip(sequences, backwards)]
    final, ys = loop(step, carries, [*sequences, iota(length)] if node.draws else sequences, length)
    ys = [flip(y, 0) if back else y for y, back in zip(ys, settings("scan_output_directions", ys))]
    return [*final, *(move_axis(y, 0, axis_of(a, y.ndim)) for y, a in zip(ys, settings("scan_output_axes", ys)))]


@OPS.op("Scan", folds=False)
def scan(node: Node, *operands: Tensor) -> list[Tensor]:
    if node.opset > 8:
        return _scan(node, node["body"], operands)
    lengths, *batched = operands  # the first form of the op has a batch axis, over which it loops too
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported", "convert the model to opset 9 or later")
    batch = shape_of(batched[0])[0]
    batched = [conform(x, (batch, *shape_of(x)[1:]), "the batch axis") for x in batched]
    return loop(
        lambda _, rows: ([], _scan(node, node["body"].at_step(rows[0]), rows[1:])), [], [iota(batch), *batched], batch
    )[1]
