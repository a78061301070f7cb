"""A complex tensor as its memory holds it: pairs of real numbers. Only the compiler forms these ops."""

import numpy as np

from cotan._core.primitive import Primitive
from cotan._ir.dtypes import FLOAT32, FLOAT64
from cotan._ir.errors import DTypeError
from cotan._ir.graph import TensorType, define_op
from cotan._ops.elementwise import complex_dtype, real_dtype


@define_op
class AsPairs(Primitive):
    """`complex[...]` as `real[..., 2]`."""

    def infer(self, z: TensorType) -> TensorType:
        if z.dtype.kind != "c":
            raise DTypeError(f"as_pairs: {z} is not complex")
        return TensorType((*z.shape, 2), real_dtype(z.dtype))

    def reference(self, z: np.ndarray) -> np.ndarray:
        return np.stack([z.real, z.imag], -1)


@define_op
class FromPairs(Primitive):
    """`real[..., 2]` as `complex[...]`."""

    def infer(self, pairs: TensorType) -> TensorType:
        if pairs.dtype not in (FLOAT32, FLOAT64) or pairs.shape[-1:] != (2,):
            raise DTypeError(f"from_pairs: {pairs} is not pairs of floats")
        return TensorType(pairs.shape[:-1], complex_dtype(pairs.dtype))

    def reference(self, pairs: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(pairs).view(complex_dtype(pairs.dtype))[..., 0]
