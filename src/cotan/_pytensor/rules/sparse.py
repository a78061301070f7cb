"""Sparse matrices. Products and ops that keep the pattern are compiled; SciPy runs those that make a new one."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.sparse.type import SparseTensorType

import cotan as ct
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import INT32
from cotan._pytensor import values
from cotan._pytensor.rules.python import in_python
from cotan._pytensor.table import rule
from cotan._pytensor.values import Compressed, compressed, tensor

_IN_SCIPY = """
    CSMGrad SparseFromDense GetItemList GetItemListGrad GetItem2Lists GetItem2ListsGrad GetItem2d GetItemScalar
    EnsureSortedIndices HStack VStack Remove0 ConstructSparseFromList TrueDot SamplingDot SparseBlockDiagonal
    AddSS AddSparseSparse StructuredAddSV StructuredAddSparseDenseVector SparseSparseMultiply MultiplySparseSparse
    SparseDenseVectorMultiply MultiplySparseDenseVector
"""
rule(*[f"sparse.{name}" for name in _IN_SCIPY.split()])(in_python)
rule(*[f"sparse.__ComparisonOp{kinds}" for kinds in ("SS", "SD", "SparseSparse", "SparseDense")])(in_python)


def _is_sparse(variable: Variable) -> bool:
    return isinstance(variable.type, SparseTensorType)


def _indices(value: Any) -> Any:
    """Known ones stay arrays, so that the work on the pattern is done once."""
    return value if values.is_known(value) else tensor(value)


def _operand(value: Any, variable: Variable, dtype: str | None = None) -> Any:
    if not _is_sparse(variable):
        return tensor(value, dtype)
    data, indices, indptr, shape = compressed(value)
    kind = getattr(ct.scipy.sparse, f"{variable.type.format}_array")
    return kind((tensor(data, dtype), _indices(indices), _indices(indptr)), shape=tuple(map(as_dim, shape)))


def _coordinates(indices: Any, indptr: Any, format: str) -> tuple[Any, Any]:
    """The row and the column of each entry."""
    major: Any
    if values.is_known(indptr):
        major = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    else:
        counts = ct.diff(tensor(indptr))
        major = ct.repeat(ct.arange(counts.shape[0]), counts, total_repeat_length=tensor(indices).shape[0])
    return (major, _indices(indices)) if format == "csr" else (_indices(indices), major)


@rule("sparse.CSM", shaping=slice(3, None))
def _matrix(node: Apply, data: Any, indices: Any, indptr: Any, shape: Any) -> Compressed:
    return Compressed(data, indices, indptr, tuple(values.size(values.row(shape, axis)) for axis in range(2)))


@rule("sparse.CSMProperties")
def _properties(node: Apply, matrix: Compressed) -> list[Any]:
    return [*matrix[:3], values.vector(list(map(values.from_size, matrix.shape)), INT32)]


@rule("sparse.Cast")
def _cast(node: Apply, matrix: Compressed) -> Compressed:
    return matrix._replace(data=tensor(matrix.data, node.outputs[0].dtype))


@rule("sparse.Transpose")
def _transpose(node: Apply, matrix: Compressed) -> Compressed:
    return matrix._replace(shape=matrix.shape[::-1])  # and the variable has the other format


@rule("sparse.DenseFromSparse")
def _dense(node: Apply, matrix: Any) -> Tensor:
    return _operand(matrix, node.inputs[0]).toarray()


@rule("sparse.SpSum")
def _sum(node: Apply, matrix: Any) -> Tensor:
    return _operand(matrix, node.inputs[0]).sum(axis=node.op.axis)


@rule("sparse.Diag")
def _diagonal(node: Apply, matrix: Any) -> Tensor:
    return _operand(matrix, node.inputs[0]).diagonal()


@rule("sparse.AddSD", "sparse.AddSparseDense")
def _add_dense(node: Apply, matrix: Any, dense: Any) -> Tensor:
    return _operand(matrix, node.inputs[0]).toarray() + tensor(dense)


@rule("sparse.AddSSData", "sparse.AddSparseSparseData")
def _add_alike(node: Apply, first: Any, second: Any) -> Compressed:
    return compressed(first)._replace(data=tensor(first.data) + tensor(second.data))


@rule("sparse.SparseDenseMultiply", "sparse.MultiplySparseDense", "sparse.RowScaleCSC", "sparse.ColScaleCSC")
def _scaled(node: Apply, matrix: Any, dense: Any) -> Compressed:
    factor, dtype = tensor(dense), node.outputs[0].dtype
    if factor.ndim:
        rows, columns = _coordinates(matrix.indices, matrix.indptr, node.inputs[0].type.format)
        factor = factor[{"RowScaleCSC": rows, "ColScaleCSC": columns}.get(type(node.op).__name__, (rows, columns))]
    return compressed(matrix)._replace(data=tensor(tensor(matrix.data) * factor, dtype))


def _product(node: Apply, inputs: tuple[Any, ...], at: int) -> Tensor:
    a, b = (_operand(inputs[i], node.inputs[i], node.outputs[0].dtype) for i in (at, at + 1))
    product = a @ b
    return product if isinstance(product, Tensor) else product.toarray()


@rule("sparse.Dot", "sparse.StructuredDot")
def _dot(node: Apply, *inputs: Any) -> Any:
    return in_python(node, *inputs) if _is_sparse(node.outputs[0]) else _product(node, inputs, 0)


@rule("sparse.Usmm")
def _scaled_product_plus(node: Apply, *inputs: Any) -> Tensor:
    return tensor(inputs[0]) * _product(node, inputs, 1) + tensor(inputs[3])


@rule("sparse.StructuredDotGradCSR", "sparse.StructuredDotGradCSC")
def _product_gradient(node: Apply, indices: Any, indptr: Any, b: Any, seed: Any) -> Any:
    if any(map(_is_sparse, node.inputs)):
        return in_python(node, indices, indptr, b, seed)
    rows, columns = _coordinates(indices, indptr, type(node.op).__name__[-3:].lower())
    return ct.sum(tensor(seed)[rows] * tensor(b)[columns], axis=-1)
