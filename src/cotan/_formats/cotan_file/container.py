"""The safetensors file around a model or a tree: its version, its checksum, and its arrays."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from cotan._formats.atomic import replacing
from cotan._formats.importing.faults import refuse_lfs_pointer
from cotan._ir.dtypes import BOOL, supported
from cotan._ir.errors import Error, FormatError

VERSION = 1
CONTENTS = "contents"  # the tensor that holds the JSON
DTYPES = {dtype.name: dtype for dtype in supported()}
STORED_DTYPES = {f"{x.kind.upper()}{8 * x.itemsize}": x for x in supported() if x.kind in "iufc"}
STORED_DTYPES |= {"BOOL": BOOL, "F16": DTYPES["float16"], "BF16": DTYPES["bfloat16"]}
_READERS = {"model": "ct.load", "tree": "ct.load_tree"}

Arrays = dict[str, np.ndarray]
T = TypeVar("T")


class Malformed(ValueError):
    """Contents that break a rule of the format."""


def check(condition: Any, problem: str) -> None:
    if not condition:
        raise Malformed(problem)


def exactly(kind: type[T], value: Any) -> T:
    """`value`, which must be of this JSON type. A bool is no int."""
    if type(value) is not kind:
        raise Malformed(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def checksum(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write(path: Path, contents: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    pairs = [name for name, array in arrays.items() if array.dtype.kind == "c"]  # safetensors has no complex128
    stored = {name: np.stack([x.real, x.imag], -1) if name in pairs else x for name, x in arrays.items()}
    stored = {name: np.asarray(array, order="C") for name, array in stored.items()}
    text = json.dumps(contents | {"complex": pairs}, separators=(",", ":"))
    stored[CONTENTS] = np.frombuffer(text.encode(), np.uint8)
    header = json.dumps({"version": VERSION, "sha256": checksum(stored)})
    with replacing(path) as file:
        file.write(safetensors.numpy.save(stored, {"cotan": header}))


@contextmanager
def reading(source: Path | bytes, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The contents and the arrays. A missing key or a wrong type met inside the block is the file's fault."""
    arrays, path = _verified_arrays(source), subject_of(source)
    try:
        contents = json.loads(arrays.pop(CONTENTS).tobytes())
        if contents["kind"] != kind:
            found = contents["kind"]
            raise FormatError(f"{path} holds a {found}, not a {kind}", hint=f"read it with {_READERS[found]}")
        for name in contents["complex"]:
            pairs = arrays[name]
            check(pairs.shape[-1:] == (2,) and pairs.dtype.char in "fd", f"{name!r} is not pairs of floats")
            arrays[name] = pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]
        yield contents, {name: checked_array(array) for name, array in arrays.items()}
    except FormatError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else getattr(error, "message", error)
        raise FormatError(f"{path} is not a valid .cotan file: {cause}") from None


def checked_array(array: np.ndarray) -> np.ndarray:
    check(array.dtype in supported(), f"cotan has no dtype {array.dtype}")
    # Compiled code takes a bool to be 0 or 1, as the index of a branch too.
    check(array.dtype != BOOL or array.view(np.uint8).max(initial=0) < 2, "a bool is neither 0 nor 1")
    array.flags.writeable = False
    return array


def subject_of(source: Path | bytes) -> object:
    return source if isinstance(source, Path) else "the model"


@contextmanager
def _blaming(path: object) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    # An unknown dtype surfaces as an attribute that NumPy lacks.
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise FormatError(f"{path} is truncated or damaged: {error}", "copy or save it again") from None


@contextmanager
def opened(path: Path) -> Iterator[safetensors.safe_open]:
    refuse_lfs_pointer(path)
    with _blaming(path), safetensors.safe_open(path, "numpy") as file:
        yield file


def _verified_arrays(source: Path | bytes) -> Arrays:
    path = subject_of(source)
    with _blaming(path):
        if isinstance(source, Path):
            with opened(source) as file:
                header = _header(path, file.metadata() or {})
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        else:  # for bytes, the library gives no metadata, and its NumPy reader lacks bfloat16
            tensors = safetensors.deserialize(source)
            header = _header(path, json.loads(source[8 : 8 + int.from_bytes(source[:8], "little")])["__metadata__"])
            arrays = {
                name: np.frombuffer(x["data"], STORED_DTYPES[x["dtype"]]).reshape(x["shape"]) for name, x in tensors
            }
        if checksum(arrays) != header["sha256"]:
            raise FormatError(f"{path} is damaged: its checksum does not match", "copy or save it again")
    return arrays


def _header(path: object, metadata: Mapping[str, str]) -> dict[str, Any]:
    if "cotan" not in metadata:
        raise FormatError(f"{path} is damaged, or is a safetensors file that cotan did not write")
    header = json.loads(metadata["cotan"])
    version = exactly(int, header["version"])
    check(version >= 1, f"there is no version {version}")
    if version > VERSION:
        raise FormatError(
            f"{path} is from a newer cotan: it has format version {version}, and this one reads up to {VERSION}",
            hint="pip install -U cotan",
        )
    return header
