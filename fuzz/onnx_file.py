"""Fuzzes the ONNX loader. See harness.py."""

import atheris
import onnx
from protos import mutator

from harness import TESTS, WORK, fuzz, load_bytes

with atheris.instrument_imports(include=["cotan._formats"]):
    import cotan as ct
    import cotan._formats.onnx_import.model

WORK.mkdir(parents=True, exist_ok=True)
ct.load(TESTS / "data" / "cotan_samples" / "version1.cotan", outputs=["state", "chosen"]).save(WORK / "seed.onnx")
seeds = [(WORK / "seed.onnx").read_bytes()]
fuzz(lambda data: load_bytes(data, ".onnx"), seeds, 16_000, custom_mutator=mutator(onnx.ModelProto))
