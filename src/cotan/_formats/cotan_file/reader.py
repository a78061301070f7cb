"""A graph from JSON that nobody vouches for. Every node is typed afresh by its op, and guarded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import Trace
from cotan._formats.cotan_file import guards
from cotan._formats.cotan_file.container import DTYPES, Malformed, check, checked_array, exactly
from cotan._formats.cotan_file.size_table import SizeTable, bounded_product, read_int
from cotan._formats.cotan_file.vocabulary import (
    MOST_ELEMENTS,
    MOST_NESTING,
    MOST_NODES,
    MOST_RANK,
    VOCABULARY,
    Kind,
    OrNull,
)
from cotan._ir import sizes
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import Graph, Node, Op, TensorType, bind_shape
from cotan._ir.sizes import Compound, Monomial, Size, Symbol
from cotan._ops.creation import Literal
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop
from cotan._transforms.custom.ops import Custom, LazyGraph

_LEAST_SCALE = 1 << 16  # one guard serves a term under every coefficient up to this


class _Scope(Trace):
    """One graph as it is read, with the sizes that come to be known in it."""

    def __init__(self, outer: _Scope | None) -> None:
        super().__init__()
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.own: set[Symbol] = set()
        self.scales: dict[Monomial, int] = {}  # of the terms whose magnitude is guarded here

    def owner(self, symbol: Symbol) -> _Scope:
        scope: _Scope | None = self
        while scope is not None and symbol not in scope.own:
            scope = scope.outer
        if scope is None:
            raise Malformed(f"the size {symbol} is used where it is not known")
        return scope

    def limit(self, size: Size) -> None:
        """Make sure that `size` is known here, and that computing it cannot overflow."""
        for monomial, coefficient in sizes.terms_of(size):
            check(abs(coefficient) <= MOST_ELEMENTS, f"a size is beyond the limit of {MOST_ELEMENTS:,}")
            if not monomial:
                continue
            owners = [self.owner(symbol) for atom in monomial for symbol in atom.symbols]
            scope = max(owners, key=lambda owner: owner.depth)  # so that a loop does not repeat the guard
            if scope.scales.get(monomial, 0) < abs(coefficient):
                scope.scales[monomial] = max(_LEAST_SCALE, 1 << abs(coefficient).bit_length())
                for atom in monomial:
                    for operand in (atom.left, atom.right) if isinstance(atom, Compound) else ():
                        if not isinstance(operand, int):
                            self.limit(operand)
                with recording_into(scope):
                    guards.guard_magnitude(monomial, scope.scales[monomial])


def read_graph(contents: dict[str, Any], subject: object) -> Graph:
    if unknown := sorted(_unknown_ops(contents["graph"])):
        names = ", ".join(map(repr, unknown))
        raise UnsupportedError(f"{subject} has ops that this cotan lacks: {names}", "pip install -U cotan")
    reader = _Reader(SizeTable(contents["sizes"]))
    with recording_into(None):
        return reader.graph(contents["graph"], None)


def _unknown_ops(graph: Any) -> set[str]:
    """Also refuses a file that is too large, before any work is spent on it."""
    unknown, count, pending = set(), 0, [graph]
    while pending:
        nodes = exactly(list, pending.pop()["nodes"])
        count += len(nodes)
        check(count <= MOST_NODES, f"it has more than the limit of {MOST_NODES:,} nodes")
        for node in nodes:
            if exactly(str, node["op"]) not in VOCABULARY:
                unknown.add(node["op"])
            for value in exactly(dict, node["attributes"]).values():
                pending += [x for x in (value if type(value) is list else [value]) if type(x) is dict and "nodes" in x]
    return unknown


class _Reader:
    def __init__(self, table: SizeTable) -> None:
        self.table = table
        self.declared: set[Symbol] = set()

    def declare(self, symbols: Iterable[Symbol], scope: _Scope) -> None:
        for symbol in symbols:
            check(symbol not in self.table.named or not (scope.outer or scope.nodes), f"{symbol} is no input's axis")
            check(symbol not in self.declared, f"the size {symbol} gets its value twice")
            self.declared.add(symbol)
            scope.own.add(symbol)

    def type(self, entry: Any) -> TensorType:
        dtype, *shape = exactly(list, entry)
        check(len(shape) <= MOST_RANK, f"a tensor has more than the limit of {MOST_RANK} axes")
        type = TensorType(tuple(map(self.table.read, shape)), DTYPES[dtype])
        check(all(size >= 0 for size in type.shape if isinstance(size, int)), f"{type} has a negative size")
        return type

    def limit_type(self, type: TensorType, scope: _Scope) -> None:
        # Strides are products of the trailing axes, which an empty axis does not keep small.
        for size in (*type.shape, bounded_product([size for size in type.shape if size != 0])):
            scope.limit(size)

    def graph(self, entry: Any, outer: _Scope | None) -> Graph:
        """A size that is new, and stands alone as an axis of an input, is the graph's own: its caller checks that."""
        scope = _Scope(outer)
        check(scope.depth <= MOST_NESTING, f"graphs nest deeper than the limit of {MOST_NESTING}")
        types = [self.type(type) for type in exactly(list, entry["inputs"])]
        alone = {sizes.as_symbol(size) for type in types for size in type.shape}
        self.declare([symbol for symbol in alone if symbol and symbol not in self.declared], scope)
        values = [scope.new_input(type) for type in types]
        for type in types:
            self.limit_type(type, scope)
        for number, node in enumerate(entry["nodes"]):
            try:
                with recording_into(scope):
                    values += self.node(node, _picked(values, node["inputs"]), scope)
            except (ValueError, TypeError) as error:
                raise Malformed(f"node {number}, {node['op']}: {getattr(error, 'message', error)}") from None
        graph, _ = scope.finish(values[: len(types)], _picked(values, entry["outputs"]))
        scope.close()
        return graph

    def node(self, entry: Any, inputs: list[Tensor], scope: _Scope) -> list[Tensor]:
        given, stored = [type_of(x) for x in inputs], [self.type(type) for type in exactly(list, entry["types"])]
        op = self.op(entry["op"], entry["attributes"], given, scope)
        for symbol in op.symbols:
            scope.owner(symbol)
        inferred, bounds = op.result_types(given), guards.bounds_of(op, given)
        defined_sizes: dict[Symbol, Size] = {}
        for type, stated in zip(inferred, stored):
            new = type.symbols - op.symbols - frozenset().union(*(x.symbols for x in given))
            bind_shape(type.shape, stated.shape, defined_sizes, new)
        check(
            [type.substitute(defined_sizes) for type in inferred] == stored, f"it gives {list(inferred)}, not {stored}"
        )
        symbols = [sizes.as_symbol(size) for size in defined_sizes.values()]
        check(all(symbols), "a data-dependent size is no symbol")

        for size in (*bounds.margins, *bounds.offsets):
            scope.limit(size)
        old = [type.with_shape(x for x in type.shape if sizes.symbols_of(x).isdisjoint(symbols)) for type in stored]
        for type in old:
            self.limit_type(type, scope)
        inputs = guards.guarded(op, inputs, bounds, old)
        scope.nodes.append(node := Node(op, [x._data for x in inputs], stored, None, scope))
        self.declare(filter(None, symbols), scope)
        for type in stored if symbols else ():
            self.limit_type(type, scope)
        return [Tensor(value) for value in node.outputs]

    def op(self, name: str, entries: dict[str, Any], given: list[TensorType], scope: _Scope) -> Op:
        row = VOCABULARY[name]
        check(entries.keys() == row.attributes.keys(), f"its attributes are {list(row.attributes)}")
        fields = {key: self.attribute(kind, entries[key], scope) for key, kind in row.attributes.items()}
        if row.op in (Call, Custom):
            check(fields["body"].input_types == given, "its body takes other operands")
        op = _custom(**fields) if row.op is Custom else row.op(**fields, **row.fixed)
        if isinstance(op, Loop):
            check(
                all(len(pair) == 2 and 0 <= pair[0] < op.carries and pair[1] >= 0 for pair in op.ragged),
                "no such carry",
            )
            own = [symbol for symbol in op.ragged_symbols if symbol and not _is_known(symbol, scope)]
            check(len(set(own)) == len(op.ragged), "each ragged axis needs a size of its own")
            check(len(op.body.outputs) >= op.carries, "its body returns too few carries")
        return op

    def attribute(self, kind: Kind, entry: Any, scope: _Scope) -> Any:
        if isinstance(kind, OrNull):
            return None if entry is None else self.attribute(kind.kind, entry, scope)
        if isinstance(kind, list):
            return tuple([self.attribute(kind[0], item, scope) for item in exactly(list, entry)])
        if isinstance(kind, tuple):
            check(entry in kind, f"{entry!r} is none of {kind}")
            return entry
        if kind == "size":
            scope.limit(size := self.table.read(entry))
            return size
        if kind == "graph":
            return self.graph(entry, scope)
        if kind == "array":
            type = self.type(entry["type"])
            array = np.frombuffer(bytes.fromhex(entry["hex"]), type.dtype.newbyteorder("<"))
            shape = [size for size in type.shape if isinstance(size, int)]
            check(len(shape) == type.rank, "a constant has a symbolic size")
            return Literal(checked_array(array.astype(type.dtype).reshape(shape)))
        if kind == "dtype":
            return DTYPES[entry]
        return read_int(entry) if kind == "int" else exactly(bool if kind == "bool" else str, entry)


def _is_known(symbol: Symbol, scope: _Scope | None) -> bool:
    return scope is not None and (symbol in scope.own or _is_known(symbol, scope.outer))


def _picked(values: Sequence[Tensor], numbers: Any) -> list[Tensor]:
    check(all(0 <= exactly(int, number) < len(values) for number in numbers), "a value is used before it is defined")
    return [values[number] for number in numbers]


def _custom(body: Graph, rule: Graph | None, forward: bool, captures: int) -> Custom:
    def derive() -> Graph:
        if rule is None:
            raise UnsupportedError(
                "this custom derivative is not in the model's file, as it needs Python or is of too high an order",
                hint="differentiate before saving",
            )
        return rule

    if rule is not None:
        arguments, results = body.input_types[captures:], body.output_types
        taken, returned = (arguments, results) if forward else (results, arguments)
        check(rule.input_types == body.input_types + taken, "its rule takes other operands")
        check(len(rule.outputs) == len(returned), "its rule gives the wrong number of results")
    return Custom.of(body, LazyGraph(derive, body.symbols | (rule or body).symbols, object()), forward, captures)
