"""A model's inputs and outputs: from the names that the user gives, a SavedModel's signature, or the graph itself."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cotan._formats.importing.faults import unknown_name
from cotan._formats.tensorflow_import.nodes import VARIABLES, Edge, Node, Nodes
from cotan._formats.tensorflow_import.scope import KNOWN_OPS
from cotan._formats.tensorflow_import.structure import changes_state
from cotan._ir.errors import ArgumentError, UnsupportedError

# Ops that are run for what they do, or whose results are no tensors.
_HOUSEKEEPING = re.compile(
    r"NoOp|Assert|PrintV2|Save.*|Restore.*|MergeV2Checkpoints|ShardedFile.*|.*Summary(V2)?|.*Initiali[sz]e.*"
    r"|Stack(Push|Pop)?(V2)?|TensorArrayGrad.*|.*Queue.*|(Make)?Iterator.*|LookupTableImport.*"
)
_LEAVES = frozenset({"Const", "Placeholder", "PlaceholderWithDefault", *VARIABLES})


class Signature(NamedTuple):
    inputs: Mapping[str, Edge] = {}
    outputs: Mapping[str, Edge] = {}


def choose_signature(meta_graph: Any, outputs: Sequence[str] | None) -> Signature:
    """`serving_default`, unless only another signature has the outputs that were asked for."""
    definitions = {} if meta_graph is None else meta_graph.signature_def
    signatures = {
        name: Signature(*map(_tensors, (definitions[name].inputs, definitions[name].outputs)))
        for name in sorted(definitions, key=lambda name: (name != "serving_default", name))
        if not name.startswith("__saved_model")
    }
    if outputs is None and len(signatures) > 1 and "serving_default" not in signatures:
        listed = {name: {key: str(edge) for key, edge in found.outputs.items()} for name, found in signatures.items()}
        raise ArgumentError(
            f"the SavedModel has no serving_default signature, but several others, with the outputs {listed}",
            "choose with ct.load(..., outputs=), by key or by tensor name",
        )

    def has_outputs(signature: Signature) -> bool:
        return all(
            name in signature.outputs or Edge.parse(name) in signature.outputs.values() for name in outputs or ()
        )

    return next(filter(has_outputs, signatures.values()), next(iter(signatures.values()), Signature()))


def _tensors(infos: Mapping[str, Any]) -> dict[str, Edge]:
    return {key: Edge.parse(infos[key].name) for key in sorted(infos) if infos[key].name}


def find_tensors(names: Sequence[str], keys: Mapping[str, Edge], nodes: Nodes) -> dict[str, Edge]:
    """The tensor behind each name, which is a signature's key or a tensor's own. `x` means `x:0`."""
    found = {name: keys.get(name) or Edge.parse(name) for name in names}
    for name, edge in found.items():
        if edge.node not in nodes or (nodes[edge.node].op in KNOWN_OPS and not nodes[edge.node].has_port(edge.port)):
            raise unknown_name("tensor", name, [*keys, *nodes])
    return found


def sinks(nodes: Nodes, cuts: Sequence[Edge]) -> dict[str, Edge]:
    """The tensors that nothing reads, but for what savers and training left behind. Some may be inside branches."""
    readers = defaultdict(list)
    for node in nodes.values():
        for edge in node.inputs:
            readers[edge.node].append(node.name)
    awaited = {name for node in nodes.values() if node.op != "NoOp" for name in node.after}

    def downstream(names: list[str]) -> set[str]:
        found: set[str] = set()
        while names:
            if (name := names.pop()) not in found:
                found.add(name)
                names += readers[name]
        return found

    def is_housekeeping(node: Node) -> bool:
        return bool(_HOUSEKEEPING.fullmatch(node.op)) or (changes_state(node) and "TensorArray" not in node.op)

    def passes_on_a_leaf(node: Node) -> bool:
        source = nodes.get(node.inputs[0].node) if node.op == "Identity" and node.inputs else node
        return source is not None and source.op in _LEAVES and (source is node or source.op != "Placeholder")

    left_over = downstream([node.name for node in nodes.values() if is_housekeeping(node)])
    wanted = downstream([edge.node for edge in cuts]) - {edge.node for edge in cuts} if cuts else nodes
    ends = [node for name, node in nodes.items() if not readers[name] and name not in awaited and name not in left_over]
    used = {_control_flow_op(nodes, node) for node in nodes.values() if readers[node.name]} - {None}
    ends = [node for node in ends if node.name in wanted and _control_flow_op(nodes, node) not in used]
    ends = [node for node in ends if not passes_on_a_leaf(node)] or ends
    return {node.name: Edge(node.name) for node in ends}


def _control_flow_op(nodes: Nodes, node: Node) -> str | None:
    """The loop or branch that `node` is a result of. TensorFlow makes a node for each result, used or not."""
    source = nodes.get(node.inputs[0].node) if node.inputs else None
    if source is not None and node.op == "Identity" and source.op in ("While", "If", "Case"):
        return source.name
    if source is not None and node.op == "Exit" and len(source.inputs) == 2:
        return source.inputs[1].node
    return None


def no_outputs() -> UnsupportedError:
    return UnsupportedError(
        "the graph has no tensor that is plainly an output: all lead into training or saving",
        "name them with ct.load(..., outputs=)",
    )
