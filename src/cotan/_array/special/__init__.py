"""SciPy's special-function ufuncs on tensors. They load on first use; `cotan.scipy.special` lists them."""

from collections.abc import Callable

from cotan._core.tensor import Tensor


def special_function(name: str) -> Callable[..., Tensor] | None:
    """The counterpart of SciPy's ufunc of this name."""
    from cotan._array.special.namespace import UFUNCS

    return UFUNCS.get(name)
