"""A model's inputs and outputs: from the names that the user gives, or from a SavedModel's signature."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cotan._formats.importing.faults import unknown_name
from cotan._formats.tensorflow_import.nodes import Edge, Nodes
from cotan._formats.tensorflow_import.scope import KNOWN_OPS
from cotan._ir.errors import ArgumentError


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


def is_missing(nodes: Nodes, edge: Edge) -> bool:
    node = nodes.get(edge.node)
    return node is None or (node.op in KNOWN_OPS and edge.port >= node.result_count)


def find_tensors(names: Sequence[str], keys: Mapping[str, Edge], nodes: Nodes) -> dict[str, Edge]:
    """The tensor behind each name, which is a signature's key or a tensor's own. `x` means `x:0`."""
    found = {name: keys.get(name) or Edge.parse(name) for name in names}
    for name, edge in found.items():
        if is_missing(nodes, edge):
            raise unknown_name("tensor", name, [*keys, *nodes])
    return found
