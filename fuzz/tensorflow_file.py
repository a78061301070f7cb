"""Fuzzes the TensorFlow loader, with binary and text graphs. See harness.py."""

import atheris
from protos import mutator
from tensorboard.compat.proto.graph_pb2 import GraphDef

from harness import TESTS, fuzz, load_bytes

with atheris.instrument_imports(include=["cotan._formats"]):
    import cotan._formats.tensorflow_import.ops  # noqa: F401


def target(data):
    load_bytes(data, ".pbtxt" if data.startswith((b"node", b"#")) else ".pb")


paths = [TESTS.parent / "examples" / "dynamic_rnn.pb", *sorted((TESTS / "data" / "tensorflow_samples").rglob("*.pb"))]
fuzz(target, [path.read_bytes() for path in paths], 24_000, custom_mutator=mutator(GraphDef))
