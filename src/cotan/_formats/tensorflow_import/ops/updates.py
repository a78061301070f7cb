"""The ops that change a variable, as functions from its old value to its new one. `assignments` puts them in place."""

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import elementwise
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.ops.indexing import update
from cotan._formats.tensorflow_import.ops.slicing import update_slice
from cotan._formats.tensorflow_import.table import OPS, bounded, with_equal_sizes
from cotan._ir.dtypes import INEXACT
from cotan._ops.checks import conform
from cotan._ops.indexing import scatter
from cotan._ops.movement import full

_COMBINERS = {"Update": None, "Add": "add", "Sub": "add", "Mul": "multiply", "Min": "minimum", "Max": "maximum"}


@OPS.op("_Value", moves=(0,))
def assigned(node: Node, x: Tensor) -> Tensor:
    return x


@OPS.op("_AssignAdd", "_AssignSub")
def accumulate(node: Node, old: Tensor, change: Tensor) -> Tensor:
    change = conform(with_equal_sizes(change, shape_of(old)), shape_of(old), "the variable")
    return elementwise("add" if node.op == "_AssignAdd" else "subtract", old, change)


@OPS.op(*(f"_Scatter{kind}" for kind in (*_COMBINERS, "Div")))
def update_rows(node: Node, old: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    kind, rows = node.op.removeprefix("_Scatter"), [bounded(node, indices, shape_of(old)[0])]
    if kind != "Div":
        return scatter(old, -values if kind == "Sub" else values, rows, _COMBINERS[kind])
    divisors = scatter(full(shape_of(old), 1, old.dtype), values, rows, "multiply")
    return elementwise("divide" if old.dtype in INEXACT else "truncate_divide", old, divisors)


OPS.op(*(f"_ScatterNd{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")))(update)
OPS.op("_StridedSliceAssign")(update_slice)
