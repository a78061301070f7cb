"""Fuzzes the TensorFlow loader, with binary and text graphs. See harness.py."""

import atheris
from harness import TESTS, fuzz, load_bytes

with atheris.instrument_imports(include=["cotan._formats"]):
    import cotan._formats.tensorflow_import.ops  # noqa: F401

seeds = [path.read_bytes() for path in sorted((TESTS / "tensorflow_samples").rglob("*.pb*"))]
fuzz(lambda data: load_bytes(data, ".pbtxt" if data.startswith((b"node", b"#")) else ".pb"), seeds, 16_000)
