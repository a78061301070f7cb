"""`scan`, `while_loop`, `fori_loop`, `cond` and `switch`: trees and checks around the two primitives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cotan._core import tree
from cotan._core.dim import Dim, as_size, decide_equal
from cotan._core.primitive import apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, WeakTensor, shape_of, snapshot, type_of
from cotan._core.trace import Traced, replay, trace_function
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import Graph, TensorType
from cotan._ir.sizes import Size
from cotan._ops.checks import Assert, conform, measure, valid_size
from cotan._ops.creation import as_tensor, constant, size_value, weak
from cotan._ops.elementwise import cast, convert, elementwise, result_dtype, where
from cotan._ops.index_arithmetic import known_size
from cotan._ops.movement import flip, pad_axis, reshape
from cotan._transforms.api.trees import as_pair, flatten_tensors, traced_copy
from cotan._transforms.control.branch import apply_branches
from cotan._transforms.control.call import Call
from cotan._transforms.control.counted import run_counted
from cotan._transforms.control.loop import Results, run_loop


def _predicate(value: Any, context: str) -> Tensor:
    x = as_tensor(value)
    if type_of(x).size != 1:
        raise ShapeError(
            f"{context}: the condition must be one value, not {type_of(x)}", "reduce it with ct.any or ct.all"
        )
    return cast(reshape(x, ()), BOOL)


class _CarryWidened(Exception):
    """The body gave a Python scalar in `init` a dtype, so it has to be traced again."""

    def __init__(self, returned: dict[int, Tensor]) -> None:
        self.returned = returned  # by the position of each such scalar


class _Carry:
    """A loop's state as a tree, whose Python scalars take the dtypes that the body returns."""

    def __init__(self, init: Any, context: str) -> None:
        self.start, self.structure = flatten_tensors(init)
        self.context = context

    def unflatten(self, leaves: Sequence[Tensor]) -> Any:
        pairs = zip(leaves, self.start, strict=True)
        return self.structure.unflatten([weak(x) if type(start) is WeakTensor else snapshot(x) for x, start in pairs])

    def flatten(self, returned: Any) -> list[Tensor]:
        leaves, structure = flatten_tensors(returned)
        if structure != self.structure:
            raise DTypeError(
                f"{self.context}: the carry enters as {tree.show_structure(self.structure)} "
                f"but leaves as {tree.show_structure(structure)}",
                hint="return the same tree, with the same kinds of container",
            )
        widened = {}
        for at, (start, x) in enumerate(zip(self.start, leaves)):
            unchanged = type(x) is WeakTensor and x.dtype == start.dtype
            if type(start) is WeakTensor and not unchanged and result_dtype(start, x) == x.dtype:
                widened[at] = x
        if widened:
            raise _CarryWidened(widened)
        return [self._fitted(at, x) for at, x in enumerate(leaves)]

    def _fitted(self, at: int, x: Tensor) -> Tensor:
        start = self.start[at]
        if type(x) is WeakTensor and result_dtype(start, x) == start.dtype:
            x = convert(x, start.dtype)
        if type_of(x) == type_of(start):
            return x
        name = f"{self.context}: {tree.leaf_names(self.structure, 'carry')[at]}"
        change = f"{name} enters as {type_of(start)} but leaves as {type_of(x)}"
        if x.dtype != start.dtype:
            raise DTypeError(change, hint="give init the dtype that the body returns, or convert with astype")
        try:
            return conform(x, shape_of(start), name)
        except ShapeError:
            raise ShapeError(change, "keep its shape fixed, or return the growing part as a per-step output") from None

    def run(self, loop: Callable[[list[Tensor]], Results[Tensor]]) -> Results[Tensor]:
        """`loop(start)`, traced until the dtypes settle. From `init=0`, `c + x` takes two traces for a float `x`."""
        while True:
            try:
                return loop(self.start)
            except _CarryWidened as widened:
                for at, returned in widened.returned.items():
                    x = convert(self.start[at], returned.dtype)
                    self.start[at] = weak(x) if type(returned) is WeakTensor else x


