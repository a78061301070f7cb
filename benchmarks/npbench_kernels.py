"""NPBench's kernels: their inputs, what NumPy makes of them, and the call that each system is timed on."""

import copy
import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# The suite has a file for each system. cotan runs NumPy's.
SUFFIXES = {"cotan": "numpy", "numpy": "numpy", "numba": "numba_n", "numba-parallel": "numba_np", "jax": "jax"}


def is_float_array(x: Any) -> bool:
    return getattr(x, "ndim", 0) > 0 and x.dtype.kind in "fc"


def as_list(result: Any) -> list[Any]:
    if result is None:
        return []
    return list(result) if isinstance(result, (tuple, list)) else [result]


def squared_norm(arrays: list[Any]) -> Any:
    return sum((x * x.conj()).real.sum() for x in arrays if is_float_array(x))


@dataclass(frozen=True)
class Slope:
    """How the loss changes as one argument moves along `direction`."""

    direction: np.ndarray
    value: float
    tolerance: float


class Kernel:
    """The loss of its gradient is the squared norm of every float array that it returns or writes."""

    def __init__(self, suite: Path, name: str, preset: str) -> None:
        self.suite, self.name = suite, name
        self.facts = json.loads((suite / "bench_info" / f"{name}.json").read_text())["benchmark"]
        known = dict(self.facts["parameters"][preset])
        if init := self.facts.get("init"):
            made = self._load("", init["func_name"])(*map(known.get, init["input_args"]))
            known |= zip(init["output_args"], as_list(made))
        self.inputs = {name: known[name] for name in self.facts["input_args"]}
        after = copy.deepcopy(self.inputs)
        self.function("numpy")(*after.values())
        self.written = [name for name, x in self.inputs.items() if not np.array_equal(x, after[name], equal_nan=True)]

    def _load(self, suffix: str, function: str) -> Callable:
        if str(self.suite) not in sys.path:
            sys.path.append(str(self.suite))
        folders = self.facts["relative_path"].split("/")
        module = importlib.import_module(".".join(["npbench.benchmarks", *folders, self.facts["module_name"] + suffix]))
        return getattr(module, function)

    def function(self, system: str) -> Callable:
        return self._load(f"_{SUFFIXES[system]}", self.facts["func_name"])

    def outputs(self, function: Callable, inputs: dict[str, Any]) -> list[Any]:
        return as_list(function(*(inputs[name] for name in self.inputs))) + [inputs[name] for name in self.written]

    def slopes(self) -> dict[str, Slope]:
        """By central differences of NumPy's loss, for the arguments on which two step sizes agree."""
        floats = {name: x for name, x in self.inputs.items() if is_float_array(x)}
        is_single = any(np.finfo(x.dtype).bits == 32 for x in floats.values())
        step, tolerance = (2e-3, 2e-2) if is_single else (1e-6, 1e-4)

        def loss(name: str, move: np.ndarray) -> float:
            inputs = copy.deepcopy(self.inputs)
            inputs[name] += move
            outputs = self.outputs(self.function("numpy"), inputs)
            return squared_norm([x.astype(np.result_type(x, np.float64)) for x in outputs if is_float_array(x)])

        found, random = {}, np.random.default_rng(0)
        for name, x in floats.items():
            direction = (0.5 + random.random(x.shape)) * (abs(x).mean() or 1)
            try:  # the steps are no multiples of each other, so that rounding cannot make them agree
                short, long = [
                    (loss(name, h * direction) - loss(name, -h * direction)) / (2 * h) for h in (step, np.e * step)
                ]
            except np.linalg.LinAlgError:
                continue
            if abs(short - long) < 0.1 * tolerance * abs(short):
                found[name] = Slope(direction, short, tolerance)
        return found

    def value_call(self, system: str) -> tuple[Callable, dict[str, Any]]:
        """A function of a dict of inputs, and that dict."""
        function = self.function(system)
        if system == "jax":
            jax = sys.modules["jax"]
            return lambda inputs: jax.block_until_ready(function(*inputs.values())), self._on_device(jax)
        if system == "cotan":
            function = sys.modules["cotan"].njit(function)
        return lambda inputs: self.outputs(function, inputs), self.inputs

    def gradient_call(self, system: str, varied: list[str]) -> tuple[Callable, dict[str, Any]]:
        library, function = sys.modules[system], self.function(system)
        if system == "cotan":
            function = library.njit(function)

        def loss(moving: dict[str, Any], fixed: dict[str, Any]) -> Any:
            inputs = self.inputs | fixed | moving
            # JAX's files return what NumPy's write.
            return squared_norm(
                self.outputs(function, inputs) if system == "cotan" else as_list(function(*inputs.values()))
            )

        gradient = library.jit(library.grad(loss))
        fixed = [name for name, x in self.inputs.items() if isinstance(x, np.ndarray) and name not in varied]

        def call(inputs: dict[str, Any]) -> Any:
            found = gradient(*({name: inputs[name] for name in names} for names in (varied, fixed)))
            return library.block_until_ready(found) if system == "jax" else found

        return call, self._on_device(library) if system == "jax" else self.inputs

    def _on_device(self, jax: Any) -> dict[str, Any]:
        return {name: jax.device_put(x) if isinstance(x, np.ndarray) else x for name, x in self.inputs.items()}
