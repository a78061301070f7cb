"""The arrays that commands read and write."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from cotan._formats.atomic import replacing
from cotan._ir.dtypes import FLOAT32, is_bfloat16
from cotan._ir.errors import ArgumentError, FormatError
from cotan._model.model import Model
from cotan._model_ir.arguments import listing


def read_feeds(model: Model, options: Sequence[str]) -> dict[str, np.ndarray]:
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
    return feeds


def _read_option(option: str, names: list[str]) -> dict[str, np.ndarray]:
    # A name may hold "=", and so may a path.
    name = max((name for name in names if option.startswith(f"{name}=")), key=len, default=None)
    if name is None and "=" in option and not Path(option).exists():
        raise ArgumentError(f"there is no input {option.partition('=')[0]!r}", f"the inputs are {listing(names)}")
    path = Path(option if name is None else option[len(name) + 1 :]).expanduser()
    content = _read(path)
    if isinstance(content, dict):
        if name is not None and name not in content:
            raise ArgumentError(f"{path} has no array {name!r}", f"it has {listing(content)}")
        return content if name is None else {name: content[name]}
    if name is None and len(names) != 1:
        raise ArgumentError(f"which input is {path}?", f"write -i NAME={path}; the inputs are {listing(names)}")
    return {names[0] if name is None else name: content}


def _read(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
        except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error):
            raise FormatError(
                f"{path} is damaged, or is no .npy or .npz file of numbers", "save it with np.save"
            ) from None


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
