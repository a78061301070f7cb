"""The Python objects that a SavedModel of TensorFlow 2 lists, which go by their numbers."""

from collections.abc import Iterator, Sequence
from typing import Any

from cotan._formats.tensorflow_import.nodes import Edge


def _children(objects: Sequence[Any], number: int | None) -> dict[str, int]:
    found = objects[number].children if number is not None and 0 <= number < len(objects) else ()
    return {child.local_name: child.node_id for child in found}


def trainable_objects(objects: Sequence[Any]) -> set[int]:
    """Freezing a Keras layer leaves the flags of its variables alone, and shows only in the model's lists."""
    flagged = {number for number, node in enumerate(objects) if node.variable.trainable}
    root = _children(objects, 0)
    if "variables" not in root or "trainable_variables" not in root:
        return flagged
    listed, trainable = (set(_children(objects, root[name]).values()) for name in ("variables", "trainable_variables"))
    return flagged - (listed - trainable)


def object_at(objects: Sequence[Any], key: str) -> int | None:
    """The object saved under `key`, a path of attributes. Variables' names will not do: they need not differ."""
    number: int | None = 0
    for part in key.partition("/.ATTRIBUTES/")[0].split("/"):
        number = _children(objects, number).get(".".join(x.replace(".S", "/") for x in part.split("..")))
    return number


def captured_objects(meta_graph: Any) -> Iterator[tuple[str, int]]:
    """Each node that the graph passes to a saved function in the place of an object, and that object."""
    functions = meta_graph.object_graph_def.concrete_functions
    for node in meta_graph.graph_def.node:
        if "f" in node.attr and (name := node.attr["f"].func.name) in functions:
            inputs = [Edge.parse(source).node for source in node.input if not source.startswith("^")]
            yield from zip(reversed(inputs), reversed(functions[name].bound_inputs))
