"""A rewritten graph as a `GraphProto`: names, sizes as tensors, loops and branches."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cotan._formats.onnx_export.operators import Operator, SizeVector
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.graph import Graph, Node, TensorType
from cotan._ir.sizes import Atom, Compound, Size, Symbol
from cotan._ops.checks import Measure
from cotan._ops.creation import Constant, SizeValue
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop

_INT64 = np.iinfo(INT64)


def value_info(name: str, dtype: np.dtype, axes: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), axes)


def _inner_info(name: str, type: TensorType) -> onnx.ValueInfoProto:
    return value_info(name, type.dtype, [size if isinstance(size, int) else None for size in type.shape])


class Block:
    """The nodes of one graph. Those of the graphs around it are in scope."""

    def __init__(self, reserved: Collection[str] = (), outer: Block | None = None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        unused = (name for n in itertools.count() if (name := f"t{n}") not in reserved)
        self.fresh: Iterator[str] = outer.fresh if outer else unused
        self.made: ChainMap[Hashable, list[str]] = outer.made.new_child() if outer else ChainMap()
        self.sources: dict[Symbol, tuple[Block, str, int]] = dict(outer.sources) if outer else {}

    def emit(self, op_type: str, inputs: Sequence[str], count: int = 1, label: str = "", **settings: Any) -> list[str]:
        outputs = [next(self.fresh) for _ in range(count)]
        name = f"{outputs[0]}: {label}" if label else outputs[0]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **settings))
        return outputs

    def shared(
        self, op_type: str, inputs: Sequence[str], count: int = 1, label: str = "", **settings: Any
    ) -> list[str]:
        key = op_type, *inputs, *settings.items()
        if key not in self.made:
            plain = {
                k: helper.np_dtype_to_tensor_dtype(x) if isinstance(x, np.dtype) else x for k, x in settings.items()
            }
            self.made[key] = self.emit(op_type, inputs, count, label, **plain)
        return self.made[key]

    def apply(self, op_type: str, *inputs: str, **settings: Any) -> str:
        return self.shared(op_type, inputs, **settings)[0]

    def constant(self, value: Any, dtype: np.dtype = INT64) -> str:
        array = np.asarray(value, dtype)
        key = array.dtype.name, array.shape, array.tobytes()
        if key not in self.made:
            self.made[key] = self.emit("Constant", [], value=numpy_helper.from_array(array))
        return self.made[key][0]

    def learn(self, name: str, type: TensorType) -> None:
        """Note the sizes that this tensor has as axes."""
        for axis, size in enumerate(type.shape):
            if symbol := sizes.as_symbol(size):
                self.sources.setdefault(symbol, (self, name, axis))

    def size(self, size: Size) -> str:
        """A size as an int64 scalar."""
        total = None
        for monomial, coefficient in sizes.terms_of(size):
            term, *factors = [
                *map(self._atom, monomial),
                *([self.constant(coefficient)] if coefficient != 1 or not monomial else []),
            ]
            for factor in factors:
                term = self.apply("Mul", term, factor)
            total = term if total is None else self.apply("Add", total, term)
        assert total is not None
        return total

    def _atom(self, atom: Atom) -> str:
        if atom not in self.made:
            self.made[atom] = [self._function(atom) if isinstance(atom, Compound) else self._axis(atom)]
        return self.made[atom][0]

    def _axis(self, symbol: Any) -> str:
        owner, name, axis = self.sources[symbol]  # read where the tensor is made, not at each step of a loop
        return owner.apply("Gather", owner.apply("Shape", name), owner.constant(axis))

    def _function(self, atom: Compound) -> str:
        left, right = self.size(atom.left), self.size(atom.right)
        if atom.kind in ("min", "max"):
            return self.apply(
                "Where", self.apply("Less" if atom.kind == "min" else "Greater", left, right), left, right
            )
        if not isinstance(atom.right, int):  # a division by 0 gives 0
            by_zero = self.apply("Equal", right, self.constant(0))
            left, right = (self.apply("Where", by_zero, self.constant(n), x) for n, x in enumerate((left, right)))
        rest = self.apply("Mod", left, right)
        return rest if atom.kind == "mod" else self.apply("Div", self.apply("Sub", left, rest), right)

    def vector(self, items: Sequence[Size | str]) -> str:
        if all(isinstance(item, int) for item in items):
            return self.constant(items)
        scalars = [item if isinstance(item, str) else self.size(item) for item in items]
        return self.apply("Concat", *[self.apply("Unsqueeze", x, self.constant([0])) for x in scalars], axis=0)

    def run(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        names = dict(zip(graph.inputs, inputs, strict=True))
        for value, name in names.items():
            self.learn(name, value.type)
        for node in graph.nodes:
            names.update(zip(node.outputs, self._node(node, [names[x] for x in node.inputs]), strict=True))
            for value in node.outputs if node.defined_sizes else ():
                self.learn(names[value], value.type)
        return [names[value] for value in graph.outputs]

    def _node(self, node: Node, inputs: list[str]) -> list[str]:
        op, types = node.op, [value.type for value in node.outputs]
        if isinstance(op, Operator):
            return self.shared(op.op_type, inputs, len(types), op.label, **dict(op.settings))
        if isinstance(op, Constant):
            return [self.constant(op.value.array, op.value.array.dtype)]
        if isinstance(op, SizeValue):
            return [self.size(op.size)]
        if isinstance(op, SizeVector):
            return [self.vector(op.sizes)]
        if isinstance(op, Measure):
            return [self.apply("Expand", self.constant(False, BOOL), self.vector([inputs[0], 0]))]
        if not types:  # ONNX has no node without results, so the checks inside would have nowhere to be
            return []
        if isinstance(op, Loop):
            return self._loop(op, inputs, types)
        assert isinstance(op, Branch)
        return self._branch(op.branches, 0, inputs, types)

    def finish(self, inputs: Sequence[Any], results: Sequence[str], types: Sequence[TensorType]) -> onnx.GraphProto:
        # A nested graph must make each of its outputs itself, and once.
        outputs = [_inner_info(self.emit("Identity", [name])[0], type) for name, type in zip(results, types)]
        return helper.make_graph(self.nodes, next(self.fresh), inputs, outputs)

    def _branch(self, branches: Sequence[Graph], first: int, inputs: list[str], types: list[TensorType]) -> list[str]:
        """A tree of `If`s over the branches numbered from `first`."""
        if len(branches) == 1:
            return self.run(branches[0], inputs[1:])
        half, graphs = len(branches) // 2, []
        is_low = self.apply("Less", inputs[0], self.constant(first + half))
        for part, start in (branches[:half], first), (branches[half:], first + half):
            inner = Block(outer=self)
            graphs.append(inner.finish([], inner._branch(part, start, inputs, types), types))
        return self.emit("If", [is_low], len(types), then_branch=graphs[0], else_branch=graphs[1])

    def _loop(self, op: Loop, inputs: list[str], types: list[TensorType]) -> list[str]:
        captures, carries, sequences = op.operands(inputs)
        length = "" if op.length is None else self.size(op.length)
        body, flag = Block(outer=self), TensorType((), BOOL)
        taken = [TensorType((), INT64), flag, *op.operands(op.body.input_types).carries]
        step, going, *current = names = [next(self.fresh) for _ in taken]
        row = body.apply("Sub", self.apply("Sub", length, self.constant(1)), step) if op.reverse else step
        results = body.run(op.body, [*captures, *current, *(body.apply("Gather", x, row) for x in sequences)])
        results.insert(0, results[0] if op.conditional else going)
        graph = body.finish(list(map(_inner_info, names, taken)), results, [flag, *op.body.output_types])
        start = carries[0] if op.conditional else self.constant(True, BOOL)
        final, stacked = op.results(self.emit("Loop", [length, start, *carries], len(types), body=graph))
        for name, type in zip(stacked, op.results(types).stacked):
            # After no steps a runtime knows no shape for the rows.
            steps = self.apply("Gather", self.apply("Shape", name), self.constant(0))
            name = self.apply("Reshape", name, self.vector([steps, *type.shape[1:]]), allowzero=1)
            if op.reverse:
                name = self.apply("Slice", name, *(self.constant([bound]) for bound in (-1, _INT64.min, 0, -1)))
            final.append(name)
        return final
