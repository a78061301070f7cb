"""Fuzzes the ONNX loader. See harness.py."""

import atheris
import onnx  # noqa: F401
from harness import TESTS, WORK, fuzz, load_bytes

with atheris.instrument_imports(include=["cotan._formats"]):
    import cotan as ct
    import cotan._formats.onnx_import.model

WORK.mkdir(parents=True, exist_ok=True)
ct.load(TESTS / "cotan_samples" / "version1.cotan", outputs=["state", "chosen"]).save(WORK / "seed.onnx")
fuzz(lambda data: load_bytes(data, ".onnx"), [(WORK / "seed.onnx").read_bytes()], 16_000)
