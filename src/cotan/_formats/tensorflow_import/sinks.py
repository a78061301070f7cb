"""The outputs of a graph that names none: the tensors that nothing reads, but for leftovers."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from cotan._formats.importing.graphs import reachable
from cotan._formats.tensorflow_import.functions import Library
from cotan._formats.tensorflow_import.loop_plan import Planner
from cotan._formats.tensorflow_import.nodes import PORTS, VARIABLES, Edge, Node, Nodes, origin
from cotan._formats.tensorflow_import.structure import Structure, changes_state
from cotan._ir.errors import UnsupportedError

_HOUSEKEEPING = re.compile(
    r"NoOp|Assert|PrintV2|Save.*|Restore.*|MergeV2Checkpoints|ShardedFile.*|.*Summary(V2)?|.*Initiali[sz]e.*"
    r"|Stack(Push|Pop)?(V2)?|TensorArrayGrad.*|LookupTableImport.*"
)
_NO_TENSOR = re.compile(
    r"Optional(FromValue|None)|EmptyTensorList|TensorArray(V3|Write.*|Scatter.*|Split.*)"
    r"|TensorList(Reserve|FromTensor|SetItem|PushBack|PopBack|Scatter.*|Split|Resize)"
)
_LEAVES = frozenset({"Const", "Placeholder", *VARIABLES})
_NOISE = frozenset({"RandomUniform", "RandomStandardNormal", "TruncatedNormal"})


def find_sinks(library: Library, written: Nodes, cuts: Sequence[Edge], has_checkpoint: bool) -> dict[str, Edge]:
    """With `cuts`, only the sinks that follow them."""
    unread = [edge for node in _unread(written, cuts) for edge in _results(library, node)]
    edges = {edge: library.resolve(edge) for edge in unread}
    structure = Structure(library.reach(edge.node for edge in edges.values()))
    planner = Planner(structure, ())
    found = [edge for edge in unread if structure.is_outermost(edges[edge]) and _is_tensor(structure, edges[edge])]
    training = _NOISE if has_checkpoint else _NOISE | VARIABLES

    def is_by_product(edge: Edge) -> bool:
        """TensorFlow makes a node for each variable's value and each loop's counter, whether it is used or not."""
        source, wrapper = structure.nodes[planner.source(edges[edge]).node], written[edge.node]
        if source.op != "Exit":
            return source.op in _LEAVES
        is_named = wrapper.op == "Identity" and written[wrapper.input(0).node].op != "While"
        frame, merge = structure.loop_left_by(source), origin(structure.nodes, source.input(0)).node
        return not is_named and merge in frame.carries and planner.counts(frame, merge)

    def is_for_training(edge: Edge) -> bool:
        return any(node.op in training for node in structure.needed([edges[edge].node]))

    for is_left_over in (is_by_product, is_for_training):
        found = list(itertools.filterfalse(is_left_over, found)) or found
    if not found:
        raise UnsupportedError(
            "no tensor of the graph is plainly an output, as all lead into training or saving",
            "name the outputs with ct.load(..., outputs=)",
        )
    return {str(edge): edge for edge in found}


def _unread(nodes: Nodes, cuts: Sequence[Edge]) -> list[Node]:
    readers = defaultdict(list)
    for node in nodes.values():
        for edge in node.inputs:
            readers[edge.node].append(node.name)

    def is_housekeeping(node: Node) -> bool:
        return bool(_HOUSEKEEPING.fullmatch(node.op) or (changes_state(node) and not _NO_TENSOR.fullmatch(node.op)))

    excluded = reachable((node.name for node in nodes.values() if is_housekeeping(node)), readers.__getitem__)
    excluded.update(name for node in nodes.values() if node.op != "NoOp" for name in node.after)
    excluded.update(edge.node for edge in cuts)
    wanted = reachable((edge.node for edge in cuts), readers.__getitem__) or nodes
    return [node for name, node in nodes.items() if not readers[name] and name in wanted and name not in excluded]


def _results(library: Library, node: Node) -> list[Edge]:
    """All that a node gives, but for the extras of ops such as a batch norm."""
    library.lowered(node.name)
    if node.name in library.results:
        return [Edge(node.name, port) for port in range(len(library.results[node.name]))]
    if node.op in PORTS and not node.op.startswith("TopK") and "NonMaxSuppression" not in node.op:
        return [Edge(node.name)]
    return [Edge(node.name, port) for port in range(node.result_count)]


def _is_tensor(structure: Structure, edge: Edge) -> bool:
    """Not a list, an optional or a string, whichever loops and branches it came through."""
    while True:
        edge = origin(structure.nodes, edge)
        node = structure.nodes[edge.node]
        carries = structure.frames[node.name].carries
        if node.op not in ("Exit", "Merge") or edge.port:
            is_element = node.op == "TensorListPopBack" and edge.port == 1
            is_text = node.op in _LEAVES and isinstance(node.attributes.get("dtype"), str)
            return is_element or not (is_text or _NO_TENSOR.fullmatch(node.op))
        edge = carries[node.name].start if node.name in carries else node.input(0)
