"""The arrays that commands read and write."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from cotan._cli.terminal import say
from cotan._formats.atomic import replacing
from cotan._ir.dtypes import FLOAT32, is_bfloat16
from cotan._ir.errors import ArgumentError, DTypeError, Error, FormatError
from cotan._model.model import Model
from cotan._model_ir.arguments import listing
from cotan._model_ir.definition import RANDOM_KEY
from cotan._random import samplers


def read_feeds(model: Model, options: Sequence[str], seed: int = 0) -> dict[str, np.ndarray]:
    """Each option is `name=file.npy`, an `.npz` of several inputs, or the one input's `.npy`."""
    feeds: dict[str, np.ndarray] = {}
    for option in options:
        found = _read_option(option, list(model.inputs))
        if repeated := feeds.keys() & found.keys():
            raise ArgumentError(f"the input {min(repeated)!r} is given twice")
        feeds |= found
    missing = [name for name in model.inputs if name not in feeds and name not in model._definition.defaults]
    if missing and feeds.keys() <= model.inputs.keys():
        wanted = ", ".join(f"{name!r}: {model.inputs[name]}" for name in missing)
        raise ArgumentError(f"no value for the input {wanted}", f"pass -i {missing[0]}=FILE.npy")
    return feeds | ({RANDOM_KEY: np.asarray(samplers.key(seed))} if RANDOM_KEY in model._definition.inputs else {})


def _read_option(option: str, names: list[str]) -> dict[str, np.ndarray]:
    # A name may hold "=", and so may a path.
    name = max((name for name in names if option.startswith(f"{name}=")), key=len, default=None)
    if name is None and "=" in option and not Path(option).exists():
        raise ArgumentError(f"there is no input {option.partition('=')[0]!r}", f"the inputs are {listing(names)}")
    path = Path(option if name is None else option[len(name) + 1 :]).expanduser()
    with path.open("rb") as file:
        if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            return _read_archive(file, path, name, names)
        if name is None and len(names) != 1:
            raise ArgumentError(f"which input is {path}?", f"write -i NAME={path}; the inputs are {listing(names)}")
        with _blaming(path):
            return {names[0] if name is None else name: _read_array(file, str(path))}


def _read_archive(file: IO[bytes], path: Path, name: str | None, names: list[str]) -> dict[str, np.ndarray]:
    """The arrays that are inputs. No other is read, so it may hold anything."""
    with _blaming(path), zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        wanted = names if name is None else [name]
        chosen = {key: key for key in wanted if key in members}
        if not chosen and len(wanted) == 1 and list(members) == ["arr_0"]:  # from `np.savez(path, x)`
            chosen = dict(zip(wanted, members))
        if not chosen:
            raise ArgumentError(f"{path} has no array {listing(wanted)}", f"it has {listing(members)}")
        # An input with a default would otherwise be left at it by a misspelt name.
        if name is None and (unused := [key for key in members if key not in chosen.values()]):
            say(f"{path}: not used, as no input has the name: {listing(unused)}")
        return {key: _read_array(archive.open(members[own]), f"{own!r} in {path}") for key, own in chosen.items()}


def _read_array(file: IO[bytes], subject: str) -> np.ndarray:
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    dtype = read_header(file)[2]
    if dtype.kind not in "biufc":
        cause = {"O": "Python objects", "U": "strings", "S": "strings"}.get(dtype.kind, "no plain numbers")
        raise DTypeError(
            f"{subject} holds {cause} (dtype {dtype}), so it is no .npy or .npz of numbers",
            "convert it with astype(float), and save it again",
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error):
        raise FormatError(f"{path} is damaged, or is no .npy or .npz file of numbers", "save it with np.save") from None


def check_destination(path: Path, count: int) -> None:
    if path.suffix.lower() != ".npz" and (path.suffix.lower(), count) != (".npy", 1):
        raise ArgumentError(f"cannot write {count} results to {path}", "use .npz, or .npy for a single result")


def write_results(path: Path, results: Mapping[str, np.ndarray]) -> None:
    arrays = {name: x.astype(FLOAT32) if is_bfloat16(x.dtype) else x for name, x in results.items()}  # .npy lacks it
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            return np.save(file, next(iter(arrays.values())))
        # `np.savez` takes names as keywords, and keeps some for itself.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
