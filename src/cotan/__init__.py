"""cotan: a differentiable tensor compiler."""

import importlib as _importlib
import typing as _typing

from cotan import _ops as _ops
from cotan import tree as tree
from cotan._array import methods as _methods  # noqa: F401
from cotan._array.dtypes import NamespaceInfo as __array_namespace_info__  # noqa: F401
from cotan._core.dim import Dim as Dim
from cotan._core.tensor import Tensor as Tensor
from cotan._distributed import failure as _failure
from cotan._ir.dtypes import bfloat16 as _bfloat16
from cotan._ir.errors import AliasWarning as AliasWarning
from cotan._ir.errors import Error as Error
from cotan._ir.errors import FormatError as FormatError
from cotan._ir.errors import LoopLimitError as LoopLimitError
from cotan._ir.errors import ShapeError as ShapeError
from cotan._ir.errors import TraceError as TraceError
from cotan._ir.errors import UnsupportedError as UnsupportedError
from cotan._jit.decorator import jit as jit
from cotan._support import installation as _installation  # noqa: F401
from cotan._transforms.api.control_flow import cond as cond
from cotan._transforms.api.control_flow import fori_loop as fori_loop
from cotan._transforms.api.control_flow import scan as scan
from cotan._transforms.api.control_flow import switch as switch
from cotan._transforms.api.control_flow import while_loop as while_loop
from cotan._transforms.api.derivatives import grad as grad
from cotan._transforms.api.derivatives import jvp as jvp
from cotan._transforms.api.derivatives import linearize as linearize
from cotan._transforms.api.derivatives import stop_gradient as stop_gradient
from cotan._transforms.api.derivatives import value_and_grad as value_and_grad
from cotan._transforms.api.derivatives import vjp as vjp
from cotan._transforms.api.vmap import vmap as vmap

# Each name is spelled out, since Jedi takes every global of a module from `import *`.
# isort: off
# fmt: off
from cotan._array.creation import (
    arange, array, asarray, copy, empty, empty_like, eye, from_dlpack, full, full_like, identity, linspace, logspace,
    meshgrid, ones, ones_like, zeros, zeros_like,
)
from cotan._array.dtypes import (
    astype, bool, can_cast, complex128, complex64, e, finfo, float16, float32, float64, iinfo, inf, int16, int32, int64,
    int8, isdtype, nan, newaxis, pi, result_type, uint16, uint32, uint64, uint8,
)
from cotan._array.einsum import einsum
from cotan._array.elementwise import (
    abs, absolute, acos, acosh, add, angle, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, asin, asinh,
    atan, atan2, atanh, bitwise_and, bitwise_invert, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor,
    cbrt, ceil, clip, conj, conjugate, copysign, cos, cosh, deg2rad, digamma, divide, divmod, equal, erf, erfc, exp,
    exp2, expm1, floor, floor_divide, fmax, fmin, fmod, gammaln, greater, greater_equal, heaviside, hypot, imag, invert,
    isclose, isfinite, isinf, isnan, isneginf, isposinf, left_shift, less, less_equal, log, log10, log1p, log2,
    logaddexp, logaddexp2, logical_and, logical_not, logical_or, logical_xor, maximum, minimum, mod, multiply,
    nan_to_num, negative, nextafter, not_equal, positive, pow, power, rad2deg, real, reciprocal, remainder, right_shift,
    rint, round, sign, signbit, sin, sinc, sinh, sqrt, square, subtract, tan, tanh, true_divide, trunc,
)
from cotan._array.gathering import bincount, one_hot, segment_sum, take, take_along_axis
from cotan._array.joining import (
    append, array_split, column_stack, concat, concatenate, diff, hstack, repeat, roll, split, stack, tile, unstack,
    vstack,
)
from cotan._array.matrices import diag, diag_indices, diagonal, trace, tri, tril, tril_indices, triu, triu_indices
from cotan._array.padding import pad
from cotan._array.products import cross, dot, inner, kron, matmul, outer, tensordot, vdot, vecdot
from cotan._array.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, array_equal, count_nonzero, cumprod, cumsum, cumulative_prod,
    cumulative_sum, logsumexp, max, mean, min, prod, ptp, std, sum, var,
)
from cotan._array.sampled import convolve, correlate, interp, polyval, trapezoid
from cotan._array.searching import argwhere, flatnonzero, nonzero, unravel_index, where
from cotan._array.sets import isin, unique, unique_all, unique_counts, unique_inverse, unique_values
from cotan._array.shapes import (
    atleast_1d, atleast_2d, broadcast_arrays, broadcast_shapes, broadcast_to, expand_dims, flip, matrix_transpose,
    moveaxis, ndim, permute_dims, ravel, reshape, shape, size, squeeze, swapaxes, transpose,
)
from cotan._array.sorting import argsort, digitize, searchsorted, sort, top_k
from cotan._array.statistics import average, corrcoef, cov, nanmax, nanmean, nanmin, nanstd, nansum, nanvar

