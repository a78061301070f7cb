"""Dense Jacobians: the function runs once, and its derivative is mapped over a basis."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, snapshot, type_of
from cotan._core.transformed import P, Transformed
from cotan._ir.dtypes import FLOATS
from cotan._ir.errors import DTypeError, TraceError
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, elementwise
from cotan._ops.movement import move_axis, or_zeros, reshape, slice_axis, stack
from cotan._transforms.api.derivatives import Linearized, require_complex_inputs, require_inexact, select_arguments
from cotan._transforms.api.vmap import vmap

Blocks = list[list[Tensor]]  # one row per output leaf, one column per input leaf
Argnums = int | Sequence[int]


def jacfwd(
    fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """The Jacobian of `fun` by forward mode, which suits few inputs. Its axes are the output's, then the input's."""
    return _jacobian(jacfwd, _by_columns, fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """The Jacobian of `fun` by reverse mode, which suits few outputs. Its axes are the output's, then the input's."""
    return _jacobian(jacrev, _by_rows, fun, argnums, has_aux, holomorphic)


def _jacobian(
    transform: Callable[..., Any],
    blocks: Callable[[Linearized, bool], Blocks],
    fun: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    holomorphic: bool,
) -> Callable[..., Any]:
    name = transform.__name__

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = Linearized(*select_arguments(fun, args, kwargs, argnums, name), has_aux, name)
        check_dtypes(run, transform is jacfwd, holomorphic)
        return assembled(run, [[*map(snapshot, row)] for row in blocks(run, holomorphic)], argnums, has_aux)

    return Transformed(jacobian, transform, fun, argnums, has_aux, holomorphic)


def check_dtypes(run: Linearized, by_columns: bool, holomorphic: bool) -> None:
    if by_columns:
        _require_real(run.inputs, holomorphic, "jacfwd: an input")
    else:
        require_inexact(run.outputs, run.out_structure, "jacrev", "result")
        _require_real(run.outputs, holomorphic, "jacrev: a result")
        require_complex_inputs(run)


def assembled(run: Linearized, blocks: Sequence[Sequence[Any]], argnums: Argnums, has_aux: bool) -> Any:
    """The tree of the result, with a tree like the arguments for each of its leaves."""
    rows = map(run.in_structure.unflatten, blocks)
    result = run.out_structure.unflatten([row if isinstance(argnums, Iterable) else row[0] for row in rows])
    return (result, run.aux) if has_aux else result


def _by_columns(run: Linearized, holomorphic: bool) -> Blocks:
    def column(x: Tensor) -> list[Tensor]:
        parts = _over_basis(lambda e: list(map(or_zeros, run.tape.forward([x], [e], run.outputs), run.outputs)), x)
        return [reshape(move_axis(part, 0, y.ndim), shape_of(y) + shape_of(x)) for part, y in zip(parts, run.outputs)]

    columns = [column(x) for x in run.inputs]
    return [[column[at] for column in columns] for at in range(len(run.outputs))]


def _by_rows(run: Linearized, holomorphic: bool) -> Blocks:
    def row(y: Tensor) -> list[Tensor]:
        parts = _over_basis(lambda e: list(map(or_zeros, run.tape.backward([y], [e], run.inputs), run.inputs)), y)
        parts = [elementwise("conj", part) if holomorphic else part for part in parts]
        return [reshape(part, shape_of(y) + shape_of(x)) for part, x in zip(parts, run.inputs)]

    return [row(y) for y in run.outputs]


def _require_real(tensors: Sequence[Tensor], holomorphic: bool, subject: str) -> None:
    for x in tensors:
        if x.dtype not in FLOATS and not holomorphic:
            raise DTypeError(f"{subject} is {type_of(x)}", hint="pass holomorphic=True if the function is")


def _over_basis(linear: Callable[[Tensor], list[Tensor]], like: Tensor) -> list[Tensor]:
    """The results of `linear` for each tensor like `like` that has a single 1, stacked."""
    count, shape = type_of(like).size, shape_of(like)
    basis = reshape(cast(reshape(iota(count), (count, 1)) == iota(count), like.dtype), (count, *shape))
    if count == 1:
        return [reshape(part, (1, *shape_of(part))) for part in linear(reshape(basis, shape))]
    try:
        return vmap(linear)(basis)
    except TraceError:
        if state.trace is not None or not is_concrete(like) or not isinstance(count, int) or count == 0:
            raise
    # A custom rule that needs real values cannot be mapped.
    results = [linear(reshape(slice_axis(basis, 0, at, 1), shape)) for at in range(count)]
    return [stack(parts) for parts in zip(*results)]
