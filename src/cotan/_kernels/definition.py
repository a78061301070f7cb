"""`kernel`, and the object that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cotan._core.dim import as_size, as_sizes, is_sequence
from cotan._core.primitive import apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, WeakTensor, snapshot, type_of
from cotan._core.trace import trace_closed
from cotan._ir.dtypes import FLOATS
from cotan._ir.errors import ArgumentError, DTypeError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._kernels import evaluation
from cotan._kernels.gradient import cotangent_names, derive
from cotan._kernels.parser import MAX_LENGTH, Text, parse
from cotan._kernels.resolved import ResolvedKernel
from cotan._ops.checks import valid_size
from cotan._ops.creation import as_tensor, weak
from cotan._transforms.control.call import Call

Sizes = tuple[tuple[str, Any], ...]
Signature = tuple[tuple[str, TensorType, bool], ...]  # each argument's name and type, and whether it is weak


class Kernel:
    """What `kernel` returns: a formula in index notation. Call it with its tensors by name. `str` gives its text.

    Example:
        >>> window_sums = ct.kernel("Y[i] += X[i + r]")
        >>> print(window_sums(X=np.arange(5.0), sizes={"r": 3}))
        [3. 6. 9.]
    """

    def __init__(self, formula: Text, varied: tuple[str, ...] = ()) -> None:
        """The formula, differentiated in each of `varied` in turn."""
        self._formula, self._varied = formula, varied
        self._primal = Kernel(formula, varied[:-1]) if varied else None
        self._resolved = lru_cache(64)(self._resolve)
        self._call = lru_cache(256)(self._trace)
        self._plain = self._resolved(frozenset(), ())
        self._sizeable: set[str] = self._primal._sizeable if self._primal else _sizeable(self._plain)

    def _resolve(self, passed: frozenset[str], sizes: Sizes) -> ResolvedKernel:
        """The statements for a call with these arguments and sizes, on which a gradient's text depends."""
        if self._primal is None:
            return ResolvedKernel(replace(self._formula, sizes=self._formula.sizes | dict(sizes)), passed)
        name = self._varied[-1]
        given = passed.difference(cotangent_names(self._primal._plain)) | {name}
        return ResolvedKernel(derive(self._primal._resolved(given, sizes), name, given), passed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._formula, self._varied)

    def __str__(self) -> str:
        return str(self._plain.text)

    def __repr__(self) -> str:
        return f"kernel({str(self)!r})"

    def __call__(self, /, *positional: Any, sizes: Mapping[str, Any] | None = None, **arguments: Any) -> Any:
        """Compute the formula. Outside `jit`, it is compiled at its first call with each set of shapes and dtypes.

        Args:
            *positional: None may be given.
            sizes: Lengths of indices and shapes of targets, which override those of the definition.
            **arguments: The tensors that the formula reads. A reduction starts from its target, if that is passed.

        Returns:
            The last target, or a tuple of those that `outputs` names.

        Raises:
            TypeError: If a tensor is missing, unknown, or given by position.
            ShapeError: If the axes of one index differ in length, or nothing gives an index its length.
            IndexError: If a subscript leaves a tensor that has no `fill`.
        """
        if positional:
            names = ", ".join(f"{name}=..." for name in self._plain.inputs)
            raise DTypeError("kernel: takes its tensors by name", hint=f"call it with {names}")
        inputs = {name: as_tensor(arguments[name]) for name in sorted(arguments)}
        settings = tuple(_valid_sizes(sizes or {}, self._sizeable).items())
        self._check_differentiable(inputs)
        if state.trace is not None:
            results = self._run(settings, inputs)
        else:  # compiled as a whole, so that the space of the indices is never in memory
            signature = tuple((name, type_of(x), type(x) is WeakTensor) for name, x in inputs.items())
            results = apply(self._call(settings, signature), list(inputs.values()))
        return snapshot(results[0]) if self._plain.text.outputs is None else tuple(map(snapshot, results))

    def _check_differentiable(self, inputs: dict[str, Tensor]) -> None:
        if self._varied and any(x.dtype.kind == "c" for x in inputs.values()):
            raise UnsupportedError("kernel: a printed gradient is for real tensors", hint="use ct.grad or ct.vjp")
        for name in self._varied:
            if name in inputs and inputs[name].dtype not in FLOATS:
                raise DTypeError(f"kernel: {name} is {type_of(inputs[name])}, which has no gradient", "pass floats")

    def _run(self, sizes: Sizes, inputs: dict[str, Tensor]) -> list[Tensor]:
        resolved = self._resolved(frozenset(inputs), sizes)
        for name, (line, access) in resolved.inputs.items():
            if name not in inputs:
                raise line.error(access.node, f"{name} was not passed", f"call the kernel with {name}=", DTypeError)
        if unknown := inputs.keys() - resolved.inputs.keys() - set(resolved.text.ignores):
            hint = f"it reads {', '.join(resolved.inputs) or 'nothing'}"
            raise DTypeError(f"kernel: has no input {min(unknown)!r}", hint)
        return evaluation.run(resolved, inputs)

    def _trace(self, sizes: Sizes, signature: Signature) -> Call:
        def body(*inputs: Tensor) -> list[Tensor]:
            return self._run(
                sizes, {name: weak(x) if is_weak else x for (name, _, is_weak), x in zip(signature, inputs)}
            )

        return Call(trace_closed(body, [type for _, type, _ in signature]))

    def gradient(self, name: str) -> "Kernel":
        """Write the gradient in one input as a kernel, for reading. `grad` needs no such step.

        Args:
            name: The input. It must be real.

        Returns:
            A kernel that takes the same arguments, and for each output `Y` its cotangent `dY`. Its text lists
            under `ignores` those that it does not read.

        Raises:
            ValueError: If the formula has no such input.
            UnsupportedError: If the gradient passes through complex numbers.

        Example:
            >>> print(ct.kernel("C[i, j] += A[i, k] * B[k, j]").gradient("A"))
            dA[i, k] += dC[i, j] * B[k, j]
            ignores: A
        """
        is_index = any(name in step.indices for step in self._plain.steps)
        if is_index or name not in self._resolved(frozenset([name]), ()).inputs:
            raise ArgumentError(f"kernel: has no input {name!r}", hint=f"it reads {', '.join(self._plain.inputs)}")
        return Kernel(self._formula, (*self._varied, name))


