"""The values of a graph's variables, from its checkpoint."""

from collections.abc import Mapping, Sequence

import numpy as np

from cotan._formats.tensorflow_import.bundle import Bundle
from cotan._formats.tensorflow_import.files import Contents
from cotan._formats.tensorflow_import.frames import in_order
from cotan._formats.tensorflow_import.functions import Library
from cotan._formats.tensorflow_import.nodes import Edge, Node, origin
from cotan._formats.tensorflow_import.objects import captured_objects, object_at
from cotan._ir.errors import FormatError, UnsupportedError


def read_variables(
    contents: Contents, library: Library, variables: Sequence[Node], initial: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The value of each variable, and its key in the checkpoint. `initial` serves for those that it lacks."""
    if not variables:
        return {}, {}
    saved = _restored(contents, library)
    if missing := [node.name for node in variables if node.name not in saved and node.name not in initial]:
        raise UnsupportedError(
            f"the file holds no value for the variables {missing[:8]}",
            "freeze the graph, save it as a SavedModel, or feed them with ct.load(..., inputs=)",
        )
    saved = {node.name: saved[node.name] for node in variables if node.name in saved}
    if unread := [place for place in saved.values() if place not in contents.values]:
        assert contents.checkpoint is not None
        bundle = Bundle(contents.checkpoint)
        contents.values.update({place: bundle.read(*place) for place in dict.fromkeys(unread)})
    arrays = {}
    for node in variables:
        arrays[node.name] = array = contents.values[saved[node.name]] if node.name in saved else initial[node.name]
        shape = node.attributes.get("shape")
        fits = not shape or (len(shape) == array.ndim and all(a in (None, b) for a, b in zip(shape, array.shape)))
        if not fits or array.dtype != node.attribute("dtype"):
            raise FormatError(f"the file holds a {array.dtype}{list(array.shape)}, which does not fit {node}")
    return arrays, {name: key for name, (key, _) in saved.items()}


def _restored(contents: Contents, library: Library) -> dict[str, tuple[str, str]]:
    """The key and the slice of each variable, as the graph's own restore op would read them."""
    if contents.meta_graph is None or not contents.meta_graph.saver_def.restore_op_name:
        return {}
    nodes = library.reach([Edge.parse(contents.meta_graph.saver_def.restore_op_name).node])
    saved = {}
    for node in in_order(nodes):
        if node.op in ("Assign", "AssignVariableOp"):
            variable, value = (origin(nodes, node.input(at)) for at in range(2))
            restore = nodes[value.node]
            if restore.op == "RestoreV2":
                keys, parts = (nodes[origin(nodes, restore.input(at)).node].attribute("value") for at in (1, 2))
                if value.port < len(keys):
                    saved[variable.node] = keys[value.port], "".join(parts[: value.port + 1][-1:])  # the last repeats
    # `tf.saved_model.save` of a Keras 3 model restores copies of the variables that its functions read.
    objects = contents.meta_graph.object_graph_def.nodes
    places = {object_at(objects, key): (key, part) for key, part in saved.values()}
    return {name: places[number] for name, number in captured_objects(contents.meta_graph) if number in places} | saved
