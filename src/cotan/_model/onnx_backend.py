"""cotan behind ONNX's standard backend interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from cotan._formats.onnx_import.files import read_model
from cotan._formats.onnx_import.model import convert
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._model.model import Model


class PreparedModel(base.BackendRep):
    """Runs `model` on NumPy arrays."""

    def __init__(self, model: Model, outputs: list[str]) -> None:
        self.model, self._outputs = model, outputs
        self._keys = np.random.default_rng()  # as in any runtime, each run draws new noise
        self._results = base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a dict, a list in the order of the inputs, or one array."""
        if not isinstance(inputs, Mapping):
            names = list(self.model.inputs)
            arrays = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(arrays) != len(names):
                raise ArgumentError(f"the model takes {len(names)} inputs, {names}, not {len(arrays)}")
            inputs = dict(zip(names, arrays))
        results = self.model(inputs, key=options.get("key", self._keys.integers(2**32, size=2, dtype=np.uint32)))
        return self._results(*(np.asarray(results[name]) for name in self._outputs))


class Backend(base.Backend):
    """Runs `ModelProto`s on the CPU."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0].upper() == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the backend runs on 'CPU', not on {device!r}")
        return PreparedModel(Model._of(convert(read_model(model))), [value.name for value in model.graph.output])

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Run one node, in the newest opset unless `opset_version` is given."""
        pairs = inputs.items() if isinstance(inputs, Mapping) else zip(filter(None, node.input), inputs, strict=True)
        feeds = {name: np.asarray(x) for name, x in pairs}
        taken = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph(
            [node], "node", taken, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run(feeds)
