"""Graphs, sizes and weights in a cache entry, which is trusted as its object code is. No model file is a pickle."""

import pickle
from collections.abc import Sequence
from types import NoneType
from typing import IO, Any

import numpy as np

from cotan._ir import sizes
from cotan._ir.graph import Graph, Node, Op, Value
from cotan._ir.sizes import Compound, Poly, Size, Symbol
from cotan._ir.source import Source
from cotan._model.cache.contents import Contents
from cotan._transforms.custom.ops import LazyGraph

_MOST_COPIED = 16 << 20  # bytes of arrays that are not in the model's file as they stand


class Pickler(pickle.Pickler):
    """Weights are written as their places in `contents`. Graphs can then be run, but not differentiated."""

    def __init__(self, file: IO[bytes], contents: Contents) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.contents, self.copied = contents, 0

    def persistent_id(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return None
        if place := self.contents.find(x):
            return *place, x.dtype, x.shape
        self.copied += x.nbytes
        if self.copied > _MOST_COPIED:
            raise pickle.PicklingError("too many weights would be copied")
        return None

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, (Source, LazyGraph)):  # an error then names the line that the later process is at
            return NoneType, ()
        if isinstance(x, Symbol):
            if sizes.named_size(x.name) == x.poly:
                return _named_symbol, (x.name,)
            return _symbol, (x.name, x.least, x.extent, x.below, x.is_measured)
        if isinstance(x, Compound):
            return sizes.FUNCTIONS[x.kind], (x.left, x.right)
        if isinstance(x, Poly):
            return _polynomial, (x.terms,)
        if isinstance(x, Value):
            return Value, (x.type,)
        if isinstance(x, Node):
            return _node, (x.op, x.inputs, x.outputs)
        if isinstance(x, Graph):
            return Graph, (x.inputs, x.nodes, x.outputs)
        if isinstance(x, Op):
            return type(x), tuple(x.attributes().values())
        return NotImplemented


class Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], contents: Contents) -> None:
        super().__init__(file)
        self.contents = contents

    def persistent_load(self, place: Any) -> np.ndarray:
        return self.contents.view(*place)


def _named_symbol(name: str) -> Symbol | None:
    return sizes.as_symbol(sizes.named_size(name))


def _symbol(name: str, least: int, extent: Size | None, below: Size | None, is_measured: bool) -> Symbol:
    symbol = Symbol(name, least, extent, below=below)
    symbol.is_measured = is_measured
    return symbol


def _polynomial(terms: Sequence[tuple[Sequence[Symbol | Size], int]]) -> Size:
    """Multiplied out again, since the order of its terms goes by the age of the symbols."""
    return sum(
        (scale * sizes.product(x.poly if isinstance(x, Symbol) else x for x in factors) for factors, scale in terms), 0
    )


def _node(op: Op, inputs: Sequence[Value], outputs: Sequence[Value]) -> Node:
    node = Node(op, inputs, (), None)
    node.outputs = tuple(outputs)
    for value in outputs:
        value.node = node
    return node
