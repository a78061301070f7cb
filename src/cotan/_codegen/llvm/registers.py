"""Statements over small tensors, as straight-line code in which each tensor is one vector value."""

import itertools
from collections.abc import Sequence

import numpy as np

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.lanes import Lanes
from cotan._codegen.llvm.operations import fold_lanes, fold_values
from cotan._codegen.llvm.scope import Scope
from cotan._compiler.scheduling.axes import in_memory_order, target_of
from cotan._ir.graph import SMALL
from cotan._ir.sizes import Symbol, as_int, as_ints
from cotan._statements.tree import Statement


def _grid(axes: Sequence[Symbol]) -> dict[Symbol, np.ndarray]:
    shape = as_ints(axis.extent for axis in axes)
    return dict(zip(axes, np.indices(shape).reshape(len(axes), -1))) if axes else {}


def print_in_registers(scope: Scope, statement: Statement) -> None:
    combiner, reduced, dtype = statement.combiner, statement.reduced, statement.value.dtype
    spatial = in_memory_order([axis for axis in statement.axes if axis not in reduced], target_of(statement))
    results = Lanes(scope, positions=_grid(spatial))
    if combiner is None or statement.update:
        results.run(statement)
        return
    terms = as_int(statement.work) // results.count
    if terms > results.count and terms * results.count <= SMALL:
        everything = Lanes(scope, positions=_grid([*reduced, *spatial]))
        total = fold_lanes(combiner, everything.value(statement.value).splat(everything.count), dtype, results.count)
    else:
        # Two chains of multiply-adds halve the wait for the last one.
        chain_count, chains = 2 if terms >= 4 else 1, list[Val]()
        for at, point in enumerate(itertools.product(*(range(as_int(axis.extent)) for axis in reduced))):
            lanes = Lanes(scope, dict(zip(reduced, point)), results.positions, memo=results.memo)
            if at < chain_count:
                chains.append(lanes.value(statement.value))
            else:
                chains[at % chain_count] = lanes.fold(statement, chains[at % chain_count])
        total = fold_values(combiner, chains, dtype)
    results.store(target_of(statement), total)