# Left out: `distributed` and `onnx`, which may need extras, and `random` and `scipy`, which would hide their namesakes.
# So would `special`, which is `scipy.special` by the name that SciPy's Array API mode looks for.
__all__ = [
    "AliasWarning", "Dim", "Error", "FormatError", "LoopLimitError", "Model", "ShapeError", "Tape", "Tensor",
    "TraceError", "UnsupportedError", "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin",
    "angle", "any", "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "argmax", "argmin", "argsort", "argwhere", "array", "array_equal", "array_split", "asarray", "asin", "asinh",
    "assert_shape", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "average", "bfloat16", "bincount",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "callback", "can_cast", "cbrt", "ceil", "check_grads",
    "checkpoint", "clip", "column_stack", "complex128", "complex64", "concat", "concatenate", "cond", "conj",
    "conjugate", "convolve", "copy", "copysign", "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov",
    "cross", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "custom_jvp", "custom_linear_solve",
    "custom_root", "custom_vjp", "debug_print",
    "deg2rad", "detect_nan", "diag", "diag_indices", "diagonal", "diff", "digamma",
    "digitize", "divide", "divmod", "dot", "e", "einsum", "empty", "empty_like", "equal", "erf", "erfc", "exp", "exp2",
    "expand_dims", "expm1", "eye", "fft", "finfo", "flatnonzero", "flip", "float16", "float32", "float64", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "fori_loop", "from_dlpack", "full", "full_like", "gammaln", "grad",
    "gradients", "greater", "greater_equal", "heaviside", "hessian", "hstack", "hypot", "identity", "iinfo", "imag",
    "inf", "inner", "int16", "int32", "int64", "int8", "interp", "invert", "isclose", "isdtype", "isfinite", "isin",
    "isinf", "isnan", "isneginf", "isposinf", "jacfwd", "jacrev", "jit", "jvp", "kernel", "kron", "left_shift", "less",
    "less_equal", "linalg", "linearize", "linspace", "load", "load_tree", "log", "log10", "log1p", "log2", "logaddexp",
    "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "logspace", "logsumexp", "matmul",
    "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply",
    "nan", "nan_to_num", "nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar", "ndim", "negative", "newaxis",
    "nextafter", "njit", "nn", "nonzero", "not_equal", "one_hot", "ones", "ones_like", "optim", "outer", "pad",
    "percentile", "permute_dims", "pi", "placeholder", "polyval", "positive", "pow", "power", "prange", "prod", "ptp",
    "quantile", "rad2deg", "ravel", "real", "reciprocal", "reduce_window", "remainder", "repeat", "replace", "reshape",
    "result_type", "right_shift", "rint", "roll", "round", "save_tree", "scan", "searchsorted", "segment_sum", "shape",
    "sign", "signbit", "sin", "sinc", "sinh", "size", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "stop_gradient", "subtract", "sum", "swapaxes", "switch", "take", "take_along_axis", "tan", "tanh", "tensordot",
    "tile", "to_jax", "to_torch",
    "top_k", "trace", "transpose", "trapezoid", "tree", "tri", "tril", "tril_indices", "triu", "triu_indices",
    "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "unravel_index", "unstack", "value_and_grad", "var", "variable", "variables",
    "vdot", "vecdot", "vectorize", "vjp", "vmap", "vstack", "where", "while_loop", "zeros", "zeros_like",
    # Those of `_numpy`
    "apply_along_axis", "apply_over_axes", "argpartition", "around", "array_equiv", "atleast_3d", "bartlett",
    "bitwise_count", "bitwise_not", "blackman", "block", "c_", "choose", "compress", "copyto", "degrees", "delete",
    "diag_indices_from", "diagflat", "dsplit", "dstack", "ediff1d", "extract", "fabs", "fill_diagonal", "fix", "fliplr",
    "flipud", "float_power", "frexp", "fromfunction", "gcd", "geomspace", "gradient", "hamming", "hanning", "histogram",
    "histogram2d", "histogram_bin_edges", "histogramdd", "hsplit", "i0", "indices", "insert", "intersect1d",
    "iscomplex", "iscomplexobj", "isreal", "isrealobj", "ix_", "kaiser", "lcm", "ldexp", "lexsort", "mask_indices",
    "matvec", "mgrid", "modf", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmedian", "nanpercentile",
    "nanprod", "nanquantile", "ogrid", "packbits", "partition", "piecewise", "place", "poly", "polyadd", "polyder",
    "polydiv", "polyfit", "polyint", "polymul", "polynomial", "polysub", "put", "put_along_axis", "putmask", "r_",
    "radians", "ravel_multi_index", "real_if_close", "resize", "rollaxis", "roots", "rot90", "select", "setdiff1d",
    "setxor1d", "sliding_window_view", "sort_complex", "spacing", "tril_indices_from", "trim_zeros",
    "triu_indices_from", "union1d", "unpackbits", "unwrap", "vander", "vecmat", "vsplit",
]
# fmt: on
# isort: on

