"""A `Model` to and from a `.cotan` file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cotan._formats.cotan_file import container
from cotan._formats.cotan_file.container import Arrays, Malformed, check, exactly
from cotan._formats.cotan_file.reader import read_graph
from cotan._formats.cotan_file.writer import write_graph
from cotan._formats.importing.faults import unknown_name
from cotan._formats.standalone import Standalone, expanded, standalone
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._ir.graph import Graph, TensorType
from cotan._model_ir.definition import Definition, Names
from cotan._model_ir.graph import ModelGraph


def save_cotan(model: Definition, path: Path) -> None:
    container.write(path, *_written(model, standalone(model), path))


def recipe(model: Definition) -> Callable[[], Definition]:
    """Builds a model of one graph again, params that it never reads included, and can be pickled."""
    general = model.general_graph
    whole = Standalone(expanded(general.graph), model.arrays(model.params), general.constants)
    return partial(read_model, *_written(model, whole, "the model"), "the pickled model")


def _written(model: Definition, whole: Standalone, subject: object) -> tuple[dict[str, Any], Arrays]:
    graph, params, constants = whole
    contents = {
        "kind": "model",
        "inputs": list(model.inputs),
        "outputs": list(model.outputs),
        "params": list(params),
        "trainable": [name for name in params if name in model.trainable],
        "defaults": list(model.defaults),
        "constants": len(constants),
        **write_graph(graph),
    }
    try:  # better now than when the file is all that is left
        read_graph(contents, subject)
    except Malformed as error:
        raise UnsupportedError(f"this model cannot be saved as .cotan: {error}") from None
    arrays = {f"params/{name}": array for name, array in params.items()}
    arrays |= {f"defaults/{name}": array for name, array in model.defaults.items()}
    arrays |= {f"constants/{number}": array for number, array in enumerate(constants)}
    return contents, arrays


def load_cotan(source: Path | bytes, inputs: Names = None, outputs: Names = None) -> Definition:
    with container.reading(source, "model") as (contents, arrays):
        model = read_model(contents, arrays, container.subject_of(source))
    return model if inputs is None and outputs is None else _part(model, inputs, outputs)


def read_model(contents: dict[str, Any], arrays: Arrays, subject: object) -> Definition:
    inputs, outputs, trainable = (_names(contents[key]) for key in ("inputs", "outputs", "trainable"))
    params, defaults = ({x: arrays[f"{key}/{x}"] for x in _names(contents[key])} for key in ("params", "defaults"))
    constants = [arrays[f"constants/{number}"] for number in range(exactly(int, contents["constants"]))]
    graph = read_graph(contents, subject)
    weights = [TensorType(array.shape, array.dtype) for array in (*params.values(), *constants)]
    check(len(graph.inputs) == len(inputs) + len(weights), "the graph has the wrong number of inputs")
    check(graph.input_types[len(inputs) :] == weights, "the weights do not fit the graph")
    check(len(graph.outputs) == len(outputs), "the graph has the wrong number of outputs")
    defaults = {name: x for name, x in defaults.items() if name in inputs}  # a part of a model may list others
    return Definition.of_graph(ModelGraph(graph, constants), inputs, outputs, params, trainable, defaults)


def _names(entry: Any) -> list[str]:
    names = [exactly(str, name) for name in exactly(list, entry)]
    check(len(set(names)) == len(names), "a name is repeated")
    return names


def _part(model: Definition, inputs: Names, outputs: Names) -> Definition:
    """The chosen outputs, from the inputs that they need. Only a model's ends have names in this format."""
    fed, wanted = (list(dict.fromkeys(names or ())) for names in (inputs, outputs))
    for names, known, role in ((fed, model.inputs, "input"), (wanted, model.outputs, "output")):
        for name in names:
            if name not in known:
                if name in model.outputs or name in model.params:
                    raise ArgumentError(f"a .cotan model cannot be cut at {name!r}", f"its {role}s are {list(known)}")
                raise unknown_name(role, name, known)
    general, wanted = model.general_graph, wanted or list(model.outputs)
    results = dict(zip(model.outputs, general.graph.outputs))
    graph = general.graph.pruned([results[name] for name in wanted])
    named, used = dict(zip(model.inputs, graph.inputs)), graph.used_values()
    fed += [name for name, value in named.items() if name not in fed and value in used]
    needed = frozenset().union(*(node.symbols for node in graph.nodes), *(y.type.symbols for y in graph.outputs))
    for name, value in named.items():  # an input may be there for its sizes alone
        if needed & value.type.symbols - frozenset().union(*(named[x].type.symbols for x in fed)):
            fed.append(name)
    graph = Graph([*(named[name] for name in fed), *graph.inputs[len(named) :]], graph.nodes, graph.outputs)
    params = {name: x._data for name, x in model.params.items()}
    defaults = {name: x for name, x in model.defaults.items() if name in fed}
    return Definition.of_graph(ModelGraph(graph, general.constants), fed, wanted, params, model.trainable, defaults)
