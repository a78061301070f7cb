"""Fuzzes the `.cotan` loader. See harness.py.

Changed bytes would stop at the checksum. So most inputs are read as edits to a file's JSON, which is signed again.
What loads is also interpreted, where NumPy raises if a guard has let an op out of its buffer.
"""

import json

import atheris
import numpy as np
import safetensors.numpy

from harness import TESTS, WORK, fuzz

with atheris.instrument_imports(include=["cotan._formats"]):
    import cotan as ct
    from cotan._formats.cotan_file import container, models, vocabulary  # noqa: F401
    from cotan._ir import sizes
    from cotan._ir.interpreter import interpret

SAMPLE = TESTS / "data" / "cotan_samples" / "version1.cotan"
ARRAYS = safetensors.numpy.load_file(SAMPLE)
VALUES = [None, True, False, "", "float32", "bool", [], {}, 0.5, 2**31, 2**56, 2**63, -(2**63), *vocabulary.VOCABULARY]


def places(item):
    """Each container and key in some JSON."""
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield item, key
        yield from places(item[key])


def edited(choices):
    contents = json.loads(ARRAYS["contents"].tobytes())
    spots = list(places(contents))
    for _ in range(3):
        (parent, key), kind = choices.PickValueInList(spots), choices.ConsumeIntInRange(0, 5)
        donor, donor_key = choices.PickValueInList(spots)
        if kind < 3 and type(parent[key]) is int:
            parent[key] += choices.ConsumeIntInRange(-4, 4)
        elif kind == 3 and isinstance(parent[key], list):
            parent[key] = parent[key][:-1] if choices.ConsumeBool() else parent[key] + parent[key][-1:]
        else:
            parent[key] = json.loads(json.dumps(donor[donor_key] if kind == 4 else choices.PickValueInList(VALUES)))
        if choices.remaining_bytes() < 6:
            break
    arrays = ARRAYS | {"contents": np.frombuffer(json.dumps(contents).encode(), np.uint8)}
    return safetensors.numpy.save(arrays, {"cotan": json.dumps({"version": 1, "sha256": container.checksum(arrays)})})


def target(data):
    choices, path = atheris.FuzzedDataProvider(data), WORK / "model.cotan"
    if choices.ConsumeIntInRange(0, 7):
        path.write_bytes(edited(choices))
    else:
        whole, at = SAMPLE.read_bytes(), choices.ConsumeIntInRange(0, 700)
        path.write_bytes(whole[:at] + (patch := choices.ConsumeBytes(8)) + whole[at + len(patch) :])
    model = ct.load(path)
    graph = model._definition.general_graph.graph
    lengths = [node.op.length for node in graph.walk() if node.op.name == "loop"]
    counts = [value.type.size for node in graph.walk() for value in (*node.inputs, *node.outputs)]
    if None not in lengths and all(sizes.estimate(size, 4) < 10_000 for size in lengths + counts):
        types = graph.input_types[: len(model.inputs)]
        feeds = [np.ones([min(sizes.estimate(size, 4), 10) for size in type.shape], type.dtype) for type in types]
        if all(sizes.as_symbol(a) or a == b for x, type in zip(feeds, types) for a, b in zip(type.shape, x.shape)):
            interpret(
                graph, [*feeds, *map(np.asarray, model.params.values()), *model._definition.general_graph.constants]
            )


fuzz(target, [np.random.default_rng(seed).bytes(9) for seed in range(64)], 24)
