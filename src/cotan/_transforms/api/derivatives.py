"""`grad`, `value_and_grad`, `vjp`, `jvp`, `linearize` and `stop_gradient`, on trees."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cotan._core import tree
from cotan._core.primitive import Maybe
from cotan._core.tensor import Tensor, WeakTensor, snapshot, type_of
from cotan._core.transformed import P, Transformed
from cotan._ir.dtypes import FLOATS, INEXACT
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ops.creation import as_tensor, constant, weak
from cotan._ops.elementwise import elementwise
from cotan._ops.movement import StopGradient, or_zeros
from cotan._transforms.api.control_flow import flatten_tensors
from cotan._transforms.api.linear_maps import LinearMap, Signature, seeds_like
from cotan._transforms.engine.linearize import record


class Linearized:
    """One run of a function on trees under a tape, from which derivatives of either mode are taken."""

    def __init__(self, fun: Callable[..., Any], primals: Sequence[Any], has_aux: bool, context: str) -> None:
        leaves, self.in_structure = flatten_tensors(tuple(primals))
        require_inexact(leaves, self.in_structure, context, "args")

        def flat(*inputs: Tensor) -> Any:
            kept_weak = [weak(x) if type(leaf) is WeakTensor else x for x, leaf in zip(inputs, leaves)]
            result = fun(*self.in_structure.unflatten(kept_weak))
            if has_aux and (not isinstance(result, (tuple, list)) or len(result) != 2):
                raise DTypeError(f"{context}: with has_aux=True, the function must return a pair")
            return *flatten_tensors(result[0] if has_aux else result), result[1] if has_aux else None

        self.context = context
        self.tape, self.inputs, (outputs, self.out_structure, self.aux) = record(flat, leaves, [True] * len(leaves))
        self.outputs = [snapshot(y) for y in outputs]

    @property
    def value(self) -> Any:
        return self.out_structure.unflatten(map(snapshot, self.outputs))

    def backward(self, seeds: Sequence[Maybe]) -> list[Tensor]:
        return list(map(or_zeros, self.tape.backward(self.outputs, seeds, self.inputs), self.inputs))

    def forward(self, seeds: Sequence[Maybe]) -> list[Tensor]:
        return list(map(or_zeros, self.tape.forward(self.inputs, seeds, self.outputs), self.outputs))

    def gradients(self, seeds: Sequence[Maybe]) -> Any:
        return self.in_structure.unflatten(map(snapshot, self.backward(seeds)))

    @property
    def pull_back(self) -> LinearMap:
        arguments = tree.tuple_structure([self.out_structure])
        return LinearMap(self.backward, self.outputs, Signature(self.context, arguments, self.in_structure))

    @property
    def push_forward(self) -> LinearMap:
        return LinearMap(self.forward, self.inputs, Signature(self.context, self.in_structure, self.out_structure))


def require_inexact(leaves: Sequence[Tensor], structure: tree.Structure, context: str, root: str) -> None:
    for at, x in enumerate(leaves):
        if x.dtype not in INEXACT:
            raise DTypeError(
                f"{context}: {tree.leaf_names(structure, root)[at]} is {type_of(x)}, which has no derivative",
                hint="pass floats, or leave it out of what is differentiated",
            )


def output_seeds(seed: Any, structure: tree.Structure, outputs: Sequence[Tensor], context: str) -> list[Maybe]:
    """The cotangents for a `seed=` argument, which only a real scalar can do without."""
    if seed is not None:
        return seeds_like(seed, structure, outputs, f"{context}: the seed")
    if not structure.is_leaf() or outputs[0].ndim or outputs[0].dtype not in FLOATS:
        raise DTypeError(
            f"{context}: {structure.unflatten(map(type_of, outputs))} is not one real scalar",
            hint="sum it, or pass its cotangent as seed=",
        )
    return [constant(1, outputs[0].dtype)]


def select_arguments(
    fun: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: int | Sequence[int], context: str
) -> tuple[Callable[..., Any], list[Any]]:
    """`fun` as a function of the arguments `argnums` alone, and those arguments."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= n < len(args) for n in numbers) or len({n % len(args) for n in numbers}) < len(numbers):
        raise ArgumentError(f"{context}: argnums={argnums} does not fit a call with {len(args)} positional arguments")

    def restricted(*chosen: Any) -> Any:
        full = list(args)
        for number, value in zip(numbers, chosen):
            full[number] = value
        return fun(*full, **kwargs)

    return restricted, [args[number] for number in numbers]


def value_and_grad(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """A function that gives the scalar result of `fun`, and its gradient in the arguments `argnums`."""

    def evaluate(*args: Any, **kwargs: Any) -> Any:
        run = Linearized(*select_arguments(fun, args, kwargs, argnums, "grad"), has_aux, "grad")
        allowed = INEXACT if holomorphic else FLOATS
        if not run.out_structure.is_leaf() or run.outputs[0].ndim or run.outputs[0].dtype not in allowed:
            raise DTypeError(
                f"grad: the function must return one real scalar, not {tree.map_leaves(type_of, run.value)}",
                hint="sum it, pass has_aux=True for further results, or use ct.vjp or ct.jacrev",
            )
        gradients = run.gradients([constant(1, run.outputs[0].dtype)])
        if holomorphic:
            gradients = tree.map_leaves(functools.partial(elementwise, "conj"), gradients)
        return (run.value, run.aux) if has_aux else run.value, gradients[0] if isinstance(argnums, int) else gradients

    return Transformed(evaluate, value_and_grad, fun, argnums, has_aux, holomorphic)


def grad(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """A function that gives the gradient of the scalar `fun` in the arguments `argnums`."""
    with_value = value_and_grad(fun, argnums, has_aux, holomorphic)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = with_value(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return Transformed(gradient, grad, fun, argnums, has_aux, holomorphic)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result of `fun(*primals)`, and a function from its cotangent to a tuple of theirs."""
    run = Linearized(fun, primals, has_aux, "vjp")
    return (run.value, run.pull_back, run.aux) if has_aux else (run.value, run.pull_back)


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result of `fun(*primals)`, and a function from their tangents to its tangent. `fun` runs once."""
    run = Linearized(fun, primals, has_aux, "linearize")
    return (run.value, run.push_forward, run.aux) if has_aux else (run.value, run.push_forward)


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """The result of `fun(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise DTypeError("jvp: primals and tangents must be tuples", hint="write ct.jvp(f, (x,), (dx,))")
    run = Linearized(fun, primals, has_aux, "jvp")
    results = run.value, run.push_forward(*tangents)
    return (*results, run.aux) if has_aux else results


def stop_gradient(x: Any) -> Any:
    """The same tree of values, as constants to every derivative."""

    def stop(leaf: Any) -> Tensor:
        leaf = as_tensor(leaf)
        result = StopGradient()(leaf)
        return weak(result) if type(leaf) is WeakTensor else result

    return tree.map_leaves(stop, x)
