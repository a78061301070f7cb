"""`custom_vjp` and `custom_jvp`: functions with a derivative that the user gives."""

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Generic, SupportsIndex

from cotan._core import tree
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, is_differentiated, snapshot
from cotan._core.transformed import P, R, importable_name
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ops.movement import or_zeros
from cotan._transforms.api.derivatives import stop_gradient
from cotan._transforms.api.trees import as_pair, flatten_tensors, seeds_like
from cotan._transforms.custom.ops import RuleOnValues
from cotan._transforms.custom.tracing import call_traced
from cotan._transforms.engine.effects import repeating, setting
from cotan._transforms.engine.linearize import fit

_in_jvp_rule = ContextVar("in_jvp_rule", default=False)  # the rule may print, but not the function that it calls again


class _Call:
    """One call's arguments, as flat tensors and as the user's functions take them."""

    def __init__(self, args: Sequence[Any], nondiff_argnums: Sequence[int]) -> None:
        self.count = len(args)
        positions = {at + len(args) if at < 0 else at for at in nondiff_argnums}
        self.fixed = {at: _without_gradient(x) for at, x in enumerate(args) if at in positions}
        self.leaves, self.structure = flatten_tensors(tuple(x for at, x in enumerate(args) if at not in self.fixed))
        self.kinds = [type(x) for x in self.leaves]
        self._out_structure: tree.Structure | None = None

    @property
    def out_structure(self) -> tree.Structure:
        assert self._out_structure is not None, "the function has not run yet"
        return self._out_structure

    def varied(self, inputs: Sequence[Tensor]) -> tuple[Any, ...]:
        return tree.unflatten(self.structure, [kind(x._data, x._key) for kind, x in zip(self.kinds, inputs)])

    def all_arguments(self, inputs: Sequence[Tensor]) -> list[Any]:
        varied = iter(self.varied(inputs))
        return [self.fixed[at] if at in self.fixed else next(varied) for at in range(self.count)]

    def results(self, returned: Any, context: str) -> list[Tensor]:
        leaves, structure = flatten_tensors(returned)
        if self._out_structure is None:
            self._out_structure = structure
        if structure != self.out_structure:
            raise DTypeError(
                f"{context} gives {tree.show_structure(structure)}, "
                f"but the function gives {tree.show_structure(self.out_structure)}"
            )
        return leaves


def _without_gradient(value: Any) -> Any:
    if not any(isinstance(x, Tensor) for x in tree.flatten(value)[0]):
        return value
    return tree.map_leaves(lambda x: stop_gradient(x) if isinstance(x, Tensor) else x, value)