def _checkpoint_count(checkpoints: int | None, context: str) -> int | None:
    if checkpoints is not None and (not isinstance(as_size(checkpoints), int) or checkpoints < 1):
        raise ArgumentError(f"{context}: checkpoints must be a positive int, not {checkpoints}")
    return None if checkpoints is None else int(checkpoints)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    until: Callable[[Any], Any] | None = None,
    pad: bool = False,
    checkpoints: int | None = None,
) -> tuple[Any, ...]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`, and stack the outputs `y`.

    `f` is traced, and the loop runs as compiled code. It differentiates in both modes and to any order.

    Args:
        f: The step. The carry that it returns must have the tree, shapes and dtypes of the one that it takes. `y` is
            any tree, or None.
        init: The first carry. A Python number in it takes the dtype that `f` returns.
        xs: A tree of arrays, whose first axes are scanned together. With None, `x` is None.
        length: The number of steps. It is needed only if there are no `xs`.
        reverse: Whether to go from the last row to the first. The outputs stay in the order of `xs`.
        unroll: Accepted as in JAX. It has no effect.
        until: A function of the carry. The loop stops after the step that makes it true, and the outputs have one
            row for each step taken.
        pad: Whether to fill the outputs up to the full length with zeros, and return the number of steps too.
            `vmap` needs this with `until`.
        checkpoints: If given, the gradient keeps about this many copies of the carry, and computes the others again.

    Returns:
        `(carry, ys)`, or with `pad` `(carry, ys, steps)`.

    Raises:
        ShapeError: If there is no axis to scan, the lengths of `xs` differ, or the carry changes shape.
        TypeError: If `f` does not return a pair, or the carry changes its tree or a dtype.
        ValueError: If `checkpoints` is not positive.

    Example:
        >>> def add(total, x):
        ...     return total + x, total + x
        >>> total, sums = ct.scan(add, 0.0, np.array([1.0, 2.0, 3.0, 4.0]))
        >>> print(total, sums)
        10.0 [ 1.  3.  6. 10.]
        >>> print(ct.scan(add, 0.0, np.array([1.0, 2.0, 3.0, 4.0]), until=lambda total: total > 2)[1])
        [1. 3.]
    """
    carry = _Carry(init, "scan")
    sequences, row_structure = flatten_tensors(xs)
    if any(x.ndim == 0 for x in sequences) or (length is None and not sequences):
        raise ShapeError("scan: there is no axis to scan", hint="give every leaf of xs a leading axis, or pass length=")
    steps: Size = shape_of(sequences[0])[0] if length is None else valid_size(as_size(length), "scan")
    sequences = [conform(x, (steps, *shape_of(x)[1:]), f"scan over {steps} steps") for x in sequences]
    stops = until is not None
    control = [constant(True), constant(0)] if stops else []  # whether to go on, and the steps taken
    if stops and reverse:  # a conditional loop only runs forward
        sequences = [flip(x, 0) for x in sequences]
    structures = []

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        returned = f(carry.unflatten(state[len(control) :]), row_structure.unflatten(rows))
        following, y = as_pair(returned, "scan: the body must return a pair", "return (carry, y), with None for no y")
        leaves = carry.flatten(following)
        ys, structure = flatten_tensors(y)
        structures.append(structure)
        if until is not None:
            leaves = [~_predicate(until(carry.unflatten(leaves)), "scan"), state[1] + 1, *leaves]
        return leaves, ys

    def loop(start: list[Tensor]) -> Results[Tensor]:
        return run_loop(
            step,
            [*control, *start],
            sequences,
            steps,
            reverse=reverse and not stops,
            conditional=stops,
            checkpoints=_checkpoint_count(checkpoints, "scan"),
            context="scan",
        )

    final, ys = carry.run(loop)
    if pad:
        ys = [pad_axis(y, 0, 0, steps) for y in ys]
    if stops and reverse:
        ys = [flip(y, 0) for y in ys]
    results = carry.structure.unflatten(final[len(control) :]), structures[-1].unflatten(ys)
    return (*results, final[1] if stops else size_value(steps)) if pad else results


def while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    *,
    max_steps: int | None = None,
    checkpoints: int | None = None,
) -> Any:
    """Run `state = body(state)` for as long as `cond(state)` holds.

    Both functions are traced, and the loop runs as compiled code. It differentiates in both modes and to any order,
    with no bound on its steps. The derivative is that of the steps taken: for a loop that runs until it converges,
    use `custom_root`.

    Args:
        cond: A function from the state to one bool.
        body: The step. It must keep the tree, shapes and dtypes of the state.
        init: The first state, any tree. A Python number in it takes the dtype that `body` returns.
        max_steps: The most steps to allow.
        checkpoints: If given, the gradient keeps about this many copies of the state, and computes the others again.

    Returns:
        The first state for which `cond` is false.

    Raises:
        LoopLimitError: If `cond` still holds after `max_steps` steps.
        ShapeError: If `cond` does not give one value, or the state changes shape.
        TypeError: If the state changes its tree or a dtype.
        ValueError: If `checkpoints` is not positive.

    Example:
        >>> def double_past_100(x):
        ...     return ct.while_loop(lambda x: x < 100, lambda x: 2 * x, x)
        >>> print(*ct.value_and_grad(double_past_100)(5.0))
        160.0 32.0
    """
    carry = _Carry(init, "while_loop")
    limit = None if max_steps is None else valid_size(as_size(max_steps), "while_loop")

    def test(leaves: list[Tensor]) -> list[Tensor]:
        return [_predicate(cond(carry.unflatten(leaves)), "while_loop")]

    def step(current: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        leaves = carry.flatten(body(carry.unflatten(current[1:])))
        return [*test(leaves), *leaves], []

    def loop(start: list[Tensor]) -> Results[Tensor]:
        first = replay(*trace_function(lambda: test(list(map(traced_copy, start))), []))
        count = _checkpoint_count(checkpoints, "while_loop")
        return run_loop(step, [*first, *start], [], limit, conditional=True, checkpoints=count, context="while_loop")

    goes_on, *final = carry.run(loop).carries
    if limit is not None:
        message = "while_loop: the condition still holds after max_steps={} steps"
        check = Assert("loop_limit", message, "raise max_steps, or loosen the condition")
        details = ~goes_on, size_value(limit)
        check.required(True)(goes_on, *details)
        if state.trace is None:  # a graph built by hand has only the nodes that its results lead to
            final = [check(x, *details) for x in final]
    return carry.structure.unflatten(final)


def fori_loop(
    lower: Any,
    upper: Any,
    body: Callable[[Any, Any], Any],
    init: Any,
    *,
    unroll: int | bool | None = None,
    checkpoints: int | None = None,
) -> Any:
    """Run `state = body(i, state)` for each `i` in `range(lower, upper)`.

    `body` is traced, and the loop runs as compiled code. It differentiates in both modes and to any order. An update
    such as `x.at[i].set(v)` of an array in the state happens in place.

    Args:
        lower: The first `i`: an int, a `Dim`, or an integer scalar tensor, which may be traced.
        upper: One past the last `i`, of the same kinds. If it is not above `lower`, no step is taken.
        body: The step. It must keep the tree, shapes and dtypes of the state.
        init: The first state, any tree. A Python number in it takes the dtype that `body` returns.
        unroll: Accepted as in JAX. It has no effect.
        checkpoints: If given, the gradient keeps about this many copies of the state, and computes the others again.

    Returns:
        The last state.

    Raises:
        TypeError: If a bound is not an integer scalar, or the state changes its tree or a dtype.
        ShapeError: If the state changes shape.
        ValueError: If `checkpoints` is not positive.

    Example:
        >>> print(ct.fori_loop(2, 7, lambda i, x: x.at[i].set(x[i - 1] + x[i - 2]), ct.ones(7, dtype=ct.int64)))
        [ 1  1  2  3  5  8 13]
    """
    if any(x.ndim or x.dtype.kind not in "iu" for x in map(as_tensor, (lower, upper))):
        raise DTypeError(f"fori_loop: the bounds must be integer scalars, not {lower!r} and {upper!r}")
    carry, count = _Carry(init, "fori_loop"), _checkpoint_count(checkpoints, "fori_loop")
    is_weak = all(type(x) in (int, Dim, WeakTensor) for x in (lower, upper))

    def loop(start: list[Tensor]) -> Results[Tensor]:
        first, _ = _bounds(lower, upper)

        def step(taken: Tensor, leaves: list[Tensor]) -> list[Tensor]:
            index = cast(taken, first.dtype) + (convert(lower, first.dtype) if isinstance(lower, (int, Dim)) else first)
            return carry.flatten(body(weak(index) if is_weak else index, carry.unflatten(leaves)))

        return Results(run_counted(step, start, _distance(lower, upper), count), [])

    def whole(start: list[Tensor]) -> Results[Tensor]:
        """Outside a trace the loop is one call, so that one compilation serves every value of a tensor bound."""
        graph, captured = trace_function(lambda: loop(start).carries, [])
        return Results(apply(Call(graph), captured), [])

    is_called = state.trace is None and any(isinstance(x, Tensor) for x in (lower, upper))
    return carry.structure.unflatten(carry.run(whole if is_called else loop).carries)


def _bounds(lower: Any, upper: Any) -> list[Tensor]:
    """Both in the dtype of the index. NumPy would make floats of a signed integer and a uint64."""
    dtype = result_dtype(lower, upper)
    return [convert(x, dtype if dtype.kind in "iu" else INT64) for x in (lower, upper)]


def _distance(lower: Any, upper: Any) -> Size:
    """`upper - lower` as a size, or if that is no formula, the number of steps between the two."""
    low, high = (known_size(x) if isinstance(x, Tensor) else as_size(x) for x in (lower, upper))
    if low is not None and high is not None:
        return high - low
    first, end = _bounds(lower, upper)
    return measure(where(first < end, cast(end, INT64) - cast(first, INT64), 0))


def cond(pred: Any, on_true: Callable[..., Any], on_false: Callable[..., Any], *operands: Any) -> Any:
    """Call one of two functions, by a condition that may be traced.

    Both are traced, but only the chosen one runs. The other raises no run-time error, prints nothing and adds nothing
    to a gradient, also under `vmap`.

    Args:
        pred: One value, which is true unless it is zero.
        on_true: The function to call if `pred` holds.
        on_false: The one to call if not. Both must return the same tree, shapes and dtypes. A Python number takes
            the dtype that the other returns.
        *operands: The trees to call it with. The functions may also close over tensors.

    Returns:
        What the chosen function returns.

    Raises:
        ShapeError: If `pred` is not one value, or the functions return different shapes.
        TypeError: If they return different trees or dtypes.

    Example:
        >>> def root_or_zero(x):
        ...     return ct.cond(x > 0, ct.sqrt, lambda x: 0.0, x)
        >>> print(ct.grad(root_or_zero)(4.0), ct.grad(root_or_zero)(-4.0))
        0.25 0.0
    """
    return _choose("cond", cast(_predicate(pred, "cond"), INT64), [on_false, on_true], operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """Call one of several functions, by an index that may be traced. All are traced, but only that one runs.

    Args:
        index: An integer scalar. One below 0 chooses the first function, and one past the end the last.
        branches: The functions. All must return the same tree, shapes and dtypes.
        *operands: The trees to call the chosen one with.

    Returns:
        `branches[index](*operands)`.

    Raises:
        TypeError: If `index` is not an integer scalar, or the functions return different trees or dtypes.
        ShapeError: If they return different shapes.
        ValueError: If there are no branches.

    Example:
        >>> print(ct.switch(2, [ct.negative, ct.sqrt, ct.square], 3.0))
        9.0
    """
    index = as_tensor(index)
    if index.ndim or index.dtype.kind not in "iub":
        raise DTypeError(f"switch: the index must be an integer scalar, not {type_of(index)}")
    if not branches:
        raise ArgumentError("switch: there are no branches")
    index = index if index.dtype == "uint64" else cast(index, INT64)
    clamped = cast(elementwise("minimum", elementwise("maximum", index, 0), len(branches) - 1), INT64)
    return _choose("switch", clamped, branches, operands)


def _choose(context: str, index: Tensor, branches: Sequence[Callable[..., Any]], operands: Any) -> Any:
    leaves, structure = flatten_tensors(operands)
    structures, outputs = [], []

    def flat(branch: Callable[..., Any]) -> list[Tensor]:
        results, returned = flatten_tensors(branch(*structure.unflatten(map(traced_copy, leaves))))
        structures.append(returned)
        outputs.append(results)
        return results

    traced = [trace_function(partial(flat, branch), []) for branch in branches]
    if len(set(structures)) > 1:
        shown = " and ".join(map(tree.show_structure, structures))
        raise DTypeError(f"{context}: the branches return different trees, {shown}")
    names, graphs = tree.leaf_names(structures[0], "result"), [graph for graph, _ in traced]
    types = [_common_type(f"{context}: {name}", options, graphs) for name, options in zip(names, zip(*outputs))]

    def with_dtypes(graph: Graph, captured: list[Tensor]) -> Traced:
        if graph.output_types == types:
            return graph, captured
        return trace_function(
            lambda: [convert(weak(x), type.dtype) for x, type in zip(replay(graph, captured), types)], []
        )

    return structures[0].unflatten(apply_branches(index, [with_dtypes(*pair) for pair in traced]))


def _common_type(name: str, options: Sequence[Tensor], graphs: Sequence[Graph]) -> TensorType:
    """Python scalars take the dtype that the other branches return; all else must agree."""
    dtype, first = result_dtype(*options), type_of(options[0])
    problem = f"{name} is {' in one branch and '.join(dict.fromkeys(str(type_of(x)) for x in options))} in another"
    if any(x.dtype != dtype and type(x) is not WeakTensor for x in options):
        raise DTypeError(problem, hint="convert one with astype")
    defined_sizes = frozenset().union(*(graph.defined_sizes for graph in graphs))
    for x in options:
        fixed = [
            (a, b)
            for a, b in zip(first.shape, shape_of(x))
            if not (sizes.symbols_of(a) | sizes.symbols_of(b)) & defined_sizes
        ]
        if x.ndim != first.rank or any(decide_equal(a, b) is False for a, b in fixed):
            raise ShapeError(problem, hint="return the same shapes from every branch")
    return TensorType(first.shape, dtype)
