"""A program as an op of PyTorch's.

Plain autograd takes the short way: one `Function` that hands memory to compiled code. `torch.func`, forward mode and
`torch.compile` take the general one: a `Function` with a rule for each transform, around a registered operator.
"""

import functools
import operator
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from cotan._bridges.arguments import Programs, Role
from cotan._bridges.programs import Flags, Program, Pullback, Types
from cotan._core import tree
from cotan._ir.dtypes import DType, bfloat16, is_bfloat16
from cotan._ir.errors import DeviceError, DTypeError
from cotan._ir.graph import TensorType
from cotan._jit.signature import dicts_in
from cotan._support.lists import nonzero, pick, present, spread
from cotan._support.private_apis import opaque_to_dynamo, torch_is_transforming

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
_signature = operator.attrgetter("shape", "dtype", "requires_grad", "is_cpu", "layout")
_numpy = operator.methodcaller("numpy", force=True)


def _dtype(dtype: torch.dtype) -> DType:
    if dtype != torch.bfloat16 and dtype not in _DTYPES:
        raise DTypeError(f"to_torch: cotan has no dtype like {dtype}", hint="convert the tensor with .to()")
    return _DTYPES.get(dtype) or bfloat16()


def _types(tensors: Sequence[torch.Tensor]) -> Types:
    return tuple([TensorType(tuple(map(int, x.shape)), _dtype(x.dtype)) for x in tensors])


def _array(x: torch.Tensor) -> np.ndarray:
    return x.view(torch.int16).numpy().view(bfloat16()) if x.dtype is torch.bfloat16 else _numpy(x)


def _tensor(array: np.ndarray) -> torch.Tensor:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _wanted(tensors: Sequence[torch.Tensor]) -> Flags:
    is_recording = torch.is_grad_enabled()
    return tuple([is_recording and x.requires_grad for x in tensors])


def _is_plain(tensors: Sequence[torch.Tensor]) -> bool:
    return _PLAIN.issuperset(map(type, tensors)) and not torch_is_transforming(torch)