__version__ = "0.1.0"
__array_api_version__ = "2024.12"

_failure.watch_from_the_start()

# These load on first use, which keeps `import cotan` quick.
_SUBMODULES = ("distributed", "fft", "linalg", "nn", "onnx", "optim", "polynomial", "random", "scipy")
_LAZY = {
    name: module
    for module, names in {
        "_array.special.bessel": "i0",
        "_bridges": "to_jax to_torch",
        "_formats.cotan_file.trees": "load_tree save_tree",
        "_model.loading": "load",
        "_kernels": "kernel reduce_window",
        "_model": "Model gradients placeholder replace variable variables",
        "_njit": "njit prange vectorize",
        "_numpy.arranging": "atleast_3d block delete diagflat dsplit dstack fliplr flipud hsplit insert resize "
        "rollaxis rot90 sliding_window_view trim_zeros vsplit",
        "_numpy.floats": "around array_equiv degrees fabs fix float_power frexp iscomplex iscomplexobj isreal "
        "isrealobj ldexp modf radians real_if_close spacing",
        "_numpy.grids": "c_ diag_indices_from fromfunction geomspace indices ix_ mask_indices mgrid ogrid r_ "
        "ravel_multi_index tril_indices_from triu_indices_from",
        "_numpy.histograms": "histogram histogram2d histogram_bin_edges histogramdd",
        "_numpy.integers": "bitwise_count bitwise_not gcd lcm packbits unpackbits",
        "_numpy.nans": "nanargmax nanargmin nancumprod nancumsum nanprod",
        "_numpy.partitioning": "argpartition lexsort partition sort_complex",
        "_numpy.polynomials": "poly polyadd polyder polydiv polyfit polyint polymul polysub roots vander",
        "_numpy.products": "matvec vecmat",
        "_numpy.quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
        "_numpy.selecting": "apply_along_axis apply_over_axes choose compress extract piecewise select",
        "_numpy.sets": "intersect1d setdiff1d setxor1d union1d",
        "_numpy.signals": "bartlett blackman ediff1d gradient hamming hanning kaiser unwrap",
        "_numpy.writing": "copyto fill_diagonal place put put_along_axis putmask",
        "_scipy.sparsity.jacobians": "hessian jacfwd jacrev",
        "_scipy.optimize.implicit": "custom_root",
        "_transforms.api.check_grads": "check_grads",
        "_transforms.api.checkpoint": "checkpoint",
        "_transforms.api.custom": "custom_jvp custom_vjp",
        "_transforms.api.debugging": "callback debug_print detect_nan",
        "_transforms.api.linear_solve": "custom_linear_solve",
        "_transforms.api.shapes": "assert_shape",
        "_transforms.api.tape": "Tape",
    }.items()
    for name in names.split()
}

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16

    from cotan import distributed as distributed
    from cotan import fft as fft
    from cotan import linalg as linalg
    from cotan import nn as nn
    from cotan import onnx as onnx
    from cotan import optim as optim
    from cotan import polynomial as polynomial
    from cotan import random as random
    from cotan import scipy as scipy
    from cotan._array.special.bessel import i0 as i0
    from cotan._bridges import to_jax as to_jax
    from cotan._bridges import to_torch as to_torch
    from cotan._formats.cotan_file.trees import load_tree as load_tree
    from cotan._formats.cotan_file.trees import save_tree as save_tree
    from cotan._kernels import kernel as kernel
    from cotan._kernels import reduce_window as reduce_window
    from cotan._model import Model as Model
    from cotan._model import gradients as gradients
    from cotan._model import placeholder as placeholder
    from cotan._model import replace as replace
    from cotan._model import variable as variable
    from cotan._model import variables as variables
    from cotan._model.loading import load as load
    from cotan._njit import njit as njit
    from cotan._njit import prange as prange
    from cotan._njit import vectorize as vectorize
    from cotan._scipy.optimize.implicit import custom_root as custom_root
    from cotan._scipy.sparsity.jacobians import hessian as hessian
    from cotan._scipy.sparsity.jacobians import jacfwd as jacfwd
    from cotan._scipy.sparsity.jacobians import jacrev as jacrev
    from cotan._transforms.api.check_grads import check_grads as check_grads
    from cotan._transforms.api.checkpoint import checkpoint as checkpoint
    from cotan._transforms.api.custom import custom_jvp as custom_jvp
    from cotan._transforms.api.custom import custom_vjp as custom_vjp
    from cotan._transforms.api.debugging import callback as callback
    from cotan._transforms.api.debugging import debug_print as debug_print
    from cotan._transforms.api.debugging import detect_nan as detect_nan
    from cotan._transforms.api.linear_solve import custom_linear_solve as custom_linear_solve
    from cotan._transforms.api.shapes import assert_shape as assert_shape
    from cotan._transforms.api.tape import Tape as Tape
    from cotan.scipy import special as special

    # isort: off
    # fmt: off
    from cotan._numpy.arranging import (
        atleast_3d, block, delete, diagflat, dsplit, dstack, fliplr, flipud, hsplit, insert, resize, rollaxis, rot90,
        sliding_window_view, trim_zeros, vsplit,
    )
    from cotan._numpy.floats import (
        around, array_equiv, degrees, fabs, fix, float_power, frexp, iscomplex, iscomplexobj, isreal, isrealobj,
        ldexp, modf, radians, real_if_close, spacing,
    )
    from cotan._numpy.grids import (
        c_, diag_indices_from, fromfunction, geomspace, indices, ix_, mask_indices, mgrid, ogrid, r_, ravel_multi_index,
        tril_indices_from, triu_indices_from,
    )
    from cotan._numpy.histograms import histogram, histogram2d, histogram_bin_edges, histogramdd
    from cotan._numpy.integers import bitwise_count, bitwise_not, gcd, lcm, packbits, unpackbits
    from cotan._numpy.nans import nanargmax, nanargmin, nancumprod, nancumsum, nanprod
    from cotan._numpy.partitioning import argpartition, lexsort, partition, sort_complex
    from cotan._numpy.polynomials import (
        poly, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, roots, vander,
    )
    from cotan._numpy.products import matvec, vecmat
    from cotan._numpy.quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
    from cotan._numpy.selecting import apply_along_axis, apply_over_axes, choose, compress, extract, piecewise, select
    from cotan._numpy.sets import intersect1d, setdiff1d, setxor1d, union1d
    from cotan._numpy.signals import bartlett, blackman, ediff1d, gradient, hamming, hanning, kaiser, unwrap
    from cotan._numpy.writing import copyto, fill_diagonal, place, put, put_along_axis, putmask
    # fmt: on
    # isort: on
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in _SUBMODULES:
            return _importlib.import_module(f"cotan.{name}")
        if name == "special":
            return _importlib.import_module("cotan.scipy.special")
        if name == "bfloat16":
            return _bfloat16().type
        if name not in _LAZY:
            raise AttributeError(f"module 'cotan' has no attribute {name!r}")
        value = globals()[name] = getattr(_importlib.import_module(f"cotan.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_SUBMODULES, *_LAZY, "bfloat16", "special"})
