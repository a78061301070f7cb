"""Lambert's W."""

from typing import Any

from cotan._array.arguments import inexact, tensor
from cotan._array.special.ufunc import UFUNCS
from cotan._core.tensor import Tensor
from cotan._ops.functions import imag, make_complex, real, trunc
from cotan._ops.special import special


def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Tensor:
    """The complex `w` on the branch `k` for which `w * exp(w)` is `z`. It has every digit, whatever `tol` is."""
    z = inexact(z)
    operands = real(z), imag(z), trunc(tensor(k))
    return make_complex(special("lambertw_real", *operands), special("lambertw_imag", *operands))


UFUNCS["_lambertw"] = lambertw