class _Plan:
    """How plain autograd calls a program on tensors of some types. Each call's Python is kept to the least."""

    def __init__(self, program: Program, tensors: Sequence[torch.Tensor]) -> None:
        types = _types(tensors)
        self.program, self.wanted, self.given = program, _wanted(tensors), program.differentiable(types)
        self.forward, self.backward = program.code(types), None
        self.unflatten, self.is_recorded = program.variant(types).results.unflatten, True in self.wanted
        if self.is_recorded and program.has_fixed_results(types):
            self.forward, self.backward = program.passes(types, self.wanted, fixed_shapes=False)
        graph = self.forward.graph
        has_bfloat16 = any(is_bfloat16(x.dtype) for x in graph.inputs + graph.outputs)
        self.array: Callable[[torch.Tensor], np.ndarray] = _array if has_bfloat16 else _numpy
        self.tensor: Callable[[np.ndarray], torch.Tensor] = _tensor if has_bfloat16 else torch.from_numpy

    def run(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if self.is_recorded:
            return CotanFunction.apply(self, *tensors)
        return [*map(self.tensor, self.forward.run([*map(self.array, tensors)]))]


def _plan(program: Program, tensors: Sequence[torch.Tensor]) -> _Plan:
    return program.remembered((torch.is_grad_enabled(), *map(_signature, tensors)), lambda: _Plan(program, tensors))


class CotanFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = (*map(plan.tensor, plan.forward.run([*map(plan.array, inputs)])),)
        ctx.plan, count = plan, len(plan.given)
        ctx.save_for_backward(*outputs[count:], *inputs)
        return outputs[:count]

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        plan, saved = ctx.plan, ctx.saved_tensors
        seeds, residuals = pick(cotangents, plan.given), len(saved) - len(plan.wanted)
        if plan.backward is None or torch.is_grad_enabled() or not _is_plain(seeds):
            parts = _call(plan.program.cotangent(plan.wanted, plan.given), [*saved[residuals:], *seeds])
        else:
            arrays = [*map(plan.array, (*saved[:residuals], *seeds, *saved[residuals:]))]
            parts = [*map(plan.tensor, plan.backward.run(arrays))]
        return None, *spread(parts, plan.wanted)


# An operator's arguments cannot be objects, so it finds its program by a name. No other process has the same name,
# since `torch.compile` keeps graphs on disk.
_named: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()


def _name(program: Program) -> str:
    name = program.remembered("name", lambda: uuid.uuid4().hex)
    _named[name] = program
    return name


@torch.library.custom_op("cotan::run", mutates_args=(), device_types="cpu")
def _operator(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    return list(map(_tensor, _named[name].code(_types(inputs)).run(list(map(_array, inputs)))))


@_operator.register_fake
def _empty_results(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    types = _named[name].result_types(_types(inputs))
    return [inputs[0].new_empty(type.shape, dtype=getattr(torch, type.dtype.name)) for type in types]


class CotanTransformable(torch.autograd.Function):
    """Runs `program`, or the forward pass of its `pullback`, whose residuals are further results."""

    @staticmethod
    def forward(program: Program, pullback: Pullback | None, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_operator(list(inputs), _name(pullback.forward if pullback else program)))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], outputs: Sequence[torch.Tensor]) -> None:
        ctx.program, ctx.pullback, *inputs = arguments
        ctx.given = ctx.program.differentiable(_types(inputs))
        residuals = outputs[len(ctx.given) :]
        ctx.residuals = len(residuals)
        ctx.mark_non_differentiable(*residuals)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *residuals)
        ctx.save_for_forward(*inputs, *residuals)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        wanted, saved = tuple(ctx.needs_input_grad[2:]), ctx.saved_tensors
        seeds = [seed if has else None for seed, has in zip(cotangents, ctx.given)]
        given = tuple(present(seeds))
        if True not in given:
            return (None,) * len(ctx.needs_input_grad)
        if ctx.pullback and (wanted, given) == (ctx.pullback.wanted, ctx.given):
            parts = _call(ctx.pullback.backward, [*saved, *nonzero(seeds)])
        else:
            parts = _call(ctx.program.cotangent(wanted, given), [*saved[: len(wanted)], *nonzero(seeds)])
        return None, None, *spread(parts, wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        inputs = ctx.saved_tensors[: len(tangents)]
        parts = _call(ctx.program.tangent(tuple(present(tangents))), [*inputs, *nonzero(tangents)])
        return *spread(parts, ctx.given), *[None] * ctx.residuals

    @staticmethod
    def vmap(
        _: Any, axes: Sequence[int | None], program: Program, pullback: Pullback | None, *inputs: torch.Tensor
    ) -> tuple[tuple[torch.Tensor, ...], int]:
        return tuple(_call((pullback.forward if pullback else program).batched(tuple(axes[2:])), inputs)), 0


def _call(program: Program, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    if not tensors or _is_plain(tensors):
        return _plan(program, tensors).run(tensors)
    types, wanted = _types(tensors), _wanted(tensors)
    count = len(program.result_types(types))
    pullback = program.pullback(types, wanted) if True in wanted else None
    return CotanTransformable.apply(program, pullback, *tensors)[:count]


def _take_apart(leaves: Sequence[Any]) -> tuple[list[torch.Tensor], list[Any]]:
    """The inputs, and each leaf's role or its static value."""
    tensors, roles = [], list[Any]()
    for x in leaves:
        if isinstance(x, (np.ndarray, np.generic)):
            x = _tensor(np.array(x))
        if isinstance(x, torch.Tensor):
            if not x.is_cpu or x.layout is not torch.strided:
                raise DeviceError(
                    f"to_torch: takes dense tensors on the CPU, and a {list(x.shape)} is {x.layout} on {x.device}",
                    hint="pass x.cpu() or x.to_dense()",
                )
            tensors.append(x)
            roles.append(Role.ARRAY)
        elif isinstance(x, (float, torch.SymFloat)):
            tensors.append(torch.scalar_tensor(x, dtype=torch.float64, device="cpu"))
            roles.append(Role.NUMBER)
        else:
            roles.append(int(x) if isinstance(x, torch.SymInt) else x)
    return tensors, roles


class _Bridge:
    def __init__(self, fun: Callable[..., Any]) -> None:
        self._programs = Programs(fun, "to_torch")
        self._plans: dict[tuple[Any, ...], _Plan] = {}  # for calls with tensors alone

    def find(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Program, list[torch.Tensor]]:
        arguments = args, kwargs or None
        leaves, structure = tree.flatten(arguments)
        tensors, roles = _take_apart(leaves)
        orders = tuple([tuple(get(arguments)) for get in dicts_in(structure)])
        return self._programs.find(structure, roles, orders), tensors

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not kwargs and _is_plain(args):
            key = torch.is_grad_enabled(), *map(_signature, args)
            plan = self._plans.get(key) or self._plans.setdefault(key, _plan(*self.find(args, kwargs)))
            return plan.unflatten(plan.run(args))
        program, tensors = self.find(args, kwargs)
        if _is_plain(tensors):
            plan = _plan(program, tensors)
            return plan.unflatten(plan.run(tensors))
        return program.variant(_types(tensors)).results.unflatten(_call(program, tensors))


_bridges: weakref.WeakValueDictionary[str, _Bridge] = weakref.WeakValueDictionary()
_call_by_name = opaque_to_dynamo(torch, lambda name, args, kwargs: _bridges[name].call(args, kwargs))


def bridged(fun: Callable[..., Any]) -> Callable[..., Any]:
    # `torch.compile` takes two closures of one code for the same function, unless a constant in them differs.
    name = uuid.uuid4().hex
    bridge = _bridges[name] = _Bridge(fun)

    @functools.wraps(fun, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_by_name(name, args, kwargs) if torch.compiler.is_compiling() else bridge.call(args, kwargs)

    return call
