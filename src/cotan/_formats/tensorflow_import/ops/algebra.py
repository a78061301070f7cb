"""Solving with square matrices."""

from cotan._core.tensor import Tensor
from cotan._formats.importing.broadcasting import broadcast_batches
from cotan._formats.tensorflow_import.nodes import Node
from cotan._formats.tensorflow_import.table import OPS
from cotan._linalg import systems
from cotan._ops.functions import conj
from cotan._ops.movement import move_axis


def adjoint(x: Tensor) -> Tensor:
    return move_axis(conj(x) if x.dtype.kind == "c" else x, x.ndim - 1, x.ndim - 2)


def _oriented(node: Node, x: Tensor) -> Tensor:
    return adjoint(x) if node.attributes.get("adjoint", False) else x


@OPS.op("Cholesky")
def cholesky(node: Node, x: Tensor) -> Tensor:
    return systems.cholesky(x)


@OPS.op("MatrixDeterminant")
def determinant(node: Node, x: Tensor) -> Tensor:
    return systems.det(x)


@OPS.op("MatrixInverse")
def inverse(node: Node, x: Tensor) -> Tensor:
    return systems.inv(_oriented(node, x))


@OPS.op("MatrixSolve")
def solve(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return systems.solve(*broadcast_batches(_oriented(node, a), b, node.op))


@OPS.op("MatrixTriangularSolve")
def solve_triangular(node: Node, a: Tensor, b: Tensor) -> Tensor:
    lower = node.attributes.get("lower", True) != node.attributes.get("adjoint", False)
    return systems.solve_triangular(*broadcast_batches(_oriented(node, a), b, node.op), lower=lower)