def _sizeable(resolved: ResolvedKernel) -> set[str]:
    """What `sizes` may name: the targets, and any name that has no subscripts."""
    return {name for name in resolved.text.names() if not resolved.ranks.get(name)} | resolved.targets


def _valid_sizes(sizes: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    def valid(name: str, given: Any) -> Any:
        if name not in names:
            raise ArgumentError(f"kernel: sizes names {name!r}, which is neither an index nor a target")
        context = f"kernel: sizes[{name!r}]"
        if is_sequence(given):
            return tuple(valid_size(size, context) for size in as_sizes(given))
        return valid_size(as_size(given), context)

    return {name: valid(name, given) for name, given in sizes.items()}


def kernel(
    text: str,
    sizes: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | str | None = None,
) -> Kernel:
    """Make a function from a formula in index notation. It works eagerly and under every transform.

    `=` defines each element. `+=`, `*=`, `max=` and `min=` reduce over the indices that are not on the left. The right
    side is an expression in Python's syntax, with cotan's elementwise functions by bare name, and is never run as
    Python. A subscript may be a formula, as in `X[2*i + r]`, or a lookup, as in `T[ids[i]]`. Subscripts never wrap.

    Args:
        text: The statements, one a line. Each may read the targets of earlier ones.
        sizes: Lengths of indices and shapes of targets, by name. Any other index is as long as the axes where it
            stands alone, or else as long as keeps every read in bounds.
        fill: The value outside a tensor, by its name. Without one, a read out of bounds is an error.
        outputs: The targets to return, as a tuple, in place of the last one.

    Returns:
        A `Kernel`, which takes its tensors by name.

    Raises:
        ValueError: If the text is not a valid formula, or an option names something that it lacks. For a fault in
            the text, the message points at the place.
        TypeError: If `text` is no string, or a fill is no number.

    Example:
        >>> distance = ct.kernel("D[i, j] += abs(A[i, k] - B[j, k])")
        >>> print(distance(A=np.array([[0.0, 0.0], [1.0, 1.0]]), B=np.array([[3.0, 4.0]])))
        [[7.]
         [5.]]
    """
    if not isinstance(text, str):
        raise DTypeError(f"kernel: takes its formula as a str, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ArgumentError(f"kernel: the text has {len(text)} characters, and the limit is {MAX_LENGTH}")
    parsed = parse(text)
    parsed.sizes |= sizes or {}
    parsed.fill |= fill or {}
    if outputs is not None:
        parsed.outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    resolved = ResolvedKernel(parsed, ())
    parsed.sizes = _valid_sizes(parsed.sizes, _sizeable(resolved))
    for name, value in parsed.fill.items():
        if not resolved.ranks.get(name):
            raise ArgumentError(f"kernel: fill names {name!r}, which is not a tensor with subscripts")
        if not isinstance(value, (int, float, np.number, np.bool_)):
            raise DTypeError(f"kernel: fill[{name!r}] must be a number, not {type(value).__name__}")
        parsed.fill[name] = value.item() if isinstance(value, np.generic) else value
    names, written = resolved.outputs, resolved.targets
    if parsed.outputs == () or not written.issuperset(names) or len(set(names)) < len(names):
        raise ArgumentError(f"kernel: outputs={outputs or names} are not distinct targets among {sorted(written)}")
    return Kernel(parsed)
