"""A PyMC model as the two C functions that nutpie's threads call: the log density, and the values to record."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.initial_point import make_initial_point_fn
from pytensor.tensor.random.type import RandomType

import cotan as ct
from cotan._bridges.programs import Program
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ir.errors import ArgumentError, ShapeError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._ops.checks import conform
from cotan._pytensor import values
from cotan._pytensor.linker import traced
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.foreign import CFunction
from cotan._support.private_apis import nutpie_graphs

# To nutpie, a positive status of the log density is a divergence, and a negative one is an error.
_REJECTED, _BROKEN = 1, -2


@dataclasses.dataclass(frozen=True)
class CotanModel(CompiledPyMCModel):
    def with_data(self, **updates: Any) -> "CotanModel":
        """A copy with other values for some `pm.Data`. They are constants of the code, so it is compiled again."""
        data = dict(self.shared_data)
        for name, value in updates.items():
            matches = [x for x in data if x.name == name]
            if len(matches) != 1:
                raise ArgumentError(
                    f"with_data: the model has {len(matches)} shared variables named {name!r}",
                    hint=f"it has {sorted(str(x.name) for x in data)}",
                )
            data[matches[0]] = matches[0].type.filter(value, allow_downcast=True).copy()
        functions = self.logp_func, self.expand_func
        return dataclasses.replace(
            self, **_compiled(*functions, data, self.n_dim, self.n_expanded, self.initial_point_func)
        )


def _native(function: Any, data: dict[Any, Any], start: np.ndarray, finish: Callable[..., list[Tensor]]) -> Executable:
    graph = function.maker.fgraph
    variables = [x.variable for x in function.maker.inputs]
    known = {at: values.from_data(data[x], x.type) for at, x in enumerate(variables) if x in data}
    outputs = traced(graph, known, range(len(graph.outputs)))
    with recording_into(None):
        code = Program(lambda x: finish(*outputs(x))).code((TensorType(start.shape, FLOAT64),))
        executable = Executable(code.graph, bound=code.bound, aligned_results=False)
    executable.run([start])  # an error reaches the user here, where nutpie would see only a status
    return executable


def _compiled(
    logp: Any, expand: Any, data: dict[Any, Any], count: int, expanded: int, initial_point: Callable[[int], np.ndarray]
) -> dict[str, Any]:
    """The fields of a model that depend on its data."""

    def for_sampling(value: Tensor, gradient: Tensor) -> list[Tensor]:
        is_finite = ct.isfinite(value) & ct.all(ct.isfinite(gradient))
        gradient = conform(gradient.astype(FLOAT64), (count,), "nutpie_model: the gradient")
        return [gradient, value.astype(FLOAT64), ct.where(is_finite, 0, _REJECTED).astype(INT64)]

    def for_recording(recorded: Tensor) -> list[Tensor]:
        try:
            return [conform(recorded.astype(FLOAT64), (expanded,), "nutpie_model: the variables"), ct.zeros((), INT64)]
        except ShapeError as error:
            hint = "data that change a variable's shape need a new nutpie_model"
            raise ShapeError(error.message, hint) from None

    start = initial_point(0)
    return {
        "shared_data": data,
        "compiled_logp_func": CFunction(_native(logp, data, start, for_sampling), [count], _REJECTED),
        "compiled_expand_func": CFunction(_native(expand, data, start, for_recording), [count, expanded], _BROKEN),
    }


def compile_model(model: Any, mode: Any, var_names: Sequence[str] | None, **start: Any) -> CotanModel:
    lock, draw_point = threading.Lock(), make_initial_point_fn(model=model, return_transformed=True, **start)

    def initial_values(seed: Any) -> dict[str, np.ndarray]:
        with lock:  # each chain's thread calls it
            return draw_point(seed)

    fields = nutpie_graphs(model, mode, initial_values, var_names)
    logp, expand = fields["logp_func"], fields["expand_func"]
    shared = [*logp.get_shared(), *expand.get_shared()]
    if any(isinstance(x.type, RandomType) for x in shared):
        raise UnsupportedError(
            "nutpie_model: the log density or a Deterministic draws random numbers",
            hint="draw them afterwards with pm.sample_posterior_predictive",
        )
    data = {x: x.get_value() for x in shared}
    fields |= _compiled(logp, expand, data, fields["_n_dim"], fields["n_expanded"], fields["initial_point_func"])
    fields |= {"user_data": np.zeros(()), "shared_var_keys": {}}
    return CotanModel(
        **{field.name: fields[field.name] for field in dataclasses.fields(CotanModel) if field.name in fields}
    )
