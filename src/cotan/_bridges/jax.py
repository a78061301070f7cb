"""A program as a primitive of JAX's.

Its tangent is a second application of the primitive, linear in the tangents, that also takes the residuals of the
first. JAX transposes that one, which gives the backward pass.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from cotan._bridges.arguments import Programs, Role
from cotan._bridges.programs import Program, Pullback, Types
from cotan._core import tree
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import as_dtype
from cotan._ir.graph import TensorType
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast
from cotan._support.lists import pick, spread

_primitive = Primitive("cotan")
_primitive.multiple_results = True


def _bind(program: Program, inputs: Sequence[Any], pullback: Pullback | None = None) -> list[Any]:
    """`pullback` is given where `program` is its linear map."""
    return _primitive.bind(*inputs, program=program, pullback=pullback)


def _types(arrays: Sequence[Any]) -> Types:
    return tuple([TensorType(tuple(x.shape), as_dtype(x.dtype)) for x in arrays])


@_primitive.def_impl
def _evaluate(*inputs: Any, program: Program, pullback: Pullback | None) -> list[Any]:
    arrays = [np.asarray(x, jax.typeof(x).dtype) for x in inputs]
    return jax.device_put(program.code(_types(arrays)).run(arrays), may_alias=True)


@_primitive.def_abstract_eval
def _result_types(*inputs: Any, program: Program, pullback: Pullback | None) -> list[Any]:
    return [jax.core.ShapedArray(*type) for type in program.result_types(_types(inputs))]


def _call_back(*inputs: Any, program: Program, pullback: Pullback | None) -> list[Any]:
    types = _types(inputs)
    code, results = program.code(types), [jax.ShapeDtypeStruct(*type) for type in program.result_types(types)]

    def run(context: Any, outputs: Sequence[Any], *arguments: Any) -> None:
        code.run_into(list(map(np.asarray, arguments)), list(map(np.asarray, outputs)))

    return buffer_callback(run, results)(*inputs)


def _with_tangents(
    inputs: Sequence[Any], tangents: Sequence[Any], *, program: Program, pullback: Pullback | None
) -> tuple[list[Any], list[Any]]:
    wanted = tuple(type(x) is not ad.Zero and jax.typeof(x).dtype != jax.dtypes.float0 for x in tangents)
    types = _types([jax.typeof(x) for x in inputs])
    if True not in wanted or True not in program.differentiable(types):
        results = _bind(program, inputs, pullback)
        return results, list(map(_zero_like, results))
    pullback = program.pullback(types, wanted, in_words=not jax.config.jax_enable_x64)
    outputs, count = _bind(pullback.forward, inputs), len(pullback.given)
    parts = _bind(pullback.linear, [*inputs, *outputs[count:], *pick(tangents, wanted)], pullback)
    spaced = zip(outputs, spread(parts, pullback.given))
    return outputs[:count], [_zero_like(y) if part is None else part for y, part in spaced]


def _zero_like(x: Any) -> Any:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def _transposed(cotangents: Sequence[Any], *inputs: Any, program: Program, pullback: Pullback | None) -> list[Any]:
    """JAX's transpose does not conjugate, and cotan's does."""
    linear = tuple(map(ad.is_undefined_primal, inputs))
    types = _types([x.aval if is_linear else jax.typeof(x) for x, is_linear in zip(inputs, linear)])
    given = program.differentiable(types)
    seeds = [jnp.conj(ad.instantiate_zeros(x)) for x in pick(cotangents, given)]
    known = linear.index(True)
    if pullback is not None and linear[known:] == (True,) * sum(pullback.wanted):
        parts = _bind(pullback.backward, [*inputs[:known], *seeds])
    else:
        origin = [jnp.zeros(*type) if is_linear else x for x, type, is_linear in zip(inputs, types, linear)]
        parts = _bind(program.cotangent(linear, given), [*origin, *seeds])
    return spread(map(jnp.conj, parts), linear)


def _batched(
    inputs: Sequence[Any], axes: Sequence[int | None], *, program: Program, pullback: Pullback | None
) -> tuple[list[Any], list[int]]:
    results = _bind(program.batched(tuple(axes)), inputs)
    return results, [0] * len(results)


mlir.register_lowering(_primitive, mlir.lower_fun(_call_back, multiple_results=True), platform="cpu")
ad.primitive_jvps[_primitive] = _with_tangents
ad.primitive_transposes[_primitive] = _transposed
batching.primitive_batchers[_primitive] = _batched


class _Results:
    """One of JAX's trees as one of cotan's, which is put together as JAX's again."""

    def __init__(self, results: Any) -> None:
        self.leaves, self.structure = jax.tree.flatten(results)


tree.register(_Results, lambda x: (x.leaves, x.structure), lambda structure, leaves: structure.unflatten(leaves))


def _in_jax_dtype(x: Any) -> Tensor:
    x = as_tensor(x)
    return cast(x, as_dtype(jax.dtypes.canonicalize_dtype(x.dtype)))


def _role(x: Any) -> Any:
    if not isinstance(x, (jax.Array, np.ndarray, np.generic, float)):
        return x
    type = jax.typeof(x)
    return Role.NUMBER if type.weak_type and not type.shape and type.dtype.kind in "if" else Role.ARRAY


def bridged(fun: Callable[..., Any]) -> Callable[..., Any]:
    def for_jax(*args: Any, **kwargs: Any) -> _Results:
        results = _Results(fun(*args, **kwargs))
        results.leaves = tree.map_leaves(_in_jax_dtype, results.leaves)
        return results

    programs = Programs(for_jax, "to_jax")

    @functools.wraps(fun, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        roles = list(map(_role, leaves))
        inputs = [jnp.asarray(x) for x, role in zip(leaves, roles) if type(role) is Role]
        program = programs.find(structure, roles, jax.config.jax_enable_x64)
        program.result_types(types := _types(inputs))
        return program.variant(types).results.unflatten(_bind(program, inputs))

    return call
