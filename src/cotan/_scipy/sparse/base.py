"""What every sparse format has: its entries, conversions, and its form as a tree."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np
import optree

from cotan._array.arguments import one_length, tensor
from cotan._array.searching import nonzero
from cotan._array.shapes import atleast_2d
from cotan._core.dim import as_dim
from cotan._core.sparse import Sparse, adopted
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, read, scipy_frames, shape_of, snapshot, type_of
from cotan._core.tree import register
from cotan._ir.dtypes import DType, as_dtype
from cotan._ir.errors import DTypeError, ShapeError, UnsupportedError
from cotan._ir.sizes import Size
from cotan._ops.checks import Assert, conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import full
from cotan._ops.reduction import reduce
from cotan._scipy.sparse.indices import index_vector
from cotan._support.private_apis import frame_above
from cotan._transforms.api.vmap import vmap

Extents = tuple[Size, Size]
CLASSES: dict[tuple[str, bool], Any] = {}  # by format, and by whether `*` is the matrix product


class Entries(NamedTuple):
    """In any order, with duplicates. The indices are int64, and in range."""

    values: Tensor
    rows: Tensor
    columns: Tensor


def extents(shape: Any) -> Extents:
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise ShapeError(f"sparse: a matrix has two axes, so its shape cannot be {shape}")
    return one_length(shape[0], "sparse"), one_length(shape[1], "sparse")


def are_same(first: Iterable[Tensor], second: Iterable[Tensor]) -> bool:
    """Are these indices sure to be equal?"""
    return all(
        a._data is b._data or (is_concrete(a) and is_concrete(b) and np.array_equal(a._data, b._data))
        for a, b in zip(first, second, strict=True)
    )


@dataclass(frozen=True, eq=False)
class Pattern:
    """All of a matrix but its data."""

    shape: Extents
    indices: tuple[Tensor, ...]

    def __hash__(self) -> int:
        return hash(self.shape)

    def __eq__(self, other: object) -> bool:
        """Indices that are traced apart, as those of two arguments are, are compared when the code runs."""
        if not isinstance(other, Pattern) or self.shape != other.shape:
            return False
        if are_same(self.indices, other.indices):
            return True
        pairs = [*zip(self.indices, other.indices)]
        is_decided = state.trace is None or all(map(is_concrete, self.indices + other.indices))
        if is_decided or any(shape_of(a) != shape_of(b) for a, b in pairs):
            return False
        check = Assert("value", "sparse matrices at one place in two trees differ in pattern", always=True)
        for a, b in pairs:
            check(a, reduce("minimum", a == b))
        return True

    def __repr__(self) -> str:
        return f"a pattern of the shape {self.shape}"


class Stored(Sparse):
    """An instance is `data`, `shape` and the attributes that `_index_names` lists."""

    __slots__ = ("_twin",)  # which `vars` leaves out
    __array_ufunc__ = None  # so that NumPy's operators leave a sparse operand to its own

    format: ClassVar[str]
    ndim: ClassVar[int] = 2
    _index_names: ClassVar[tuple[str, ...]]
    _data_rank: ClassVar[int] = 1
    _is_matrix: ClassVar[bool] = False

    data: Tensor
    shape: tuple[Any, Any]

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "format"):
            CLASSES.setdefault((cls.format, cls._is_matrix), cls)
            register(cls, cls._take_apart, cls._put_together, path_entry_type=optree.GetAttrEntry)

    def __init__(
        self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, *, maxprint: int | None = None
    ) -> None:
        given, wanted = adopted(arg1), None if shape is None else extents(shape)
        if isinstance(given, tuple) and any(isinstance(part, tuple | list) or np.ndim(part) for part in given):
            made = self._from_arrays(given, wanted)._cast(dtype)  # duplicates then add up in `dtype`
        else:
            made = self._from_shape(extents(given)) if isinstance(given, tuple) else self._from_matrix(given)
            if wanted is not None and tuple(map(as_dim, wanted)) != made.shape:
                raise ShapeError(f"{type(self).__name__}: the matrix has the shape {made.shape}, not {shape}")
        self._become(made.asformat(self.format)._cast(dtype))

    @classmethod
    def _from_arrays(cls, arrays: tuple[Any, ...], shape: Extents | None) -> Stored:
        raise NotImplementedError

    @classmethod
    def _from_entries(cls, entries: Entries, shape: Extents) -> Self:
        raise NotImplementedError

    def _entries(self) -> Entries:
        raise NotImplementedError

    @classmethod
    def _from_shape(cls, shape: Extents) -> Stored:
        nowhere = Tensor(np.empty(0, np.int64))
        return cls._from_entries(Entries(Tensor(np.empty(0)), nowhere, nowhere), shape)

    @classmethod
    def _from_matrix(cls, given: Any) -> Stored:
        if isinstance(given, Stored):
            return given
        if (x := atleast_2d(given) if cls._is_matrix else as_tensor(given)).ndim != 2:
            raise ShapeError(f"{cls.__name__}: takes a matrix, not {type_of(x)}")
        rows, columns = nonzero(x)
        return cls._from_entries(Entries(Gather(0)(x, rows, columns), rows, columns), extents(x.shape))

    @classmethod
    def _of(cls, data: Any, indices: Iterable[Any], shape: Iterable[Size]) -> Self:
        """With no checks. Each tensor is an object of its own, as the user may assign into it."""
        made = object.__new__(cls)
        own = [snapshot(x) if isinstance(x, Tensor) else x for x in (data, *indices)]
        vars(made).update(zip(("data", *cls._index_names), own, strict=True), shape=tuple(map(as_dim, shape)))
        return made

    def _become(self, other: Stored) -> None:
        vars(self).update(vars(other.copy()))

    def _take_apart(self) -> tuple[Any, ...]:
        return [self.data], Pattern(self._extents(), self._indices()), ["data"]

    @classmethod
    def _put_together(cls, pattern: Pattern, leaves: Iterable[Any]) -> Self:
        return cls._of(next(iter(leaves)), pattern.indices, pattern.shape)

    def _extents(self) -> Extents:
        return extents(self.shape)

    def _indices(self) -> tuple[Tensor, ...]:
        return tuple(snapshot(index_vector(getattr(self, name), name)) for name in self._index_names)

    def _values(self) -> Tensor:
        if (data := snapshot(as_tensor(self.data))).ndim != self._data_rank:
            raise ShapeError(
                f"{type(self).__name__}: the data of one matrix cannot be {type_of(data)}",
                hint="if vmap or scan stacked several, use them through ct.vmap",
            )
        return data

    def _values_for(self, index: Tensor) -> Tensor:
        return conform(self._values(), shape_of(index), f"{type(self).__name__}: the data for each index")

    def _with_data(self, data: Tensor) -> Self:
        return self._of(data, self._indices(), self._extents())

    def _cast(self, dtype: Any) -> Self:
        """Each stored entry on its own, also where several are at one place."""
        return self if dtype is None else self._with_data(cast(self._values(), as_dtype(dtype)))

    def _class(self, format: str) -> Any:
        if (format, self._is_matrix) not in CLASSES:
            raise UnsupportedError(f"sparse: there is no format {format!r}", hint="use 'csr', 'csc', 'coo' or 'dia'")
        return CLASSES[format, self._is_matrix]

    @property
    def dtype(self) -> DType:
        """The type of the entries."""
        return self.data.dtype

    @property
    def nnz(self) -> Any:
        """The number of entries that are stored, zeros and duplicates included."""
        return self.data.shape[-1]

    @property
    def size(self) -> Any:
        """The same as `nnz`."""
        return self.nnz

    def copy(self) -> Self:
        """The same matrix as an object of its own."""
        return self._with_data(as_tensor(self.data))

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """The same matrix as "csr", "csc", "coo" or "dia"."""
        if format in (None, self.format):
            return self.copy() if copy else self
        return self._class(str(format))._from_entries(self._entries(), self._extents())

    def tocsr(self, copy: bool = False) -> Any:
        """The matrix in compressed rows. A conversion sums duplicates and sorts the indices."""
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> Any:
        """The matrix in compressed columns. A conversion sums duplicates and sorts the indices."""
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool = False) -> Any:
        """The matrix as coordinates."""
        return self.asformat("coo", copy)

    def todia(self, copy: bool = False) -> Any:
        """The matrix as diagonals. Which diagonals it has must be known while tracing."""
        return self.asformat("dia", copy)

    def toarray(self, order: str | None = None) -> Tensor:
        """The dense matrix. Matrices that `vmap` stacked give a stack."""
        if (data := as_tensor(self.data)).ndim > self._data_rank:
            return vmap(lambda lane: self._with_data(lane).toarray())(data)
        values, rows, columns = self._entries()
        return tensor(Scatter(0, "add")(full(self._extents(), 0, values.dtype), values, rows, columns))

    def todense(self, order: str | None = None) -> Tensor:
        """The same as `toarray`. It is a tensor, never an `np.matrix`."""
        return self.toarray()

    def to_scipy(self) -> Any:
        """A copy, in SciPy's class of the same name."""
        import scipy.sparse

        data, *indices = (np.array(read(x, "a SciPy matrix")) for x in (self._values(), *self._indices()))
        kind = getattr(scipy.sparse, f"{self.format}_{'matrix' if self._is_matrix else 'array'}")
        arrays = (data, tuple(indices)) if self.format == "coo" else (data, *indices)
        made = kind(arrays, shape=tuple(map(operator.index, self.shape)))
        if hasattr(made, "check_format"):
            made.check_format()  # SciPy's own code trusts the indices
        return made

    def _as_seen_by_scipy(self) -> Any:
        """One copy for as long as this matrix stays as it is, since SciPy may sort it and then rely on that."""
        now = [x._data for x in (self._values(), *self._indices())]
        then, twin = getattr(self, "_twin", ([np.empty(0)], None))
        if twin is None or not all(
            a is b or np.array_equal(a, b, equal_nan=a.dtype.kind in "fc") for a, b in zip(now, then)
        ):
            self._twin = now, (twin := self.to_scipy())
        return twin

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            """To SciPy's own code this is one of its matrices, so its solvers take it. They ask `isinstance`."""
            is_own = frame_above(1).f_globals.get("__package__") == __package__  # the usual caller, told quickly
            if not is_own and not state.busy and next(scipy_frames(), None):
                return getattr(Stored._as_seen_by_scipy(self), name)
            return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self.data, self._indices(), self.shape)

    def __len__(self) -> NoReturn:
        raise DTypeError("a sparse matrix has no one length", hint="use .shape[0] or .nnz")

    def __repr__(self) -> str:
        shape, name = "x".join(map(str, self.shape)), type(self).__name__
        if not hasattr(self.data, "dtype") or self.data.ndim < self._data_rank:
            return f"<{shape} {name} of {self.data!r}>"
        return f"<{shape} {name} of {self.dtype}, with {self.nnz} stored entries>"
