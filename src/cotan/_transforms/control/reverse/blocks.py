"""The transpose of a body, with each of its parts tied to the place in the body where it belongs.

The reverse pass goes back through the body's nodes. Its clock reads `2 * p + 1` while it undoes node number `p`, and
`2 * p` while it runs that node's derivative. So the clock tells which version of each array is at hand.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from cotan._core.adjoints import Adjoints
from cotan._core.primitive import Maybe, Site, primitive_of
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import Replay, Trace, blaming
from cotan._ir.dtypes import INT64, DType, arithmetic_dtype
from cotan._ir.graph import Graph, Node, TensorType, Value
from cotan._ir.sizes import Symbol
from cotan._ir.source import blame
from cotan._ops.movement import Reshape, or_zeros
from cotan._ops.updating import Update
from cotan._support.lists import pick, present
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop
from cotan._transforms.control.loop_flow import Flow
from cotan._transforms.control.reverse.logs import Log
from cotan._transforms.control.reverse.preparing import prepared
from cotan._transforms.engine.in_place import Chain, chain_to
from cotan._transforms.engine.linearize import fit, new_recording

END = -1  # the time at which the reverse pass leaves a block


@dataclass(eq=False)
class Plan:
    """How a block is reversed, as `residuals` chooses."""

    steps: list[Node | Nest | Value] = field(default_factory=list)  # a value stands for popping it from its log
    saved: list[Value] = field(default_factory=list)  # of fixed size: one frame for each run of the block
    saved_sizes: list[Symbol] = field(default_factory=list)  # these end the frame
    frames: Log | None = None  # the outermost loop stacks its frames instead
    windows: dict[Value, Log] = field(default_factory=dict)  # saved values whose size varies
    reads: dict[Node, Node] = field(default_factory=dict)  # for each update to undo, the read of what it overwrites
    given: set[int] = field(default_factory=set)  # the inputs that the reverse pass gets from the op around it


class Block:
    """A body and its transpose, over one set of values. `arrays` maps outputs to the inputs that they update.

    `seeds` has the type of each output's cotangent, or None. The cotangents of the inputs in `totals` are added to
    sums of those dtypes.
    """

    def __init__(
        self,
        graph: Graph,
        arrays: Mapping[int, int],
        wanted: Sequence[bool],
        seeds: Sequence[TensorType | None],
        totals: Mapping[int, DType],
        masked: bool,
    ) -> None:
        self.plan = Plan()
        self.nests: dict[Node, Nest] = {}  # the loops and branches that update one of the arrays
        self.transposed: list[tuple[int, Node | Nest]] = []  # in order, each with its time
        graph, self._trace = prepared(graph), Trace()
        try:
            with recording_into(self._trace), blaming(blame.source):
                self._transpose(graph, arrays, wanted, seeds, totals, masked)
        finally:
            self._trace.close()

    def _transpose(
        self,
        graph: Graph,
        arrays: Mapping[int, int],
        wanted: Sequence[bool],
        seeds: Sequence[TensorType | None],
        totals: Mapping[int, DType],
        masked: bool,
    ) -> None:
        trace, tape = self._trace, new_recording()
        inputs = [trace.new_input(type) for type in graph.input_types]
        scope = Replay(zip(graph.inputs, inputs), {})
        with tape:
            for x in pick(inputs, wanted):
                tape.follow(x)
            for node in graph.nodes:
                scope.run(node)
        outputs = scope[graph.outputs]
        self.body = Graph([x._data for x in inputs], trace.nodes, [y._data for y in outputs])
        chains = {at: chain_to(self.body, self.body.outputs[result]) for result, at in arrays.items()}
        # A branch may replace an array that the others update.
        self.arrays: dict[int, Chain] = {at: x for at, x in chains.items() if x.versions[0] is self.body.inputs[at]}
        self.replaced = arrays.values() - self.arrays.keys()

        given = [None if type is None else trace.new_input(type) for type in seeds]
        sums = {at: trace.new_input(TensorType(graph.inputs[at].shape, dtype)) for at, dtype in totals.items()}
        self.seeds, self.totals = _values(given), {at: x._data for at, x in sums.items()}
        versions = {value for chain in self.arrays.values() for value in chain.versions}
        carried = [*(x for x in scope.tensors.values() if x._data in versions), *(inputs[at] for at in sums)]
        path = tape.between(pick(inputs, wanted))
        adjoints = Adjoints((site for site, _ in path), {x._key for x in inputs}, (x._key for x in carried))
        trace.nodes = []
        for at, total in sums.items():
            adjoints.add(inputs[at], total)
        for y, seed in zip(outputs, fit(given, outputs)):
            if seed is not None and y._key is not None:
                adjoints.add(y, seed, masked)
        self._note(2 * len(self.body.nodes))
        self._pull_all(adjoints, path, versions)
        parts = [or_zeros(adjoints.total(x, totals.get(at)), x) for at, x in pick(enumerate(inputs), wanted)]
        self.cotangents: list[Value] = [trace.value(x) for x in parts]
        self._note(END)
        assert not trace.captures, "a rule captured a tensor"

    def _pull_all(self, adjoints: Adjoints, path: Sequence[tuple[Site, list[bool]]], versions: set[Value]) -> None:
        sites = {site.outputs[0]._data.node: (site, wanted) for site, wanted in path if site.outputs}
        for position, node in reversed(list(enumerate(self.body.nodes))):
            is_nest = isinstance(node.op, (Loop, Branch)) and not versions.isdisjoint(node.outputs)
            time = 2 * position + 1 if is_nest else 2 * position
            if node in sites:
                site, wanted = sites[node]
                site.wanted = wanted
                adjoints.pull(site, partial(self._defer, node, versions, time) if is_nest else None)
            if is_nest and node not in self.nests:  # it has no derivative, but may have to be undone
                self._add_nest(Nest(node, versions, [False] * len(node.inputs), [None] * len(node.outputs), {}), time)
            self._note(time)

    def _defer(self, node: Node, versions: set[Value], time: int, at: Site, *cotangents: Maybe) -> list[Maybe]:
        """Stands in for the `vjp` of a nest, which is written once it is known what the whole nest saves."""
        totals = {position: total._data for position, total in at.totals.items()}
        nest = Nest(node, versions, at.wanted, _values(cotangents), totals, at.masked)
        self._add_nest(nest, time)
        for value in filter(None, nest.cotangents):
            value.scope = self._trace
        return [None if value is None else Tensor(value) for value in nest.cotangents]

    def _add_nest(self, nest: Nest, time: int) -> None:
        self._note(time)
        self.nests[nest.node] = nest
        self.transposed.append((time, nest))

    def _note(self, time: int) -> None:
        self.transposed += [(time, node) for node in self._trace.nodes]
        self._trace.nodes = []


class Nest:
    """A loop or a branch in `node`, with a block for each of its graphs. `seeds` and `totals` are as in a `Site`."""

    def __init__(
        self,
        node: Node,
        versions: set[Value],
        wanted: Sequence[bool],
        seeds: Sequence[Value | None],
        totals: Mapping[int, Value],
        masked: bool = False,
    ) -> None:
        op = node.op
        assert isinstance(op, (Loop, Branch))
        self.node, self.op, self.seeds, self.totals = node, op, seeds, totals
        self.restored: set[int] = set()  # the inputs that the reverse pass rebuilds from the results
        self.steps = Value(TensorType((), INT64))  # those that a conditional loop took
        self.is_live = True  # has the reverse pass any use for it?
        dtypes = {at: total.dtype for at, total in totals.items()}
        if isinstance(op, Loop):
            self.arrays = op.in_place
            self.flow = flow = Flow.through(op, wanted, present(seeds), masked)
            self.wanted = flow.inputs.flat
            summed = pick(range(op.captures), flow.inputs.captures)
            dtypes = {at: dtypes.get(at, arithmetic_dtype(node.inputs[at].dtype)) for at in summed}
            lent = {at: x for at, x in dtypes.items() if not node.inputs[at].type.is_small or at in op.uses.partly}
            types = [y.type if on else None for y, on in zip(op.body.outputs, [*flow.inputs.carries, *flow.stacked])]
            self.blocks = [Block(op.body, self.arrays, self.wanted, types, lent, flow.masked)]
        else:
            self.arrays = {result: at for result, at in op.in_place.items() if node.outputs[result] in versions}
            self.wanted = [False, *op.reached(wanted, present(seeds))]
            dtypes = {at: dtype for at, dtype in dtypes.items() if self.wanted[at]}
            arrays, inner = {y: at - 1 for y, at in self.arrays.items()}, {at - 1: x for at, x in dtypes.items()}
            types = [None if seed is None else seed.type for seed in seeds]
            self.blocks = [Block(graph, arrays, self.wanted[1:], types, inner, masked) for graph in op.branches]
        self.cotangents = [
            Value(TensorType(x.shape, dtypes.get(at, x.dtype))) if on else None
            for at, (x, on) in enumerate(zip(node.inputs, self.wanted))
        ]

    @property
    def logs(self) -> list[Log]:
        """Those of its blocks, at any depth."""
        found: list[Log] = []
        if not self.is_live:
            return found
        for block in self.blocks:
            found += [*filter(None, [block.plan.frames]), *block.plan.windows.values()]
            found += [log for nest in block.nests.values() for log in nest.logs]
        return found


def _values(parts: Sequence[Maybe]) -> list[Value | None]:
    return [None if part is None else part._data for part in parts]


def undoing(link: Node) -> tuple[Node | None, Node]:
    """For an update: the node that reads what it overwrites, and the node that makes the old array of the new one."""
    op, (old, *arguments) = primitive_of(link), link.inputs
    if not isinstance(op, Update):
        return None, link.replaced(Reshape(old.shape), link.outputs, [old])
    values, *indices = arguments
    read = Node(op.reader(values.type), [old, *indices], [values.type], link.source)
    return read, link.replaced(op.overwriting(), [*link.outputs, *read.outputs, *indices], [old])
