"""`cotan show`, as text."""

import math
from collections import Counter
from collections.abc import Sequence

from cotan._cli.terminal import byte_count, say, show_table, working
from cotan._core.tensor import type_of
from cotan._formats.importing.outline import FileNode, Outline
from cotan._formats.standalone import standalone
from cotan._ir.errors import UnsupportedError
from cotan._model.model import Model


def list_model(model: Model) -> None:
    show_table(["input", "type"], model.inputs.items())
    show_table(["output", "type"], model.outputs.items())
    params, trainable = model.params, model.trainable
    if params:
        rows = [(name, type_of(x), "yes" if name in trainable else "no") for name, x in params.items()]
        show_table(["weight", "type", "trainable"], rows)
    count = sum(math.prod(x.shape) for x in params.values())
    say(f"{len(params):,} weights: {count:,} numbers in {byte_count(sum(x._data.nbytes for x in params.values()))}")
    try:
        with working("tracing"):
            ops = Counter(node.op.name for node in standalone(model._definition).graph.walk())
    except UnsupportedError as error:
        return say(f"the ops are not listed: {error.message}")
    show_table(["op", ">count"], ops.most_common())
    say(f"{ops.total():,} ops")


def list_outline(outline: Outline, problem: UnsupportedError) -> None:
    """What can be said of a file that does not load."""
    for role, types in ("input", outline.inputs), ("output", outline.outputs), ("weight", outline.weights):
        if types:
            show_table([role, "type"], types.items())
    show_table(["op", ">count"], Counter(node.op for node in outline.nodes).most_common())
    if lacking := lacking_nodes(outline, problem):
        _show_nodes("node that cotan lacks", lacking)
        say("cut them off with --to TENSOR or --from TENSOR; --nodes lists every node")
    else:
        say(f"it does not load: {problem.message}")


def list_nodes(outline: Outline) -> None:
    _show_nodes("node", outline.nodes)


def lacking_nodes(outline: Outline, problem: UnsupportedError) -> list[FileNode]:
    # A node of a TensorFlow function is reported under its call.
    causes = {name.rpartition(")/")[2]: op for op, name in problem.file_nodes}
    return [x._replace(op=causes[x.name]) for x in outline.nodes if causes.get(x.name, "").split(" ")[0] == x.op]


def _show_nodes(heading: str, nodes: Sequence[FileNode]) -> None:
    rows = [
        (x.name + (" (nested)" if x.is_nested else ""), x.op, ", ".join(x.inputs), ", ".join(x.outputs)) for x in nodes
    ]
    show_table([heading, "op", "reads", "gives"], rows)
