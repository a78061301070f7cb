"""Ops that compiled code leaves to their own Python."""

import inspect
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.random.type import RandomType

from cotan._ir.dtypes import BOOL, INT32, INT64
from cotan._ir.graph import TensorType
from cotan._ops.checks import measure
from cotan._pytensor import values
from cotan._pytensor.table import rule
from cotan._pytensor.translation import evaluate, perform
from cotan._transforms.api.debugging import callback

_IN_PYTHON = """
    FromFunctionOp Print JAXOp DefaultGeneratorMakerOp Default
    Schur QZ TRSYL Lstsq LUFactorTridiagonal SolveLUFactorTridiagonal EigvalshGrad Sqrtm
    MinimizeOp MinimizeScalarOp RootOp RootScalarOp
    pymc.DifferentialEquation pymc._PolyaGammaLogDistFunc
"""


@rule(*_IN_PYTHON.split())
def in_python(node: Apply, *inputs: Any) -> list[Any]:
    traced = [not values.is_known(x) for x in inputs]
    operands = [part for x, y, has in zip(inputs, node.inputs, traced) if has for part in values.parts(x, y.type)]
    fixed = [None if has else values.as_data(x, y.type) for x, y, has in zip(inputs, node.inputs, traced)]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        given = iter(arrays)
        data = [values.from_arrays(given, y.type) if has else x for x, y, has in zip(fixed, node.inputs, traced)]
        return [part for x, y in zip(perform(node, data), node.outputs) for part in values.arrays(x, y.type)]

    run.__name__ = str(node.op)
    if (types := _inferred_types(node, inputs)) is not None:
        return values.from_all_parts(callback(run, types, *operands), node.outputs)

    # One call finds the shapes, and holds the results until a second has room for them.
    held = threading.local()

    def find_shapes(*arrays: np.ndarray) -> np.ndarray:
        held.results = run(*arrays)
        held.arguments = [(x.shape, x.tobytes()) for x in arrays]
        return np.array([length for x in held.results for length in x.shape], INT64)

    def collect(*arrays: np.ndarray) -> list[np.ndarray]:
        is_held = vars(held).pop("arguments", None) == [(x.shape, x.tobytes()) for x in arrays]
        return vars(held).pop("results") if is_held else run(*arrays)

    kinds = [kind for y in node.outputs for kind in _kinds(y.type)]
    found = iter(callback(find_shapes, TensorType((sum(len(shape) for shape, _ in kinds),), INT64), *operands))
    types = [
        TensorType(tuple(measure(n) if length is None else length for length, n in zip(shape, found)), dtype)
        for shape, dtype in kinds
    ]
    return values.from_all_parts(callback(collect, types, *operands), node.outputs)


def _kinds(type: Any) -> list[tuple[tuple[Any, ...], np.dtype]]:
    """The shape and the dtype of each part of a value, with None for a length that its type leaves open."""
    if isinstance(type, RandomType):
        return [values.KEY]
    if isinstance(type, SparseTensorType):
        return [((None,), np.dtype(type.dtype)), ((None,), INT32), ((None,), INT32), ((None, None, 0), BOOL)]
    return [(getattr(type, "shape", ()), np.dtype(type.dtype))]


def _inferred_types(node: Apply, inputs: Sequence[Any]) -> list[TensorType] | None:
    kinds = [kind for y in node.outputs for kind in _kinds(y.type)]
    if not any(None in shape for shape, _ in kinds):
        return [TensorType(*kind) for kind in kinds]
    if len(kinds) > len(node.outputs) or not hasattr(node.op, "infer_shape"):
        return None
    own = node.op.make_node(*[x if hasattr(x, "data") else x.type() for x in node.inputs])
    shapes = [tuple(x.shape) if hasattr(x, "shape") else None for x in own.inputs]
    takes_graph = len(inspect.signature(own.op.infer_shape).parameters) == 3
    with suppress(NotImplementedError, ShapeError):
        found = own.op.infer_shape(None, own, shapes) if takes_graph else own.op.infer_shape(own, shapes)
        lengths = [as_tensor_variable(n) for shape in found for n in shape or ()]
        sizes = map(values.size, evaluate(own.inputs, lengths, inputs))
        return [
            TensorType(static if shape is None else tuple(next(sizes) for _ in shape), dtype)
            for shape, (static, dtype) in zip(found, kinds)
        ]
    return None
