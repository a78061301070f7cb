"""From a graph to a program: each node becomes statements, a loop, a branch, or a call back into NumPy."""

from collections.abc import Sequence

import numpy as np

from cotan._compiler.program import BranchStep, HostCall, LoopStep, Program, Return, Step, Transfer, all_steps
from cotan._core.primitive import primitive_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import SMALL, Graph, Node, Value
from cotan._ir.sizes import Symbol
from cotan._ops.complex import AsPairs, FromPairs
from cotan._ops.creation import Constant, Empty, Iota
from cotan._ops.movement import Concat, Slice
from cotan._statements.tree import Apply, Buffer, Check, Statement, define
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop


def lower(graph: Graph) -> Program:
    lowering = _Lowering()
    inputs = [Buffer(value.type) for value in graph.inputs]
    steps, results = lowering.block(graph, inputs)
    returned = [bool(result.type.symbols - graph.symbols) for result in results]
    outputs = []
    for result, is_returned in zip(results, returned):
        if is_returned:
            steps.append(Return(result))
        else:
            outputs.append(Buffer(result.type, result.source))
            steps.append(copy(result, outputs[-1]))
    return Program(inputs, outputs, returned, lowering.constants, steps)


def copy(source: Buffer, target: Buffer) -> Step:
    # The code generator has no complex values; these only ever pass through it.
    return Transfer(source, target) if source.dtype.kind == "c" else define(target, lambda index: source[index])


def _is_shift(concat: Node) -> bool:
    """Does it mostly move slices, as a roll does? Parts that are computed are better written straight into place."""
    (out,) = concat.outputs
    size = sizes.estimate(out.type.size)
    computed = [x for x in concat.inputs if x.node is None or not isinstance(x.node.op, Slice)]
    is_few = len(concat.inputs) <= 3 and 8 * sum(sizes.estimate(x.type.size) for x in computed) <= size
    return is_few and size > SMALL and out.dtype.kind != "c"


def _is_range(value: Value) -> bool:
    return value.node is not None and isinstance(value.node.op, Iota) and value.dtype == INT64


class _Lowering:
    def __init__(self) -> None:
        self.constants: dict[Buffer, np.ndarray] = {}
        self.unwritten: set[Buffer] = set()  # there is nothing in these to copy

    def block(self, graph: Graph, inputs: Sequence[Buffer]) -> tuple[list[Step], list[Buffer]]:
        buffers: dict[Value, Buffer] = dict(zip(graph.inputs, inputs))
        steps: list[Step] = []
        for node in graph.nodes:
            outputs = [Buffer(value.type, node.source) for value in node.outputs]
            steps += self.node(node, outputs, [buffers[value] for value in node.inputs])
            buffers.update(zip(node.outputs, outputs))
        return steps, [buffers[value] for value in graph.outputs]

    def node(self, node: Node, outputs: list[Buffer], inputs: list[Buffer]) -> Sequence[Step]:
        op = primitive_of(node)
        if isinstance(op, Loop):
            return self.loop(op, node, outputs, inputs)
        if isinstance(op, Branch):
            return self.branch(op, node.defined_sizes, outputs, inputs)
        if isinstance(op, (AsPairs, FromPairs)):
            return [Transfer(inputs[0], outputs[0])]
        if isinstance(op, Concat) and _is_shift(node):
            return op.lower_as_choice(outputs[0], *inputs)
        steps = None if any(x.dtype.kind == "c" for x in inputs + outputs) else op.lower(outputs, *inputs)
        if isinstance(op, Empty) and not steps:
            self.unwritten.update(outputs)
        if steps is not None:
            if op.in_place and not op.is_alias and inputs[0] in self.unwritten:
                steps = [step for step in steps if isinstance(step, Statement) and step.update]
            for step in steps:
                if isinstance(step, Check):
                    step.source = node.source
                elif isinstance(step, Statement) and step.update and node.source and node.source.keeps_roundings:
                    step.value = Apply("cast", [step.value], step.value.dtype)  # a product would be fused with the sum
            return steps
        if isinstance(op, Constant):
            self.constants[outputs[0]] = op.value.array
            return []
        return [HostCall(op, inputs, outputs, node.source)]

    def loop(self, loop: Loop, node: Node, outputs: list[Buffer], inputs: list[Buffer]) -> list[Step]:
        given, own, (final, stacks) = loop.operands(inputs), loop.operands(loop.body.inputs), loop.results(outputs)
        ragged = {carry for carry, _ in loop.ragged}
        current = [Buffer(value.type) if at in ragged else final[at] for at, value in enumerate(own.carries)]
        rows = [Buffer(value.type) for value in own.sequences]
        body, results = self.block(loop.body, [*given.captures, *current, *rows])
        following = [Buffer(result.type, result.source) for result in results]
        body += map(copy, results, following)
        body += [Transfer(following[at], current[at]) for at in sorted(ragged)]
        for at in ragged:
            final[at].shares = current[at]
        step = LoopStep(
            body,
            loop.length,
            loop.reverse,
            running=current[0] if loop.conditional else None,
            carries=[(current[at], following[at]) for at in range(loop.carries) if at not in ragged],
            resized=[(current[at], final[at]) for at in sorted(ragged)],
            sequences=list(zip(given.sequences, rows)),
            stacks=list(zip(stacks, following[loop.carries :])),
            defined_sizes=node.defined_sizes.union(loop.ragged_symbols),
            independent=not loop.carries and not any(isinstance(inner, HostCall) for inner in all_steps(body)),
            numbers=next((row for row, x in zip(rows, loop.operands(node.inputs).sequences) if _is_range(x)), None),
        )
        starts: list[Step] = []
        for at, (start, carry) in enumerate(zip(given.carries, current)):
            starts += [Transfer(start, carry)] if at in ragged else self.copy(start, carry)
        return [*starts, step]

    def branch(
        self, branch: Branch, defined_sizes: frozenset[Symbol], outputs: list[Buffer], inputs: list[Buffer]
    ) -> list[Step]:
        resized = [output for output in outputs if output.type.symbols & defined_sizes]
        operands, starts = inputs[1:], list[Step]()
        for result, at in branch.in_place.items():
            starts += self.copy(inputs[at], outputs[result])
            operands[at - 1] = outputs[result]
        blocks, carries = [], []
        for graph in branch.branches:
            steps, results = self.block(graph, operands)
            targets = [Buffer(y.type, y.source) if at in branch.in_place else y for at, y in enumerate(outputs)]
            blocks.append(steps + [(Transfer if y in resized else copy)(x, y) for x, y in zip(results, targets)])
            carries.append([(outputs[at], targets[at]) for at in branch.in_place])
        return [*starts, BranchStep(inputs[0], blocks, outputs, resized, defined_sizes, carries)]

    def copy(self, source: Buffer, target: Buffer) -> list[Step]:
        return [] if source in self.unwritten else [copy(source, target)]
