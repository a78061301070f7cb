"""`Model`: a graph with named inputs, params and outputs, called as one compiled op."""

from __future__ import annotations

import copy
import dataclasses
import html
import math
import os
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from cotan._core.state import jit_disabled, state
from cotan._core.tensor import Tensor, is_concrete, is_differentiated, shape_of, snapshot, type_of
from cotan._core.trace import replay
from cotan._formats.save import save_definition
from cotan._ir import sizes
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import Graph, Value
from cotan._model.placeholders import Placeholder, Variable, graph_behind, same_leaf, unchanged
from cotan._model_ir.arguments import check_names, listing, with_dtype, with_shapes
from cotan._model_ir.definition import (
    RANDOM_KEY,
    Arrays,
    Cacheable,
    Definition,
    Interface,
    Precondition,
    Tensors,
    as_params,
)
from cotan._model_ir.graph import ModelGraph, Signature, trace_model
from cotan._ops.creation import as_tensor
from cotan._support.locks import cached_property

if TYPE_CHECKING:
    from cotan._model.cache.entries import CachedCalls

_ROWS_SHOWN = 12
_ACCEPTED_KEPT = 1024  # the types of feeds that have passed the checks, which cost more than a small model does


class Model:
    """A compiled function from named tensors to named tensors, with weights. `load` also gives one.

    A model never changes: `with_params` makes a new one. To `grad`, `vmap` and `jit` it is an ordinary function.

    Args:
        outputs: Tensors of a graph, by name. The placeholders that they depend on become the inputs, and the variables
            become the params.

    Raises:
        TypeError: If `outputs` is not a dict with strings as keys.
        ValueError: If two different placeholders or variables have one name.
        ShapeError: If an output uses a named size that none of its placeholders has.

    Example:
        >>> x = ct.placeholder("x", "batch 2")
        >>> model = ct.Model({"y": x @ ct.variable("w", np.array([1.0, 10.0]))})
        >>> model.inputs, model.outputs
        ({'x': float64[batch, 2]}, {'y': float64[batch]})
        >>> print(model({"x": [[1.0, 2.0], [3.0, 4.0]]})["y"])
        [21. 43.]
    """

    _parse: Callable[[], Definition]

    def __init__(self, outputs: Mapping[str, Any]) -> None:
        if not isinstance(outputs, Mapping) or not all(isinstance(name, str) for name in outputs):
            raise DTypeError("Model: the outputs must be a dict with names as keys", hint='write ct.Model({"y": y})')
        graph = graph_behind([as_tensor(y) for y in outputs.values()], "Model")
        leaves = _named_leaves(graph)
        inputs = {name: leaf.type for name, leaf in leaves.items() if isinstance(leaf, Placeholder)}
        params = {name: leaf.array for name, leaf in leaves.items() if isinstance(leaf, Variable)}
        if unbound := graph.symbols - {sizes.as_symbol(size) for type in inputs.values() for size in type.shape}:
            raise ShapeError(
                f"Model: the outputs use the size {min(unbound)}, but reach no placeholder that has it as an axis",
                hint="add that placeholder to the outputs",
            )

        def function(fed: list[Tensor], weights: dict[str, Tensor]) -> list[Tensor]:
            named = dict(zip(inputs, fed)) | weights
            arguments = [
                named[x.name] if isinstance(x, (Placeholder, Variable)) else unchanged(x) for x in graph.inputs
            ]
            return replay(graph, arguments)

        traced = trace_model(function, list(inputs.values()), params)
        self._define(Definition.of_graph(traced, list(inputs), list(outputs), params))

    @classmethod
    def _of(cls, definition: Definition) -> Model:
        model = object.__new__(cls)
        model._define(definition)
        return model

    @classmethod
    def _from_cache(cls, interface: Interface, calls: CachedCalls, parse: Callable[[], Definition]) -> Model:
        """A model whose file is parsed only if more is asked of it than calls that have been compiled before."""
        model = object.__new__(cls)
        model._parse = parse
        model._begin(interface, calls, has_traced_params=False)
        return model

    @cached_property
    def _definition(self) -> Definition:
        return self._parse()

    def _define(self, definition: Definition) -> None:
        self._definition, calls = definition, None
        if isinstance(origin := definition.origin, Cacheable) and not definition.changed:
            from cotan._model.cache.entries import CachedCalls

            calls = CachedCalls.of(origin)
        self._begin(definition.interface, calls, not all(map(is_concrete, definition.params.values())))

    def _begin(self, interface: Interface, calls: CachedCalls | None, has_traced_params: bool) -> None:
        self._interface, self._calls, self._has_traced_params = interface, calls, has_traced_params
        self._accepted: set[Hashable] = set()
        self._folds: WeakKeyDictionary[ModelGraph, ModelGraph] = WeakKeyDictionary()

    @property
    def inputs(self) -> dict[str, Signature]:
        """The `.shape` and `.dtype` of each input, by name. A size is an int, a `Dim`, or None where it is open."""
        return {name: type for name, type in self._interface.inputs.items() if name != RANDOM_KEY}

    @property
    def outputs(self) -> dict[str, Signature]:
        """The `.shape` and `.dtype` of each output, by name."""
        return dict(self._interface.outputs)

    @property
    def params(self) -> dict[str, Tensor]:
        """The variables and float weights, by name, in a new dict. A tied weight is there once."""
        return {name: snapshot(x) for name, x in self._definition.params.items()}

    @property
    def trainable(self) -> dict[str, Tensor]:
        """The params to hand an optimiser: no scalars, integers, running statistics, masks or frozen weights."""
        return {name: x for name, x in self.params.items() if name in self._definition.trainable}

    def __call__(
        self, feeds: Mapping[str, Any] | None = None, params: Mapping[str, Any] | None = None, key: Any = None
    ) -> Any:
        """Run the model. The first call compiles it.

        Args:
            feeds: The inputs by name. One that the file gives a default may be left out. Each is converted to its
                declared dtype, unless that would turn floats into integers or complex numbers into real ones, or would
                change an integer.
            params: Values for some or all of the params, for this call alone. Pass here what `grad` differentiates in.
            key: A key of `ct.random`, from which the random ops of an imported model draw.

        Returns:
            A dict of the outputs by name.

        Raises:
            ValueError: If a name is missing or unknown.
            ShapeError: If a feed or a param has the wrong shape.
            TypeError: If one cannot be converted.

        Example:
            >>> model = ct.Model({"y": ct.placeholder("x", "2") @ ct.variable("w", np.ones(2))})
            >>> ct.grad(lambda params: model({"x": [3.0, 4.0]}, params)["y"])(model.trainable)
            {'w': Tensor([3., 4.], dtype=float64)}
        """
        feeds = {} if feeds is None else feeds
        if key is not None and RANDOM_KEY in self._interface.inputs:
            feeds = {**feeds, RANDOM_KEY: key}
        runs_now = params is None and not (state.busy or self._has_traced_params or jit_disabled())
        fed = self._real_feeds(feeds) if runs_now else None
        if fed is not None:
            code = self._calls.code_for(fed, self._traced) if self._calls else self._folded_graph(fed).executable
            results = code.run([x._data for x in fed.values()])
            if results is not NotImplemented:
                return dict(zip(self._interface.outputs, results))
        fed, definition = self._checked_feeds(feeds), self._definition
        given = self._watched_params() | ({} if params is None else self._checked_params(params))
        if not given and not self._has_traced_params:
            return dict(zip(definition.outputs, self._folded_graph(fed).apply(fed, ())))
        graph = definition.graphs.for_call(fed, definition.changed | given)
        return dict(zip(definition.outputs, graph.apply(fed, list((definition.params | given).values()))))

    def _watched_params(self) -> Tensors:
        return {name: x for name, x in self._definition.params.items() if is_differentiated(x)} if state.busy else {}

    def _real_feeds(self, feeds: Mapping[str, Any]) -> Tensors | None:
        """`_checked_feeds` if all are real. Arrays like some that have passed already are read in place, unchecked."""
        arrays: dict[str, Any] = {}
        types = []
        for name, x in feeds.items() if type(feeds) is dict else ():
            arrays[name] = array = x._data if type(x) is Tensor else x
            types.append((name, array.shape, array.dtype) if type(array) is np.ndarray else None)
        if (known := tuple(types)) and known in self._accepted:
            inputs, _, defaults = self._interface
            return {name: Tensor(arrays[name] if name in arrays else defaults[name]) for name in inputs}
        fed = self._checked_feeds(feeds)
        unconverted = all(entry and entry[2] == fed[entry[0]].dtype for entry in types)
        if unconverted and len(self._accepted) < _ACCEPTED_KEPT:
            self._accepted.add(known)
        return fed if all(map(is_concrete, fed.values())) else None

    def _checked_feeds(self, feeds: Mapping[str, Any]) -> Tensors:
        """Every input, in order, as a tensor of its declared dtype, rank and fixed sizes."""
        inputs, _, defaults = self._interface
        check_names(feeds, inputs, "model", "input")
        if missing := [name for name in inputs if name not in feeds and name not in defaults]:
            needed = ", ".join(f"{name!r}: {inputs[name]}" for name in missing)
            raise ArgumentError(f"model: no value for the input {listing(missing)}", hint=f"pass {{{needed}}}")
        fed = {}
        for name, expected in inputs.items():
            value = feeds[name] if name in feeds else defaults[name]
            assert expected.dtype is not None
            fed[name] = x = with_dtype(value, expected.dtype, f"model: the input {name!r}")
            if expected.shape is not None and (
                x.ndim != len(expected.shape)
                or any(type(a) is type(b) is int and a != b for a, b in zip(shape_of(x), expected.shape))
            ):
                raise ShapeError(f"model: the input {name!r} takes {expected}, not {type_of(x)}")
        return fed

    def _checked_params(self, params: Mapping[str, Any]) -> dict[str, Tensor]:
        check_names(params, self._definition.params, "model", "param")
        types = [type_of(self._definition.params[name]) for name in params]
        subjects = [f"model: the param {name!r}" for name in params]
        tensors = [with_dtype(x, type.dtype, subject) for x, type, subject in zip(params.values(), types, subjects)]
        return dict(zip(params, with_shapes(tensors, types, subjects)))

    def _folded_graph(self, fed: Tensors) -> ModelGraph:
        """The graph for these feeds and the model's own params."""
        graph = self._definition.graphs.for_call(fed, self._definition.changed)
        folded = self._folds.get(graph)
        if folded is None:
            folded = self._folds[graph] = self._definition.folded(graph)
        return folded

    def _traced(self, fed: Tensors) -> tuple[Interface, Precondition, ModelGraph]:
        graphs = self._definition.graphs
        return self._interface, graphs.precondition(graphs.for_call(fed, {})), self._folded_graph(fed)

    def with_params(self, params: Mapping[str, Any]) -> Model:
        """Make a model with new values for some params. This one stays as it is.

        Args:
            params: The new values by name. Each keeps the shape and the dtype of the old one.

        Returns:
            The new model.

        Raises:
            ValueError: If there is no param of such a name.
            ShapeError: If a value has the wrong shape.
            TypeError: If it cannot be converted.

        Example:
            >>> model = ct.Model({"y": ct.placeholder("x", "2") * ct.variable("w", np.ones(2))})
            >>> print(model.with_params({"w": [2.0, 3.0]}).params["w"], model.params["w"])
            [2. 3.] [1. 1.]
        """
        changed = {name: Tensor(x._data, x._key or object()) for name, x in self._checked_params(params).items()}
        model = copy.copy(self)
        model._define(self._definition.with_params(changed))
        return model

    def __copy__(self) -> Model:
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return copy.copy(self)  # a model never changes, so a copy may share its weights and code

    def __reduce__(self) -> tuple[Any, ...]:
        """An import is pickled as its file, which serves every call, where one graph might not."""
        definition = self._definition
        if definition.origin is not None:
            return _unpickled, (definition.origin.recipe(), definition.arrays(definition.changed), definition.trainable)
        from cotan._formats.cotan_file.models import recipe

        return _unpickled, (recipe(definition), {}, definition.trainable)

    def save(self, path: str | os.PathLike[str], opset: int | None = None) -> None:
        """Write the model and its weights to a file, which `load` reads.

        Args:
            path: A name that ends in `.cotan`, or in `.onnx`, which needs the package `onnx`.
            opset: For ONNX, a version of the operator set from 18 to 23.

        Raises:
            ValueError: For any other suffix or opset, or an opset for a `.cotan` file.
            UnsupportedError: If the format cannot hold one of the ops, such as a `callback`.

        Example:
            >>> ct.Model({"y": ct.tanh(ct.placeholder("x", "batch 3"))}).save("net.cotan")
            >>> ct.load("net.cotan").outputs
            {'y': float64[batch, 3]}
        """
        save_definition(self._definition, path, opset)

    def export_c(self, folder: str | os.PathLike[str], name: str = "model", cpu: str | None = None) -> Any:
        """Compile the model to a C header and an object file, with the weights inside.

        The header declares `NAME_run` and `NAME_workspace_bytes`, and states every shape. The code needs only libc and
        libm, and is single-threaded and reentrant.

        Args:
            folder: Where to write. It is made if need be.
            name: The stem of the files, and the prefix of the C names.
            cpu: "native", or LLVM's name of a processor, such as "x86-64-v3" or "neoverse-v1". By default the code
                runs on any processor of this machine's architecture.

        Returns:
            The paths of `NAME.h`, `NAME.o` and, where there is a C compiler to link it, a shared library.

        Raises:
            ValueError: If `name` is no C identifier, or LLVM does not know `cpu`.
            UnsupportedError: If an op needs Python, the size of an output depends on data, or the weights take more
                than 1,920 MiB.

        Example:
            >>> model = ct.Model({"y": 2 * ct.placeholder("x", "n", ct.float32)})
            >>> [path.name for path in model.export_c("out", name="net")[:2]]
            ['net.h', 'net.o']
        """
        from cotan._formats.c_export import export_c

        return export_c(self._definition, folder, name=name, cpu=cpu)

    def _summary(self) -> list[tuple[str, str, str]]:
        """A role, a name and a type for each input and output, and for the first params."""
        params = [("param", name, str(type_of(x))) for name, x in self._definition.params.items()]
        count = sum(math.prod(x.shape) for x in self._definition.params.values())
        return [
            *(("input", name, str(type)) for name, type in self.inputs.items()),
            *(("output", name, str(type)) for name, type in self.outputs.items()),
            *params[:_ROWS_SHOWN],
            *([("", f"{len(params)} params in all", f"{count:,} numbers")] if len(params) > _ROWS_SHOWN else []),
        ]

    def __repr__(self) -> str:
        rows = [(role, repr(name) if role else name, type) for role, name, type in self._summary()]
        width = max((len(name) for _, name, _ in rows), default=0)
        return "\n".join(["Model(", *(f"  {role:6} {name:{width}}  {type}" for role, name, type in rows), ")"])

    def _repr_html_(self) -> str:
        rows = ["".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in self._summary()]
        return f"<table><caption>Model</caption>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _unpickled(recipe: Callable[[], Definition], changed: Arrays, trainable: frozenset[str]) -> Model:
    return Model._of(dataclasses.replace(recipe().with_params(as_params(changed)), trainable=trainable))


def _named_leaves(graph: Graph) -> dict[str, Value]:
    leaves: dict[str, Value] = {}
    for leaf in graph.inputs:
        if isinstance(leaf, (Placeholder, Variable)) and not same_leaf(leaves.setdefault(leaf.name, leaf), leaf):
            raise ArgumentError(
                f"Model: two different placeholders or variables are named {leaf.name!r}", hint="rename one"
            )
    return leaves
