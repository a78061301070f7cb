"""Where stored pickles look for the optimisers of the first release, which had no masks."""

from typing import Any

from cotan._optim import optimizers
from cotan._optim.masks import Mask


class _Stored:
    """Becomes the optimiser of its name as it is loaded."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _decayed=Mask.of(True, "mask"), _frozen=Mask.of(False, "frozen"))
        self.__class__ = getattr(optimizers, type(self).__name__)


class _SGD(_Stored):
    pass


class _Adam(_Stored):
    pass
