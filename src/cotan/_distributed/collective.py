"""The collective op. It has effects and no lowering, so compiled code calls `reference`, in program order."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.tensor import Tensor
from cotan._distributed.world import World, world
from cotan._ir.dtypes import DType, arithmetic_dtype
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size, as_ints
from cotan._ops.movement import move_axis, or_zeros, with_lanes
from cotan._support.lists import pick, present, spread

# Each kind is a linear map from all ranks' inputs to all ranks' results. `reduce` gives zeros except on the root.
_TRANSPOSES = {"sum": "sum", "broadcast": "reduce", "reduce": "broadcast", "gather": "scatter", "scatter": "gather"}
# MPI before version 4 counts in C ints, and Open MPI fails on larger messages. This also bounds the staging copies.
_MESSAGE_BYTES = 1 << 28


@define_op
class Collective(Primitive):
    """Exchanges any number of tensors, packed together by dtype.

    `gather` adds a leading axis of `ranks`. `scatter` sums over the ranks, and gives each its own row of that axis.
    """

    kind: str
    ranks: int
    root: int
    call: str  # how messages name it; ranks must agree on this and on `leaves`
    leaves: tuple[str, ...]

    has_effects = can_fail = True

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return [x.with_shape(self._result_shape(x.shape)) for x in inputs]

    def _result_shape(self, shape: Shape) -> Shape:
        if self.kind == "gather":
            return (self.ranks, *shape)
        return shape[1:] if self.kind == "scatter" else shape

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        joined = world(self.call)
        assert joined.size == self.ranks
        shown = (f"{leaf} as {x.dtype}{show_shape(x.shape)}" for leaf, x in zip(self.leaves, inputs, strict=True))
        joined.require_agreement(self.call, tuple(shown))
        groups: dict[DType, list[int]] = {}
        for at, x in enumerate(inputs):
            groups.setdefault(x.dtype, []).append(at)
        rows, results = self.ranks if self.kind == "scatter" else 1, list(inputs)
        for dtype, members in groups.items():
            parts = [inputs[at].reshape(rows, inputs[at].size // rows) for at in members]
            packed = np.concatenate(parts, axis=1, out=np.empty((rows, sum(x.shape[1] for x in parts)), dtype))
            received, start = self._exchange(joined, packed), 0
            for at, part in zip(members, parts):
                shape = as_ints(self._result_shape(inputs[at].shape))
                results[at] = received[:, start : start + part.shape[1]].reshape(shape)
                start += part.shape[1]
        return results

    def _exchange(self, joined: World, packed: np.ndarray) -> np.ndarray:
        """Takes and gives a matrix with one row, or a row for each rank. It may overwrite `packed`."""
        if not packed.size:
            return packed
        rows = self.ranks if self.kind in ("gather", "scatter") else 1
        width = max(_MESSAGE_BYTES // (rows * arithmetic_dtype(packed.dtype).itemsize), 1)
        columns = packed.shape[1]
        if columns <= width:
            return self._send(joined, packed)
        shape = self.ranks if self.kind == "gather" else 1, columns
        received = packed if packed.shape == shape else np.empty(shape, packed.dtype)
        for start in range(0, columns, width):
            piece = np.s_[:, start : start + width]
            received[piece] = self._send(joined, np.ascontiguousarray(packed[piece]))
        return received

    def _send(self, joined: World, packed: np.ndarray) -> np.ndarray:
        """`_exchange`, in one message."""
        communicator = joined.communicator
        if self.kind == "broadcast":
            communicator.Bcast(packed.view(np.uint8), self.root)
            return packed
        if self.kind == "gather":
            gathered = np.empty((self.ranks, packed.size), packed.dtype)
            communicator.Allgather(packed.view(np.uint8), gathered.view(np.uint8))
            return gathered
        terms = packed.astype(arithmetic_dtype(packed.dtype), copy=False)  # MPI cannot add half precision
        if self.kind == "sum":
            communicator.Allreduce(joined.mpi.IN_PLACE, terms)
            return terms.astype(packed.dtype, copy=False)
        total = np.zeros((1, terms.shape[1]), terms.dtype)
        if self.kind == "scatter":
            communicator.Reduce_scatter_block(terms, total)
        else:
            communicator.Reduce(terms, total if joined.rank == self.root else None, root=self.root)
        return total.astype(packed.dtype, copy=False)

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [False] * len(followed), False

    def _derived(self, kind: str, role: str, tensors: Sequence[Maybe]) -> Sequence[Maybe]:
        sent = present(tensors)
        leaves = tuple(pick(self.leaves, sent))
        op = dataclasses.replace(self, kind=kind, call=f"the {role} of {self.call}", leaves=leaves)
        return spread(apply(op, [x for x in tensors if x is not None]), sent)

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return self._derived(self.kind, "tangent", tangents)

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        # A result that this rank does not use may have a cotangent on another.
        filled = [or_zeros(part, y) if want else None for part, y, want in zip(cotangents, at.outputs, at.wanted)]
        return self._derived(_TRANSPOSES[self.kind], "gradient", filled)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        inputs = with_lanes(inputs, batched, size)
        results = apply(self, [move_axis(x, 0, 1) for x in inputs] if self.kind == "scatter" else inputs)
        return [move_axis(y, 1, 0) for y in results] if self.kind == "gather" else results
