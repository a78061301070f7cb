"""ONNX's ops, a file per family. Those that are not here run by ONNX's own definition in terms of these."""

from cotan._formats.onnx_import.ops import (  # noqa: F401
    control,
    detection,
    features,
    forests,
    indexing,
    layers,
    maths,
    noise,
    predictors,
    quantized,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    signals,
    windows,
)