class _CustomFunction(Generic[P, R]):
    _forward: ClassVar[bool]
    _definer: ClassVar[str]

    def __init__(self, fun: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun: Callable[..., Any] = fun
        self._nondiff_argnums = tuple(nondiff_argnums)
        self._name = f"{type(self).__name__} of {getattr(fun, '__name__', 'a function')}"
        self._rules: tuple[Callable[..., Any], ...] = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return importable_name(self) or super().__reduce_ex__(protocol)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._apply(args, kwargs)

    def _apply(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self._rules:
            raise ArgumentError(f"{self._name} has no rule", hint=f"give it one with .{self._definer}(...)")
        if kwargs or getattr(self._fun, "__defaults__", None):
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if named := [name for name in bound.kwargs if name in kwargs]:
                raise ArgumentError(f"{self._name}: the rule cannot be given the keyword-only {named}")
            args = bound.args
        call = _Call(args, self._nondiff_argnums)
        outputs = self._on_values(call) if state.trace is None and all(map(is_concrete, call.leaves)) else None
        if outputs is None:
            code: tuple[object, object] = (
                getattr(self._rules[0], "__code__", type(self._rules[0])),
                getattr(self._fun, "__code__", None),
            )
            linear = functools.partial(self._linear_map, call)
            outputs = call_traced(functools.partial(self._primal, call), linear, call.leaves, self._forward, code)
        return call.out_structure.unflatten(outputs)

    def _on_values(self, call: _Call) -> list[Tensor] | None:
        """Run as Python, hidden from the tapes. None if it closes over something that they follow, or a graph."""
        hidden = [Tensor(x._data) for x in call.leaves]
        if not any(map(is_differentiated, call.leaves)):
            return [snapshot(y) for y in self._primal(call, *hidden)]
        outputs, linear = self._evaluate(call, hidden)
        if any(is_differentiated(y) or not is_concrete(y) for y in outputs):
            return None
        outputs = [Tensor(y._data) for y in outputs]
        op = RuleOnValues(self._forward, functools.partial(self._primal, call), linear)
        for tape in state.tapes:
            tape.record(op, call.leaves, outputs)
        return outputs

    def _primal(self, call: _Call, *inputs: Tensor) -> list[Tensor]:
        with setting(repeating, repeating.get() or _in_jvp_rule.get()):
            return call.results(self._fun(*call.all_arguments(inputs)), self._name)

    def _evaluate(self, call: _Call, inputs: list[Tensor]) -> tuple[list[Tensor], Callable[..., Sequence[Tensor]]]:
        """The results for real values that are being differentiated, and the linear map to record with them."""
        return self._primal(call, *inputs), functools.partial(self._linear_map, call)

    def _linear_map(self, call: _Call, inputs: list[Tensor], parts: Sequence[Tensor]) -> Sequence[Tensor]:
        raise NotImplementedError


class custom_vjp(_CustomFunction[P, R]):
    """A function whose reverse derivative you give, with `defvjp`. It also serves as a decorator.

    Forward mode uses the transpose of that rule. On real values, the function and its rule may branch in Python and
    use NumPy. Under `jit` and `vmap` and in loop bodies, they are traced.

    Args:
        fun: A function of trees that returns a tree.
        nondiff_argnums: The positions of arguments that have no derivative. They are passed as they are, so they
            may be strings or functions.

    Raises:
        ValueError: When called before `defvjp`, or with a keyword-only argument.
        TypeError: Under a derivative, if a rule does not return what `defvjp` describes.

    Example:
        >>> @ct.custom_vjp
        ... def clip_gradient(x):
        ...     return x
        >>> clip_gradient.defvjp(lambda x: (x, None), lambda residuals, g: (ct.clip(g, -1, 1),))
        >>> print(ct.grad(lambda x: 100 * clip_gradient(x))(2.0))
        1.0
    """

    _forward, _definer = False, "defvjp"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Give the rule.

        Args:
            fwd: Takes the function's arguments, and returns `(result, residuals)`. The residuals are for `bwd`.
            bwd: Takes the arguments in `nondiff_argnums`, the residuals, and the cotangent of the result. It returns a
                tuple with a cotangent for each other argument, or None for one that is zero.
        """
        self._rules = fwd, bwd

    def _fwd(self, call: _Call, inputs: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
        context = f"{self._name}: fwd"
        returned = self._rules[0](*call.all_arguments(inputs))
        result, residuals = as_pair(returned, f"{context} must return a pair, (result, residuals)")
        return call.results(result, context), residuals

    def _bwd(self, call: _Call, inputs: list[Tensor], residuals: Any, cotangents: Sequence[Tensor]) -> list[Tensor]:
        context, arguments = f"{self._name}: bwd", call.structure.children()
        parts = self._rules[1](*call.fixed.values(), residuals, call.out_structure.unflatten(map(snapshot, cotangents)))
        if not isinstance(parts, (tuple, list)) or len(parts) != len(arguments):
            raise DTypeError(f"{context} must return a tuple of {len(arguments)}: a cotangent or None per argument")
        whole = [s.unflatten([None] * s.num_leaves) if part is None else part for part, s in zip(parts, arguments)]
        return list(map(or_zeros, seeds_like(tuple(whole), call.structure, inputs, context), inputs))

    def _evaluate(self, call: _Call, inputs: list[Tensor]) -> tuple[list[Tensor], Callable[..., Sequence[Tensor]]]:
        outputs, residuals = self._fwd(call, inputs)

        def linear(inputs: list[Tensor], cotangents: Sequence[Tensor]) -> list[Tensor]:
            # No tape saw how the residuals were made, and a higher derivative has to.
            saved = self._fwd(call, inputs)[1] if any(map(is_differentiated, inputs)) else residuals
            return self._bwd(call, inputs, saved, cotangents)

        return outputs, linear

    def _linear_map(self, call: _Call, inputs: list[Tensor], parts: Sequence[Tensor]) -> Sequence[Tensor]:
        with setting(repeating, True):
            outputs, residuals = self._fwd(call, inputs)
        return self._bwd(call, inputs, residuals, list(map(or_zeros, fit(parts, outputs), outputs)))


class custom_jvp(_CustomFunction[P, R]):
    """A function whose forward derivative you give, with `defjvp` or `defjvps`. It also serves as a decorator.

    Reverse mode uses the transpose of that rule, so one rule serves both modes and every order. On real values, the
    function may branch in Python and use NumPy. Under `jit` and `vmap` and in loop bodies, it is traced.

    Args:
        fun: A function of trees that returns a tree.
        nondiff_argnums: The positions of arguments that have no derivative. They are passed as they are, so they
            may be strings or functions.

    Raises:
        ValueError: When called before it has a rule, or with a keyword-only argument.
        UnsupportedError: In reverse mode, if the rule is not linear in its tangents.

    Example:
        >>> @ct.custom_jvp
        ... def round_through(x):
        ...     return ct.round(x)
        >>> @round_through.defjvp
        ... def slope_of_one(primals, tangents):
        ...     return round_through(*primals), tangents[0]
        >>> print(*ct.value_and_grad(round_through)(2.3))
        2.0 1.0
    """

    _forward, _definer = True, "defjvp"

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """Give the rule. This also serves as a decorator.

        Args:
            jvp: Takes the arguments in `nondiff_argnums`, a tuple of the others, and a tuple of their tangents. It
                returns `(result, tangent)`, where the tangent is linear in those that it was given.

        Returns:
            `jvp`.
        """
        self._rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Give the rule as one term for each argument. The tangent of the result is their sum.

        Args:
            *jvps: For each argument in turn, a function `jvp(tangent, result, *primals)`. An argument with None has
                the derivative zero. So has one with no entry, with a warning.

        Raises:
            ValueError: If the function has `nondiff_argnums`.

        Example:
            >>> cube = ct.custom_jvp(lambda x: x**3)
            >>> cube.defjvps(lambda dx, result, x: 3 * x**2 * dx)
            >>> print(ct.grad(cube)(2.0))
            12.0
        """
        if self._nondiff_argnums:
            raise ArgumentError(f"{self._name}: defjvps cannot be used with nondiff_argnums", hint="use defjvp")
        self._terms = jvps
        self.defjvp(self._sum_of_terms)

    def _sum_of_terms(self, primals: Any, tangents: Any) -> tuple[Any, Any]:
        if len(self._terms) < len(primals):
            warnings.warn(
                f"{self._name}: defjvps has rules for {len(self._terms)} of {len(primals)} arguments, so the "
                "derivative in the others is zero. If that is meant, pass None for each",
                stacklevel=1,
            )
        result = self._apply(primals, {})
        terms = [jvp(tangent, result, *primals) for jvp, tangent in zip(self._terms, tangents) if jvp is not None]
        add = functools.partial(tree.map_leaves, operator.add)
        return result, functools.reduce(add, terms) if terms else tree.map_leaves(lambda _: None, result)

    def _linear_map(self, call: _Call, inputs: list[Tensor], parts: Sequence[Tensor]) -> Sequence[Tensor]:
        context = f"{self._name}: the rule"
        with setting(_in_jvp_rule, True):
            returned = self._rules[0](*call.fixed.values(), call.varied(inputs), call.varied(parts))
        result, tangent = as_pair(returned, f"{context} must return a pair, (result, tangent)")
        outputs = call.results(result, context)
        return list(map(or_zeros, seeds_like(tangent, call.out_structure, outputs, context), outputs))
