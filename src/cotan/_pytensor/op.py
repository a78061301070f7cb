"""A function written for cotan as an op of PyTensor's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorType as VariableType
from pytensor.tensor import as_tensor_variable

from cotan._bridges.arguments import Programs, Role
from cotan._bridges.programs import Flags, Program
from cotan._core import tree
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.errors import Error
from cotan._ir.graph import TensorType
from cotan._pytensor.table import RULES, Rule
from cotan._pytensor.values import tensor
from cotan._support.lists import pick, spread
from cotan._support.locks import cached_property


class CotanOp(Op):
    """`fun` on arguments of one structure, or the gradient that `derivatives` lead to from there.

    Each of those is a pair: the inputs whose cotangents are wanted, and the outputs whose cotangents are given.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        structure: tree.Structure,
        leaves: Sequence[Any],
        derivatives: tuple[tuple[Flags, Flags], ...] = (),
    ) -> None:
        self.fun, self.structure, self.leaves, self.derivatives = fun, structure, leaves, derivatives

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fun, self.structure, self.leaves, self.derivatives)

    def __str__(self) -> str:
        return f"Cotan{{{'gradient of ' * len(self.derivatives)}{getattr(self.fun, '__name__', 'a function')}}}"

    @cached_property
    def program(self) -> Program:
        program = Programs(self.fun, "as_op").find(self.structure, self.leaves)
        for wanted, given in self.derivatives:
            program = program.cotangent(wanted, given)
        return program

    def traced(self, inputs: Sequence[Variable]) -> tuple[list[VariableType], tree.Structure]:
        """The types of the results, and their tree."""
        declared = tuple((x.type.shape, np.dtype(x.dtype)) for x in inputs)

        def trace() -> tuple[list[VariableType], tree.Structure]:
            general = [
                TensorType(tuple(sizes.fresh_size() if n is None else n for n in shape), dtype)
                for shape, dtype in declared
            ]
            try:
                variant, is_general = self.program.traced_alone(general), True
            except Error:
                if not any(None in shape for shape, _ in declared):
                    raise
                # It needs a length as a number, as `a, b = x` does. Today's lengths show the ranks of its results.
                shapes = [tuple(x.shape.eval(mode="FAST_COMPILE").tolist()) for x in inputs]
                current = [x.with_shape(shape) for x, shape in zip(general, shapes)]
                variant, is_general = self.program.traced_alone(current), False
            types = [
                VariableType(y.dtype.name, [n if is_general and isinstance(n, int) else None for n in y.shape])
                for y in variant.graph.output_types
            ]
            return types, variant.results

        return self.program.remembered(("declared", declared), trace)

    def make_node(self, *given: Any) -> Apply:
        inputs = list(map(as_tensor_variable, given))
        if self.derivatives:
            wanted = self.derivatives[-1][0]
            return Apply(self, inputs, [x.type() for x in pick(inputs[: len(wanted)], wanted)])
        return Apply(self, inputs, [type() for type in self.traced(inputs)[0]])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list[Any]]) -> None:
        arrays = [np.asarray(x, y.dtype) for x, y in zip(inputs, node.inputs)]
        with recording_into(None):
            code = self.program.code(tuple(TensorType(x.shape, x.dtype) for x in arrays))
        for cell, result in zip(outputs, code.run(arrays)):
            cell[0] = result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[_varies(x) and _is_inexact(y) for y in node.outputs] for x in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], seeds: Sequence[Variable]) -> list[Any]:
        wanted = tuple(_varies(x) and x.dtype.startswith("float") for x in inputs)
        given = tuple(_is_inexact(y) and not isinstance(seed.type, DisconnectedType) for y, seed in zip(outputs, seeds))
        gradient = CotanOp(self.fun, self.structure, self.leaves, (*self.derivatives, (wanted, given)))
        cotangents = [seed.astype(y.dtype) for y, seed in pick(zip(outputs, seeds), given)]
        parts = gradient.make_node(*inputs, *cotangents).outputs
        absent = [
            grad_not_implemented(self, at, x, "PyTensor has no complex gradients")
            if _varies(x)
            else DisconnectedType()()
            for at, x in enumerate(inputs)
        ]
        return [other if part is None else part for part, other in zip(spread(parts, wanted), absent)]

    L_op = pullback  # its name before PyTensor 3


def _is_inexact(x: Variable) -> bool:
    return x.dtype.startswith(("float", "complex"))


def _varies(x: Variable) -> bool:
    return _is_inexact(x) and not isinstance(x, Constant)


def _inlined(node: Apply, *inputs: Any) -> list[Tensor]:
    return list(node.op.program.function(*map(tensor, inputs)))


RULES[CotanOp] = Rule(_inlined, folds=False)


def applied(fun: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    leaves, structure = tree.flatten((args, kwargs))
    roles = [
        Role.ARRAY if isinstance(x, (Variable, np.ndarray, np.generic)) else Role.NUMBER if type(x) is float else x
        for x in leaves
    ]
    # As a Python float, PyTensor would store 0.5 in 32 bits.
    inputs = [np.float64(x) if type(x) is float else x for x, role in zip(leaves, roles) if type(role) is Role]
    node = CotanOp(fun, structure, roles).make_node(*inputs)
    return node.op.traced(node.inputs)[1].unflatten(node.outputs)
