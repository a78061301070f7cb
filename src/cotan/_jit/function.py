"""A jitted function: tracing a function once for each kind of call, and finding the compiled code again quickly."""

import functools
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, overload

import numpy as np
import optree

from cotan._core import tree
from cotan._core.failures import clear_errors
from cotan._core.primitive import apply
from cotan._core.sparse import flatten_whole, is_sparse
from cotan._core.state import jit_disabled, recording_into, state
from cotan._core.tensor import Tensor, WeakTensor, is_concrete, snapshot, type_of
from cotan._core.trace import Trace, replay, trace_closed, trace_function
from cotan._core.transformed import P, R, importable_name
from cotan._ir import sizes
from cotan._ir.graph import Graph, TensorType
from cotan._ir.sizes import Size
from cotan._jit import eager as eager  # installs the executor
from cotan._jit.signature import Arguments, Parameters, as_argument, dicts_in
from cotan._ops.creation import LITERAL_LIMIT, as_tensor, constant
from cotan._support.locks import new_lock
from cotan._transforms.api.trees import flatten_tensors
from cotan._transforms.control.call import Call

if TYPE_CHECKING:
    from cotan._jit.explain import Explanation
    from cotan._runtime.cpu.executable import Executable

Rest = ParamSpec("Rest")


class CacheInfo(NamedTuple):
    """How much work a compiled function has taken so far. Counts that keep growing show needless compiling.

    Attributes:
        traces: How often the Python function was traced.
        compilations: How often machine code was generated.
        disk_hits: How often machine code was read from the disk cache instead.
    """

    traces: int
    compilations: int
    disk_hits: int


class Variant:
    """One trace of a function. It serves the calls whose types it has and whose sizes pass its guards."""

    def __init__(self, fun: Callable[..., Any], arguments: Arguments, input_types: Sequence[TensorType]) -> None:
        def flat(*inputs: Tensor) -> list[Tensor]:
            results, self.results = flatten_tensors(arguments.call(fun, inputs), whole=True)
            return results

        with recording_into(None):
            trace = Trace(is_reused=True)
            self.graph, self.captured = trace_function(flat, input_types, trace)
        self.types, self.guards = list(input_types), list(trace.guards)
        self.executable: Executable | None = None

    def fits(self, tensors: Sequence[Tensor]) -> bool:
        bindings: dict[Any, Size] = {}
        for expected, x in zip(self.types, tensors):
            for size, actual in zip(expected.shape, x._data.shape):
                symbol = sizes.as_symbol(size)
                if symbol and actual >= symbol.least:
                    size = bindings.setdefault(symbol, actual)
                if actual != size:
                    return False
        return all(sizes.nonnegative(sizes.substitute(guard, bindings)) for guard in self.guards)

    def closed_graph(self) -> tuple[Graph, list[np.ndarray]]:
        return close_over(self.graph, self.captured)


def close_over(graph: Graph, captured: Sequence[Tensor]) -> tuple[Graph, list[np.ndarray]]:
    """The graph from the arguments and the large captured arrays, and those. Small ones become literals."""
    types, large = graph.input_types[len(captured) :], [x for x in captured if x.size > LITERAL_LIMIT]

    def closed(*inputs: Tensor) -> list[Tensor]:
        bound = iter(inputs[len(types) :])
        constants = [next(bound) if x.size > LITERAL_LIMIT else constant(x._data) for x in captured]
        return replay(graph, [*constants, *inputs[: len(types)]])

    if not captured:
        return graph, []
    with recording_into(None):
        return trace_closed(closed, [*types, *map(type_of, large)]), [x._data for x in large]


def _try_general(fun: Callable[..., Any], arguments: Arguments, general: Sequence[TensorType]) -> Variant | None:
    """Symbolic axes were our idea, so if they fail, the call gets just what it would have got without them."""
    try:
        variant = Variant(fun, arguments, general)
    except Exception:
        return None
    symbols = {symbol for type in general for symbol in type.symbols}
    # Guards may pin a size to its example, as `int(n)` does. If all are pinned, static sizes give better code.
    is_pinned = [{x.poly - x.example, x.example - x.poly} <= set(variant.guards) for x in symbols if x.example]
    return None if all(is_pinned) else variant


def _no_match(*args: Any) -> Any:
    return NotImplemented


