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
    """What `prepare` returns.

    Attributes:
        model: The `Model` that it runs.
    """

    def __init__(self, model: Model, outputs: list[str]) -> None:
        self.model, self._outputs = model, outputs
        self._keys = np.random.default_rng()  # as in any runtime, each run draws new noise
        self._results = base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Run the model on NumPy arrays.

        Args:
            inputs: A dict by name, a list in the order of the inputs, or one array.
            **options: `key`, a key of `ct.random` for the random ops. By default each run draws new numbers.

        Returns:
            A tuple of arrays, which can also be indexed by the outputs' names.

        Raises:
            ValueError: If the inputs are not those of the model.
        """
        if not isinstance(inputs, Mapping):
            names = list(self.model.inputs)
            arrays = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(arrays) != len(names):
                raise ArgumentError(f"the model takes {len(names)} inputs, {names}, not {len(arrays)}")
            inputs = dict(zip(names, arrays))
        results = self.model(inputs, key=options.get("key", self._keys.integers(2**32, size=2, dtype=np.uint32)))
        return self._results(*(np.asarray(results[name]) for name in self._outputs))


class Backend(base.Backend):
    """cotan as an `onnx.backend.base.Backend`, for tools that take one, such as ONNX's own test runner.

    Its methods are also the functions of `ct.onnx`. To differentiate or save a model, use `ct.load`.

    Example:
        >>> import onnx.parser
        >>> model = onnx.parser.parse_model(
        ...     '<ir_version: 8, opset_import: ["": 18]> net (float[n] x) => (float[n] y) { y = Relu(x) }'
        ... )
        >>> print(ct.onnx.Backend.prepare(model).run(np.float32([-1, 2]))["y"])
        [0. 2.]
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device`, such as "CPU" or "CUDA:0", is one that this backend runs on. Only the CPU is."""
        return device.partition(":")[0].upper() == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Whether `prepare` takes this model and device, without raising `UnsupportedError`."""
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """Import a `ModelProto`, and give an object whose `run` takes and returns NumPy arrays.

        A device other than "CPU", or ops that cotan lacks, raise `UnsupportedError`. The options have no effect.
        """
        if not cls.supports_device(device):
            raise UnsupportedError(f"the backend runs on 'CPU', not on {device!r}")
        return PreparedModel(Model._of(convert(read_model(model))), [value.name for value in model.graph.output])

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
        """`prepare` the model, and run it once. To run it often, keep what `prepare` returns."""
        return cls.prepare(model, device).run(inputs, **options)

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
