"""The ops that a file may name, and their attributes. This table is the format: it may grow, but never change.

A class may be renamed or given other fields as long as its row still reads and writes the same names.
"""

from typing import Any, NamedTuple

from cotan._array import sorting
from cotan._array.special import namespace  # noqa: F401
from cotan._ir.errors import RUN_TIME_ERRORS
from cotan._ir.graph import Op
from cotan._linalg import banded, determinants, eigen, fourier, lu, qr, roots, singular, solving
from cotan._ops import checks, creation, cumulative, indexing, movement, reduction, windows
from cotan._ops.contraction import Contract
from cotan._ops.convolution import Convolve
from cotan._ops.elementwise import Bitcast, Cast, Elementwise
from cotan._ops.polygamma import Polygamma
from cotan._ops.softmax import Softmax
from cotan._ops.special import Special
from cotan._ops.surrogate import Surrogate
from cotan._ops.threefry import Threefry
from cotan._ops.updating import UpdateSlice
from cotan._scipy.integrate.integral_op import Integrate
from cotan._scipy.sparse.products import FORMS, SparseProduct
from cotan._special.table import ALGORITHMS
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.call import Call, Recompute
from cotan._transforms.control.loop import Loop
from cotan._transforms.custom.linear_solve import LinearSolve
from cotan._transforms.custom.ops import Custom

# The kind of an attribute is "bool", "int", "text", "dtype", "size", "array" or "graph", a tuple of the words that it
# may be, a list `[kind]` of any length, or `OrNull(kind)`.
Kind = Any


class OrNull(NamedTuple):
    kind: Kind


class Row(NamedTuple):
    op: type[Op]
    attributes: dict[str, Kind]
    fixed: dict[str, Any] = {}  # fields of the op that the name stands for


def _row(op: type[Op], /, **attributes: Kind) -> Row:
    return Row(op, attributes)


def _strict_and_lenient(name: str, op: type[Op], /, **attributes: Kind) -> dict[str, Row]:
    return {name: Row(op, attributes, {"lenient": False}), f"{name}_or_nan": Row(op, attributes, {"lenient": True})}


_COMBINER = "add", "multiply", "maximum", "minimum"
_NORM = "backward", "ortho", "forward"
_SIZES, _INTS = ["size"], ["int"]

FUNCTIONS = """
    add subtract multiply divide negative power floor_divide remainder fmod absolute maximum minimum copysign where
    masked_multiply sign nextafter floor ceil trunc rint signbit invert equal not_equal less less_equal greater
    greater_equal bitwise_and bitwise_or bitwise_xor left_shift right_shift conj real imag complex sqrt cbrt hypot exp
    exp2 expm1 log log2 log10 log1p logaddexp sigmoid sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    erf erfc erfinv ndtri gammaln digamma expit direction_cosine betaln xlogy rel_entr kl_div boxcox boxcox1p
    pseudo_huber erfcx log_ndtr ndtri_exp
""".split()  # noqa: SIM905

