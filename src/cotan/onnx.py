"""cotan as an ONNX backend. The module itself serves wherever one is asked for, as does its class `Backend`."""

from cotan._formats.importing.faults import import_extra as _import_extra

_import_extra("onnx", "onnx", "cotan.onnx")

from cotan._model.onnx_backend import Backend  # noqa: E402

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]
