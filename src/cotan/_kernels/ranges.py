"""The length of each index of a statement, and the proof that its affine subscripts stay inside their tensors."""

import ast
from collections.abc import Mapping

from cotan._core.dim import decide_equal, decide_nonnegative
from cotan._ir import sizes
from cotan._ir.errors import ShapeError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape, Size
from cotan._kernels.parser import Line, Text
from cotan._kernels.resolved import Access, AffineForm, Step
from cotan._ops.checks import require_size
from cotan._ops.windows import reach

Lengths = dict[str, Size]


class BoundsError(ShapeError, IndexError):
    """A subscript that leaves its tensor."""


def span(form: AffineForm, lengths: Mapping[str, Size]) -> tuple[Size, Size]:
    """The least and the greatest value of a subscript."""
    return reach(form.offset, list(form.steps.values()), [lengths[index] for index in form.steps])


def infer(step: Step, shapes: Mapping[str, Shape], text: Text) -> tuple[Lengths, Shape]:
    """The lengths of the indices, and the shape of the target. `shapes` are those of the tensors so far."""
    line, target = step.line, step.target
    shaped = [(access, shapes[access.name]) for access in step.reads.values()]
    target_shape = _given_shape(step, shapes, text)
    if target_shape is not None:
        shaped.append((target, target_shape))
    for access, shape in shaped:
        if len(shape) != len(access.forms):
            cause = f"{access.name} has the shape {show_shape(shape)}, but {len(access.forms)} subscripts"
            raise line.error(access.node, cause, kind=ShapeError)
    lengths = {index: text.sizes[index] for index in step.indices if index in text.sizes}
    for index, length in lengths.items():
        if isinstance(length, tuple):
            raise line.error(step.indices[index], f"sizes gives the index {index} a shape, not a length")
    lengths |= _from_axes(line, shaped, lengths)
    while solved := _largest_ranges([pair for pair in shaped if pair[0].name not in text.fill], lengths):
        lengths |= solved
    for index, mention in step.indices.items():
        if index not in lengths:
            hint = f"give its length, as in sizes={{{index!r}: 3}}"
            raise line.error(mention, f"the range of the index {index} cannot be inferred", hint, ShapeError)
    if target_shape is None:
        target_shape = _smallest_shape(step, lengths)
        shaped.append((target, target_shape))
    for access, shape in shaped:
        if access.name not in text.fill:
            _check_bounds(line, access, shape, lengths)
    return lengths, target_shape


def _given_shape(step: Step, shapes: Mapping[str, Shape], text: Text) -> Shape | None:
    name = step.target.name
    sized = text.sizes.get(name)
    sized = sized if sized is None or isinstance(sized, tuple) else (sized,)
    if not step.continues:
        return sized
    held = shapes[name]
    if sized is not None and (len(sized) != len(held) or False in map(decide_equal, sized, held)):
        cause = f"{name} has the shape {show_shape(held)}, but sizes gives it {show_shape(sized)}"
        raise step.line.error(step.target.node, cause, kind=ShapeError)
    return held


def _from_axes(line: Line, shaped: list[tuple[Access, Shape]], settled: Lengths) -> Lengths:
    """The lengths of the axes where an index stands alone, which must agree."""
    found: dict[str, tuple[Size, Access]] = {}
    for access, shape in shaped:
        for index, subscript, size in zip(access.alone, access.subscripts, shape):
            if index is None or index in settled:
                continue
            length, first = found.setdefault(index, (size, access))
            if length != size:
                message = line.point(subscript, f"the index {index} has length {{}} in {first}, but {{}} in {access}")
                require_size(size - length, message, length, size)
                require_size(length - size, message, length, size)
                if isinstance(size, int):
                    found[index] = size, access
    return {index: length for index, (length, _) in found.items()}


def _largest_ranges(shaped: list[tuple[Access, Shape]], known: Lengths) -> Lengths:
    """The longest that an index can be, by each subscript in which it is the only unknown.

    In `X[2*i + r]`, with 9 elements and 3 values of `r`, the first `i` reaches 2. That leaves room for 3 more.
    """
    solved: Lengths = {}
    for access, shape in shaped:
        for form, size in zip(access.forms, shape):
            unknown = [index for index in form.steps if index not in known] if form else []
            if form and len(unknown) == 1:
                (index,) = unknown
                low, high = span(form, known | {index: 1})
                room = size - 1 - high if form.steps[index] > 0 else low
                count = sizes.floordiv(room, abs(form.steps[index])) + 1
                solved[index] = sizes.minimum(solved.get(index, count), count)
    return {index: sizes.maximum(count, 0) for index, count in solved.items()}


def _smallest_shape(step: Step, lengths: Lengths) -> Shape:
    target, shape = step.target, []
    for form, subscript in zip(target.forms, target.subscripts):
        if form is None:
            example = "10," if len(target.forms) == 1 else ", ".join(["10"] * len(target.forms))
            hint = f"give it, as in sizes={{{target.name!r}: ({example})}}, or pass {target.name}= to start from"
            raise step.line.error(subscript, f"the shape of {target.name} cannot be inferred", hint, ShapeError)
        shape.append(sizes.maximum(span(form, lengths)[1] + 1, 0))
    return tuple(shape)


def _check_bounds(line: Line, access: Access, shape: Shape, lengths: Lengths) -> None:
    # With no values to run through, an index reads nothing.
    count = sizes.product(lengths[index] for index in access.indices)
    hint = f"subscripts never wrap: shorten an index with sizes=, or pad with fill={{{access.name!r}: 0}}"
    for form, subscript, size in zip(access.forms, access.subscripts, shape):
        if form is None:
            continue
        low, high = span(form, lengths)
        cause = f"{access} is out of bounds: {ast.unparse(subscript)} reaches {{}} on an axis of length {{}}"
        for end, slack in ((low, low), (high, size - 1 - high)):
            if sizes.nonnegative(slack):
                continue
            excused = sizes.maximum(slack, -count)
            if decide_nonnegative(excused) is False:
                raise line.error(access.node, cause.format(end, size), hint, BoundsError)
            require_size(excused, line.point(access.node, cause), end, size)
