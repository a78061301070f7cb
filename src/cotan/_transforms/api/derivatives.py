"""`grad`, `value_and_grad`, `vjp`, `jvp`, `linearize` and `stop_gradient`, on trees."""

import functools
from collections.abc import Callable, Iterable, Sequence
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
from cotan._transforms.api.linear_maps import LinearMap, Signature
from cotan._transforms.api.trees import as_pair, flatten_tensors, seeds_like
from cotan._transforms.engine.linearize import record


class Linearized:
    """One run of a function on trees under a tape, from which derivatives of either mode are taken."""

    def __init__(self, fun: Callable[..., Any], primals: Sequence[Any], has_aux: bool, context: str) -> None:
        leaves, self.in_structure = flatten_tensors(tuple(primals))
        require_inexact(leaves, self.in_structure, context, "args")

        def flat(*inputs: Tensor) -> Any:
            kept_weak = [weak(x) if type(leaf) is WeakTensor else x for x, leaf in zip(inputs, leaves)]
            result, aux = fun(*self.in_structure.unflatten(kept_weak)), None
            if has_aux:
                result, aux = as_pair(result, f"{context}: with has_aux=True, the function must return a pair")
            return *flatten_tensors(result), aux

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


def require_complex_inputs(run: Linearized) -> None:
    """For `holomorphic=True` in reverse mode, where a real input would get only the real part of its derivative."""
    if any(y.dtype.kind == "c" for y in run.outputs):
        for at, x in enumerate(run.inputs):
            if x.dtype.kind != "c":
                name = tree.leaf_names(run.in_structure, "args")[at]
                raise DTypeError(
                    f"{run.context}: {name} is {type_of(x)}, which cannot hold the derivative of a complex result",
                    hint="convert it with astype(complex), or use ct.jacfwd",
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
    numbers = list(argnums) if isinstance(argnums, Iterable) else [argnums]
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
    """Make a function that gives both the result of `fun` and its gradient, from one run of `fun`.

    Args:
        fun: A function that returns one real scalar.
        argnums: The position of the argument to differentiate in, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(scalar, aux)`, of which `aux` is only passed on.
        holomorphic: Whether `fun` is holomorphic. It may then return a complex scalar, and the gradient is `f'(z)`.

    Returns:
        A function with the parameters of `fun`. It gives `(value, gradient)`, or with `has_aux`
        `((value, aux), gradient)`. The gradient, and the errors of a call, are those of `grad`.

    Example:
        >>> value, (dx, dy) = ct.value_and_grad(lambda x, y: x * y**2, argnums=(0, 1))(2.0, 3.0)
        >>> print(value, dx, dy)
        18.0 9.0 12.0
    """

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
            require_complex_inputs(run)
            gradients = tree.map_leaves(functools.partial(elementwise, "conj"), gradients)
        value = (run.value, run.aux) if has_aux else run.value
        return value, gradients if isinstance(argnums, Iterable) else gradients[0]

    return Transformed(evaluate, value_and_grad, fun, argnums, has_aux, holomorphic)


def grad(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """Make a function that gives the gradient of `fun`.

    Outside `jit`, `fun` runs on real values, so it may use Python's `if`, `while` and `print`. For speed, write
    `ct.jit(ct.grad(fun))`.

    Args:
        fun: A function that returns one real scalar.
        argnums: The position of the argument to differentiate in, or a tuple of positions. Such an argument may be
            a tree: nested tuples, lists and dicts of floats, arrays and tensors.
        has_aux: Whether `fun` returns a pair `(scalar, aux)`, of which `aux` is only passed on.
        holomorphic: Whether `fun` is holomorphic. It may then return a complex scalar, and the result is `f'(z)`.

    Returns:
        A function with the parameters of `fun`. It gives a gradient with the tree, shapes and dtypes of the argument,
        or a tuple of them for a tuple of `argnums`. With `has_aux` it gives `(gradient, aux)`.

    Raises:
        TypeError: When called, if an argument to differentiate in holds integers or bools, or if `fun` does not
            return one real scalar. With `holomorphic`, if the result is complex and such an argument is not.
        ValueError: When called, if `argnums` repeats a position or names one that was not passed.
        TraceError: When called, if `fun` turns a differentiated tensor into a float or an ndarray.

    Example:
        >>> def loss(params, x):
        ...     return np.sum((params["w"] * x + params["b"]) ** 2)
        >>> grads = ct.grad(loss)({"w": 1.0, "b": 0.0}, np.array([1.0, 2.0]))
        >>> print(grads["w"], grads["b"])
        10.0 6.0
    """
    with_value = value_and_grad(fun, argnums, has_aux, holomorphic)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = with_value(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return Transformed(gradient, grad, fun, argnums, has_aux, holomorphic)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Run `fun`, and keep what is needed to multiply vectors by its Jacobian from the left (reverse mode).

    Args:
        fun: A function of trees that returns a tree.
        *primals: The arguments of `fun`. Every leaf must be float or complex.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is only passed on.

    Returns:
        `(result, pull_back)`, or with `has_aux` `(result, pull_back, aux)`. `pull_back` takes a cotangent, which is a
        tree like the result, and gives a tuple with a gradient for each primal. For complex values it applies the
        conjugate transpose. It may be called many times, and may be returned from `jit`.

    Raises:
        TypeError: If a primal holds integers or bools, or a cotangent is another tree than the result.
        ShapeError: If a cotangent has another shape than the result.

    Example:
        >>> y, pull_back = ct.vjp(lambda x: x**2, np.array([1.0, 2.0, 3.0]))
        >>> (dx,) = pull_back(np.array([1.0, 0.0, 10.0]))
        >>> print(y, dx)
        [1. 4. 9.] [ 2.  0. 60.]
    """
    run = Linearized(fun, primals, has_aux, "vjp")
    return (run.value, run.pull_back, run.aux) if has_aux else (run.value, run.pull_back)


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Run `fun` once, and keep what is needed to take its derivative in any number of directions (forward mode).

    Args:
        fun: A function of trees that returns a tree.
        *primals: The arguments of `fun`. Every leaf must be float or complex.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is only passed on.

    Returns:
        `(result, push_forward)`, or with `has_aux` `(result, push_forward, aux)`. `push_forward` takes a tangent for
        each primal, and gives the tangent of the result. It may be called many times, and may be returned from `jit`.

    Raises:
        TypeError: If a primal holds integers or bools, or a tangent is another tree than its primal.
        ShapeError: If a tangent has another shape than its primal.

    Example:
        >>> y, push_forward = ct.linearize(lambda x, y: x * y, 2.0, 3.0)
        >>> print(y, push_forward(1.0, 0.0), push_forward(0.0, 1.0))
        6.0 3.0 2.0
    """
    run = Linearized(fun, primals, has_aux, "linearize")
    return (run.value, run.push_forward, run.aux) if has_aux else (run.value, run.push_forward)


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Run `fun`, and take its derivative in one direction (forward mode).

    Args:
        fun: A function of trees that returns a tree.
        primals: A tuple of the arguments of `fun`. Every leaf must be float or complex.
        tangents: The direction, as a tuple with the trees and shapes of `primals`.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is only passed on.

    Returns:
        `(result, tangent)`, or with `has_aux` `(result, tangent, aux)`. The tangent is the Jacobian times `tangents`.

    Raises:
        TypeError: If `primals` or `tangents` is no tuple or list, their trees differ, or a primal holds integers.
        ShapeError: If a tangent has another shape than its primal.

    Example:
        >>> y, dy = ct.jvp(lambda x: x**2, (np.array([1.0, 2.0]),), (np.array([1.0, 0.5]),))
        >>> print(y, dy)
        [1. 4.] [2. 2.]
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise DTypeError("jvp: primals and tangents must be tuples", hint="write ct.jvp(f, (x,), (dx,))")
    run = Linearized(fun, primals, has_aux, "jvp")
    results = run.value, run.push_forward(*tangents)
    return (*results, run.aux) if has_aux else results


def stop_gradient(x: Any) -> Any:
    """Make values constants to every derivative.

    Args:
        x: A tensor, an array, a number or a tree of them.

    Returns:
        The same tree, with tensors of the same values.

    Example:
        >>> print(ct.grad(lambda x: x * ct.stop_gradient(x))(3.0))
        3.0
    """

    def stop(leaf: Any) -> Tensor:
        leaf = as_tensor(leaf)
        result = StopGradient()(leaf)
        return weak(result) if type(leaf) is WeakTensor else result

    return tree.map_leaves(stop, x)
