"""`cotan show`, as text."""

import math
from collections import Counter

from cotan._cli.terminal import byte_count, say, show_table, working
from cotan._core.tensor import type_of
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
