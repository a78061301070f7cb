"""A model as data: its named inputs, outputs and params, and the graphs that compute it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from cotan._core.tensor import Tensor, is_concrete
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import TraceError
from cotan._model_ir.graph import ModelGraph, Signature

Tensors = dict[str, Tensor]
Arrays = Mapping[str, np.ndarray]
Names = Sequence[str] | None
Cut = tuple[Names, Names]  # the `inputs` and `outputs` that `load` was given

RANDOM_KEY = "cotan_random_key"  # the last input of a model that draws random numbers, which `key=` feeds
NO_KEY = np.array([0x4E6F204B, 0x65792121], np.uint32)  # its default, from which nothing may be drawn


class Interface(NamedTuple):
    """All that a call needs to know of a model, beside its code."""

    inputs: dict[str, Signature]
    outputs: Mapping[str, Signature]
    defaults: dict[str, np.ndarray]


class Precondition(Protocol):
    """Tells the calls that one graph serves, of those that leave the params as they are. It can be pickled."""

    @property
    def watched(self) -> list[str]:
        """The inputs whose values it looks at. Of the others it sees the shapes."""

    def holds(self, feeds: Tensors) -> bool: ...


class Graphs(Protocol):
    """An imported model's graph may depend on its feeds, and on the params that were `changed` since it was loaded."""

    def for_call(self, feeds: Tensors, changed: Tensors) -> ModelGraph: ...

    def general(self, changed: Tensors) -> ModelGraph:
        """The graph that relies on nothing but the declared shapes."""

    def precondition(self, graph: ModelGraph) -> Precondition:
        """That of a graph for real feeds and the stored params."""


class Origin(Protocol):
    """The file that a model was imported from."""

    def recipe(self) -> Callable[[], Definition]:
        """Imports the model again with no need of the disk, and can be pickled."""


@runtime_checkable
class Cacheable(Protocol):
    """An origin whose bytes are the same in every process, so that its compiled code can be found by them."""

    @property
    def cut(self) -> Cut: ...

    def parts(self) -> list[Any]:
        """All that was read, as bytes and arrays."""


@dataclass(frozen=True)
class OneGraph:
    graph: ModelGraph

    def for_call(self, feeds: Tensors, changed: Tensors) -> ModelGraph:
        return self.graph

    def general(self, changed: Tensors) -> ModelGraph:
        return self.graph

    def precondition(self, graph: ModelGraph) -> Precondition:
        return _Always()


class _Always:
    watched: list[str] = []

    def holds(self, feeds: Tensors) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Definition:
    graphs: Graphs
    inputs: dict[str, Signature]
    outputs: Mapping[str, Signature]
    params: Tensors
    trainable: frozenset[str]
    defaults: dict[str, np.ndarray]  # of the inputs that a call may leave out
    origin: Origin | None = None
    changed: Tensors = field(default_factory=dict)  # by `with_params`

    @classmethod
    def of_graph(
        cls,
        graph: ModelGraph,
        inputs: Sequence[str],
        outputs: Sequence[str],
        params: Arrays,
        trainable: Iterable[str] | None = None,
        defaults: Arrays | None = None,
    ) -> Definition:
        if trainable is None:
            trainable = [name for name, x in params.items() if x.dtype in INEXACT and x.ndim]
        return cls(
            OneGraph(graph),
            dict(zip(inputs, map(Signature.of, graph.graph.input_types))),
            dict(zip(outputs, map(Signature.of, graph.graph.output_types), strict=True)),
            as_params(params),
            frozenset(trainable),
            dict(defaults or {}),
        )

    @property
    def interface(self) -> Interface:
        return Interface(self.inputs, self.outputs, self.defaults)

    @property
    def general_graph(self) -> ModelGraph:
        """The one graph that is saved, exported and shown."""
        return self.graphs.general(self.changed)

    def folded(self, graph: ModelGraph) -> ModelGraph:
        """`graph` for these params alone."""
        return graph.folded([np.asarray(x) for x in self.params.values()])

    def arrays(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """The values of these params, for writing."""
        if not all(map(is_concrete, self.params.values())):
            raise TraceError("a model whose params are traced cannot be written", hint="save it outside jit and grad")
        return {name: self.params[name]._data for name in names}

    def with_params(self, changed: Tensors) -> Definition:
        return replace(self, params=self.params | changed, changed=self.changed | changed)


def as_params(arrays: Arrays) -> Tensors:
    # With a key from the start, a tape that watches `model.params` follows the model's own tensors.
    return {name: Tensor(np.asarray(array), object()) for name, array in arrays.items()}
