"""The sentence that goes with a solver's status."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array import trees
from cotan._core.tensor import Tensor, is_concrete


@trees.dataclass(frozen=True)
class Message:
    """Stands for the sentence while the status is traced. `njit` code can print it or raise it."""

    status: Any
    wording: Callable[[int], str] = trees.field(static=True)

    def __str__(self) -> str:
        return str(message_for(self.status, self.wording)) if _is_known(self.status) else "(not known until it runs)"


def message_for(status: Any, wording: Callable[[int], str]) -> Any:
    """A string, or nested lists of them for the lanes of a `vmap`."""
    if not _is_known(status):
        return Message(status, wording)
    return np.vectorize(lambda code: wording(int(code)), otypes=[object])(np.asarray(status)).tolist()


def _is_known(status: Any) -> bool:
    return not isinstance(status, Tensor) or is_concrete(status)