class Jitted(Generic[P, R]):
    """What `jit` returns. Call it as you would the function.

    Inside another `jit` it is inlined. It can be pickled if the function can, without its compiled code.

    Example:
        >>> double = ct.jit(lambda x: 2 * x)
        >>> print(double(1.5), double(4.0), double.cache_info().traces)
        3.0 8.0 1
    """

    def __init__(self, fun: Callable[P, R], parameters: Parameters) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._parameters = fun, parameters
        self._variants: dict[Hashable, list[Variant]] = {}
        self._seen: dict[Hashable, list[list[TensorType]]] = {}
        self._lock = new_lock()
        self._traces = self._compilations = self._disk_hits = 0
        self._latest: Callable[..., Any] = _no_match  # the last call's code, which checks the arguments itself

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not kwargs and not state.busy:
            result = self._latest(*args)
            if result is not NotImplemented:
                return result
        with clear_errors:
            return self._dispatch(args, kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: "Jitted[Concatenate[Any, Rest], R]", instance: object, owner: type | None = None
    ) -> Callable[Rest, R]: ...

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._fun!r})"

    def __reduce__(self) -> tuple[Any, ...] | str:
        return importable_name(self) or (type(self), (self._fun, self._parameters))

    def cache_info(self) -> CacheInfo:
        """Count the `traces`, `compilations` and `disk_hits` of this function so far."""
        return CacheInfo(self._traces, self._compilations, self._disk_hits)

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> "Explanation":
        """Compile a call without running it, and tell what the compiler made of it.

        Args:
            *args: The arguments of the call.
            **kwargs: Those by name.

        Returns:
            An `Explanation`, with the graph, kernels, buffers and machine code. Print it for an overview.

        Example:
            >>> len(ct.jit(lambda x: ct.exp(2 * x) + 1).explain(np.ones(1000)).kernels)
            1
        """
        from cotan._jit.explain import Explanation

        arguments = Arguments(self._parameters, args, kwargs, as_argument)
        variant = self._variant(arguments)
        return Explanation(self._compiled(variant), [type_of(x) for x in arguments.tensors])

    def _dispatch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if jit_disabled() or state.trace is not None or state.detecting_nan:
            return self._inline(args, kwargs)
        arguments = Arguments(self._parameters, args, kwargs, as_tensor if state.tapes else as_argument)
        if not all(map(is_concrete, arguments.tensors)):
            return self._inline(args, kwargs)
        variant = self._variant(arguments)
        if state.tapes or not all(map(is_concrete, variant.captured)):
            return variant.results.unflatten(apply(Call(variant.graph), [*variant.captured, *arguments.tensors]))
        executable = self._compiled(variant)
        results = executable.run([x._data for x in arguments.tensors])
        assert results is not NotImplemented
        if not kwargs and not arguments.static:
            self._latest = _shortcut(executable.entry, arguments, variant.results)
        return results if variant.results.is_leaf() else variant.results.unflatten(results)

    def _inline(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run the function's ops as they come: into the trace that is open, or one by one."""
        arguments = Arguments(self._parameters, args, kwargs, as_tensor)
        arguments.named_types()
        results, structure = flatten_tensors(arguments.call(self._fun, arguments.tensors))
        if state.detecting_nan:
            state.nan_tracker.returned([y._data for y in results if is_concrete(y)])
        return structure.unflatten(map(snapshot, results))

    def _variant(self, arguments: Arguments) -> Variant:
        with self._lock:
            variants = self._variants.setdefault(arguments.key, [])
            for variant in variants:
                if variant.fits(arguments.tensors):
                    return variant
            exact, seen = arguments.named_types(), self._seen.setdefault(arguments.key, [])
            general = exact if self._parameters.shapes else arguments.generalised_types(seen)
            self._traces += 1
            made = None if general == exact else _try_general(self._fun, arguments, general)
            variant = made or Variant(self._fun, arguments, exact)
            seen.append(exact)
            variants.append(variant)
            return variant

    def _compiled(self, variant: Variant) -> "Executable":
        from cotan._runtime.cpu.executable import Executable

        with self._lock:
            if variant.executable is None:
                graph, bound = variant.closed_graph()
                variant.executable = Executable(graph, variant.guards, bound, single=variant.results.is_leaf())
                if variant.executable.from_disk:
                    self._disk_hits += 1
                else:
                    self._compilations += 1
            return variant.executable


def _shortcut(entry: Callable[..., Any], arguments: Arguments, results: tree.Structure) -> Callable[..., Any]:
    """The least Python between a call like this one and `entry`: none at all for plain arrays and one result."""
    structure, single, unflatten = arguments.structure, results.is_leaf(), results.unflatten
    scalars = [(at, type(x._data.item())) for at, x in enumerate(arguments.tensors) if type(x) is WeakTensor]
    if structure.is_one_level() and not scalars and single:
        return entry
    flatten: Callable[..., tuple[list[Any], tree.Structure]] = optree.tree_flatten
    if any(map(is_sparse, tree.flatten(tuple(arguments.dynamic.values()), is_sparse)[0])):
        flatten = lambda args, namespace: flatten_whole(args)  # noqa: E731
    orders = list(zip(dicts_in(structure), arguments.orders))

    def call(*args: Any) -> Any:
        try:
            leaves, given = flatten(args, namespace=tree.NAMESPACE)
        except RecursionError:  # the slow path words the error
            return NotImplemented
        if given != structure or (orders and any(tuple(get(args)) != keys for get, keys in orders)):
            return NotImplemented
        for at, kind in scalars:
            if type(leaves[at]) is not kind:
                return NotImplemented
            leaves[at] = np.array(leaves[at])
        outputs = entry(*leaves)
        return outputs if single or outputs is NotImplemented else unflatten(outputs)

    return call
