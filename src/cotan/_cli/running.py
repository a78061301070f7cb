"""`cotan run`."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import cotan as ct
from cotan._cli.arrays import check_destination, read_feeds, write_results
from cotan._cli.terminal import duration, say, show_table, working
from cotan._formats.importing.faults import unknown_name
from cotan._ir.dtypes import FLOATS, INEXACT
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ir.graph import TensorType
from cotan._model.model import Model

_SHOWN = 4  # elements of each result


def run_model(model: Model, options: Sequence[str], output: Path | None, varied: Sequence[str], seed: int) -> None:
    feeds, varied = read_feeds(model, options, seed), list(dict.fromkeys(varied))
    if output is not None:
        check_destination(output, len(model._definition.outputs) + len(varied))
    start = time.perf_counter()
    with working("compiling and running"), np.errstate(all="ignore"):
        found = _with_gradients(model, feeds, varied) if varied else model(feeds)
    elapsed, results = time.perf_counter() - start, {name: np.asarray(y) for name, y in found.items()}
    if output is not None:
        write_results(output, results)
    show_table(
        ["result", "type", "values"], [(name, TensorType(y.shape, y.dtype), _first(y)) for name, y in results.items()]
    )
    say(f"compiled and ran in {duration(elapsed)}" + (f"; wrote {output}" if output else ""))


def _first(array: np.ndarray) -> str:
    items = [f"{x:.6g}" if array.dtype in INEXACT else str(x) for x in array.flat[:_SHOWN].tolist()]
    return ", ".join([*items, "..."] if array.size > _SHOWN else items)


def _with_gradients(model: Model, feeds: Mapping[str, Any], varied: Sequence[str]) -> dict[str, Any]:
    fed = model._checked_feeds(feeds)
    known = model.params | fed
    for name in varied:
        if name not in known:
            raise unknown_name("input or param", name, known)
        if known[name].dtype not in INEXACT:
            raise DTypeError(f"{name!r} is {known[name].dtype}, which has no gradient")
        if f"grad_{name}" in model._definition.outputs:
            raise ArgumentError(f"the model already has an output {f'grad_{name}'!r}", "leave it out with --to")

    def total(values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        params = {name: x for name, x in values.items() if name not in fed}
        outputs = model({name: values.get(name, x) for name, x in fed.items()}, params)
        sums = [ct.sum(y, dtype=ct.float64) for y in outputs.values() if y.dtype in FLOATS]
        if not sums:
            raise DTypeError("the model has no output of real floats to differentiate")
        return sum(sums), outputs

    gradients, outputs = ct.grad(total, has_aux=True)({name: known[name] for name in varied})
    results = {name: outputs[name] for name in model._definition.outputs}
    return results | {f"grad_{name}": gradients[name] for name in varied}
