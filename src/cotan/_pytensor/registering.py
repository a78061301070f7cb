"""The rules that users give for ops of their own."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarOp

from cotan._core.tensor import Tensor
from cotan._ir.errors import ArgumentError
from cotan._ops.creation import as_tensor
from cotan._pytensor.rules.elementwise import by_impl
from cotan._pytensor.rules.python import in_python
from cotan._pytensor.table import RULES, SCALAR_RULES, Rule
from cotan._pytensor.values import tensor


def add_rule(op_class: type, function: Callable[..., Any] | None) -> None:
    if not (isinstance(op_class, type) and issubclass(op_class, Op)):
        raise ArgumentError(f"register: takes a subclass of Op, not {op_class!r}", hint="pass type(op)")
    if function is None:
        if issubclass(op_class, ScalarOp):
            SCALAR_RULES[op_class] = by_impl
        else:
            RULES[op_class] = Rule(in_python)
        return

    def translate(op: Op, inputs: Sequence[Any]) -> list[Tensor]:
        results = function(op, *map(tensor, inputs))
        return list(map(as_tensor, results if isinstance(results, (list, tuple)) else [results]))

    if issubclass(op_class, ScalarOp):
        SCALAR_RULES[op_class] = lambda op, _, *inputs: translate(op, inputs)
    else:
        RULES[op_class] = Rule(lambda node, *inputs: translate(node.op, inputs), folds=False)
