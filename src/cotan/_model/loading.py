"""`ct.load`."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from cotan._formats.importing.faults import unknown_name
from cotan._formats.load import identify, load_definition
from cotan._ir.errors import DTypeError
from cotan._model.model import Model
from cotan._model_ir.definition import Cut, Definition
from cotan._support.locks import new_lock

if TYPE_CHECKING:
    import onnx


def load(
    path: "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto",
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    frozen: Sequence[str] = (),
) -> Model:
    """Read a model from an ONNX, TensorFlow or cotan file. Loading never runs code from the file.

    ONNX needs the extra `cotan[onnx]`, and TensorFlow's formats `cotan[tensorflow]`.

    Args:
        path: A `.cotan`, `.onnx`, `.pb` or `.pbtxt` file, or a SavedModel folder. It may also be an `onnx.ModelProto`,
            or the bytes of a `.cotan`, `.onnx` or frozen `.pb` file.
        inputs: The names of tensors to feed, in place of computing them.
        outputs: The names of tensors to return, in place of the file's outputs.
        frozen: Params to keep out of `model.trainable`, by name or by a pattern such as `"encoder.*"`.

    Returns:
        A `Model`.

    Raises:
        FileNotFoundError: If there is no such file.
        FormatError: If the file is damaged, or has another suffix.
        UnsupportedError: If it has ops that cotan lacks. The message lists them all.
        ValueError: If `inputs`, `outputs` or `frozen` names something that the model lacks.

    Example:
        >>> w, b = ct.variable("w", np.ones(2)), ct.variable("b", np.zeros(2))
        >>> ct.Model({"y": w * ct.placeholder("x", "2") + b}).save("affine.cotan")
        >>> model = ct.load("affine.cotan", frozen=["b"])
        >>> print(model({"x": [3.0, 4.0]})["y"], list(model.trainable))
        [3. 4.] ['w']
    """
    (format, source), cut, patterns = identify(path), (_names(inputs), _names(outputs)), _names(frozen) or ()
    if format == "onnx" and isinstance(source, (Path, bytes)) and not patterns and (model := _from_cache(source, cut)):
        return model
    definition = load_definition(format, source, *cut)
    fixed = {name for pattern in patterns for name in _matching(pattern, definition.params)}
    return Model._of(replace(definition, trainable=definition.trainable - fixed))


def _from_cache(source: Path | bytes, cut: Cut) -> Model | None:
    from cotan._model.cache.entries import CachedCalls, Entries

    entries = Entries.of(source, cut)
    if (interface := entries.interface()) is None:
        return None
    parsed: list[Definition] = []
    lock = new_lock()

    def parse() -> Definition:
        with lock:  # copies of the model, and threads, share the params that a tape may be watching
            if not parsed:
                parsed.append(load_definition("onnx", entries.contents.buffers[0].tobytes(), *cut))
        return parsed[0]

    return Model._from_cache(interface, CachedCalls(lambda: entries), parse)


def _names(given: Sequence[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    return (given,) if isinstance(given, str) else tuple(given)


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    if not isinstance(pattern, str):
        raise DTypeError(f"load: frozen= takes names and patterns such as 'encoder.*', not {pattern!r}")
    found = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    if not found:  # a misspelt pattern would have its weights trained
        raise unknown_name("param that matches", pattern, names)
    return found
