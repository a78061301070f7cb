"""Making tensors known to einops, whichever of the two is imported first. It finds back ends by their base class."""

import functools
import sys
from typing import Any

from cotan._array import namespace
from cotan._core.tensor import Tensor


@functools.cache
def _backend() -> type:
    from einops._backends import NumpyBackend

    class CotanBackend(NumpyBackend):
        framework_name = "cotan"

        def __init__(self) -> None:
            self.np = namespace

        def is_appropriate_type(self, tensor: Any) -> bool:
            return isinstance(tensor, Tensor)

    return CotanBackend


class _Watcher:
    """An import finder that finds nothing. It sees einops load its main module."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == "einops.einops":
            _backend()


def introduce() -> None:
    if "einops" in sys.modules:
        _backend()
    else:
        sys.meta_path.insert(0, _Watcher)