VOCABULARY: dict[str, Row] = {name: Row(Elementwise, {}, {"function": name}) for name in FUNCTIONS} | {
    "constant": _row(creation.Constant, value="array"),
    "size_value": _row(creation.SizeValue, size="size"),
    "iota": _row(creation.Iota, size="size"),
    "cast": _row(Cast, dtype="dtype"),
    "bitcast": _row(Bitcast, dtype="dtype"),
    "polygamma": _row(Polygamma, order="int"),
    "special": _row(Special, function=tuple(ALGORITHMS), orders=_INTS),
    "threefry": _row(Threefry),
    "identity": _row(movement.Identity),
    "stop_gradient": _row(movement.StopGradient),
    "recompute": _row(Recompute),
    "broadcast": _row(movement.Broadcast, shape=_SIZES),
    "reshape": _row(movement.Reshape, shape=_SIZES),
    "transpose": _row(movement.Transpose, order=_INTS),
    "slice": _row(movement.Slice, starts=_SIZES, steps=_INTS, shape=_SIZES),
    "pad": _row(movement.Pad, starts=_SIZES, steps=_INTS, shape=_SIZES),
    "update_slice": _row(UpdateSlice, starts=_SIZES, steps=_INTS, combiner=OrNull(("add",))),
    "concat": _row(movement.Concat, axis="int"),
    "affine": _row(windows.Affine, starts=_SIZES, steps=[_INTS], shape=_SIZES),
    "overlap_add": _row(windows.OverlapAdd, starts=_SIZES, steps=[_INTS], shape=_SIZES),
    "gather": _row(indexing.Gather, axis="int"),
    "scatter": _row(indexing.Scatter, axis="int", combiner=OrNull(_COMBINER)),
    "reduce": _row(reduction.Reduce, combiner=_COMBINER, axes=_INTS),
    "arg_reduce": _row(reduction.ArgReduce, combiner=("maximum", "minimum"), axis="int"),
    "cumulative": _row(cumulative.Cumulative, combiner=("add", "multiply"), axis="int"),
    "recurrence": _row(cumulative.Recurrence, axis="int"),
    "window_maximum": _row(windows.WindowMaximum, rank="int"),
    "softmax": _row(Softmax, axes=_INTS),
    "contract": _row(Contract, left=_INTS, right=_INTS, result=_INTS),
    "convolve": _row(
        Convolve, positions=_SIZES, strides=_INTS, dilation=_INTS, padded=_SIZES, below=_SIZES, spacing=_INTS
    ),
    "sort": _row(sorting.Sort, axis="int"),
    "arg_sort": _row(sorting.ArgSort, axis="int"),
    "search_sorted": _row(sorting.SearchSorted, inclusive="bool"),
    **_strict_and_lenient("solve", solving.Solve, transposed="bool"),
    **_strict_and_lenient(
        "solve_triangular", solving.SolveTriangular, is_lower="bool", unit_diagonal="bool", regular="bool"
    ),
    **_strict_and_lenient("solve_banded", banded.SolveBanded, below="int", above="int"),
    **_strict_and_lenient("inverse", solving.Inverse),
    **_strict_and_lenient("cholesky", solving.Cholesky),
    **_strict_and_lenient("slogdet", determinants.Slogdet),
    **_strict_and_lenient("eigh", eigen.Eigh, vectors="bool"),
    **_strict_and_lenient("eig", eigen.Eig),
    **_strict_and_lenient("svd", singular.Svd, mode=("reduced", "full", "values")),
    **_strict_and_lenient("qr", qr.Qr, complete="bool"),
    **_strict_and_lenient("pinv", singular.Pinv),
    "det": _row(determinants.Det),
    "cofactors": _row(determinants.Cofactors),
    "lu_factor": _row(lu.LuFactor),
    "row_origins": _row(lu.RowOrigins),
    "square_root": _row(roots.SquareRoot),
    "polar_factor": _row(roots.PolarFactor),
    "solve_lyapunov": _row(roots.SolveLyapunov, skew="bool"),
    "sparse_product": _row(SparseProduct, form=FORMS, columns="size"),
    "fft": _row(fourier.Fft, axis="int", norm=_NORM, inverse="bool"),
    "rfft": _row(fourier.Rfft, axis="int", norm=_NORM),
    "irfft": _row(fourier.Irfft, axis="int", norm=_NORM, length="size"),
    "require": _row(checks.Assert, error=tuple(RUN_TIME_ERRORS), message="text", hint=OrNull("text"), always="bool"),
    "expect": _row(checks.Expect, shape=_SIZES, context="text"),
    "check_size": _row(checks.CheckSize, size="size", message="text", details=_SIZES),
    "measure": _row(checks.Measure),
    "loop": _row(
        Loop,
        body="graph",
        captures="int",
        carries="int",
        length=OrNull("size"),
        reverse="bool",
        conditional="bool",
        ragged=[_INTS],
        checkpoints=OrNull("int"),
    ),
    "branch": _row(Branch, branches=["graph"]),
    "checkpoint": Row(Call, {"body": "graph"}, {"checkpoint": True}),
    "linear_solve": _row(
        LinearSolve,
        matvec="graph",
        body="graph",
        tangent_solve="graph",
        adjoint_solve=OrNull("graph"),
        captures="int",
        adjoint="bool",
    ),
    "surrogate": _row(Surrogate),
    "integrate": _row(Integrate, body="graph", most_pieces="int"),
    "custom": _row(Custom, body="graph", rule=OrNull("graph"), forward="bool", captures="int"),
}

# Ops that no file holds, each with the reason that a user is given.
NOT_STORED = {
    "callback": "ct.callback runs Python code",
    "debug_print": "ct.debug_print runs Python code",
    "collective": "it needs MPI",
    "derivative": "it is inlined",
    "empty": "it is written as zeros",
    "positions": "it is written as a running sum and a scatter",
    "wrap_index": "it is written as its checks",
} | dict.fromkeys(
    [
        "as_pairs",
        "from_pairs",
        "multiply_add",
        "masked_factor",
        "from_front",
        "butterflies",
        "by_lapack",
        "decompose",
        "long_fft",
        "lu",
        "sort_rows",
        "substitute",
        "upper_factor",
    ],
    "only the compiler forms it",
)

# The limits of a file.
MOST_NODES = 1_000_000
MOST_NESTING = 24
MOST_RANK = 32
MOST_ELEMENTS = 1 << 56  # of a tensor; also the largest size, offset and step
MOST_TERMS = 256  # of a size
MOST_SIZE_DEPTH = 100
MOST_SIZE_FACTORS = 50_000  # of a size when it is written out in full
RULE_DEPTH = 2  # custom rules inside custom rules
