"""The members of `Tensor` that the layers above install, declared for editors and type checkers.

`_ops/operators.py` and `_array/methods.py` define them, and a test holds these signatures to theirs.
"""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, Generic, TypeAlias, TypeVar, overload

Axes: TypeAlias = int | Iterable[int] | None
Tensor = TypeVar("Tensor")  # the class itself, which is built on this module

class At(Generic[Tensor]):
    """`x.at[key]`, whose methods return a new tensor with those elements changed."""

    def __getitem__(self, key: Any) -> At[Tensor]: ...
    def get(self) -> Tensor:
        """The elements at the key, as `x[key]` gives them."""
    def set(self, values: Any) -> Tensor:
        """A copy with `values` at the key. Of repeated indices, the last wins."""
    def add(self, values: Any) -> Tensor:
        """A copy with `values` added at the key."""
    def subtract(self, values: Any) -> Tensor:
        """A copy with `values` subtracted at the key."""
    def multiply(self, values: Any) -> Tensor:
        """A copy with the elements at the key multiplied by `values`."""
    def min(self, values: Any) -> Tensor:
        """A copy with the elements at the key lowered to `values`, where those are smaller."""
    def max(self, values: Any) -> Tensor:
        """A copy with the elements at the key raised to `values`, where those are larger."""

class Flat(Generic[Tensor]):
    """`x.flat`: the elements in a row, to read, to iterate over and to assign into."""

    def __getitem__(self, key: Any) -> Tensor: ...
    def __setitem__(self, key: Any, values: Any) -> None: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __len__(self) -> int: ...
    def copy(self) -> Tensor: ...

class Members(Generic[Tensor]):
    @property
    def T(self) -> Tensor:
        """This tensor with its axes reversed."""
    @property
    def mT(self) -> Tensor:
        """This tensor with its last two axes exchanged."""
    @property
    def real(self) -> Tensor:
        """The real part."""
    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
    @property
    def at(self) -> At[Tensor]:
        """`x.at[key].set(values)`, `add` and so on give an updated copy."""
    @property
    def flat(self) -> Flat[Tensor]:
        """The elements in a row, to read, to iterate over and to assign into."""
    @flat.setter
    def flat(self, values: Any) -> None: ...
    @property
    def device(self) -> str:
        """Where the elements are: "cpu" or "cuda"."""
    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
    @property
    def nbytes(self) -> Any:
        """The bytes of all the elements: an int, or a `Dim`."""

    def all(self, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
        """Whether no element along `axis` is zero."""

    def any(self, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
        """Whether some element along `axis` is not zero."""

    def argmax(self, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first largest element, or of the first NaN."""

    def argmin(self, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first smallest element, or of the first NaN."""

    def argsort(
        self, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = True
    ) -> Tensor:
        """The indices that sort this tensor along `axis`. The order is always stable."""

    def argpartition(self, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
        """The indices that give `ct.partition`."""

    def astype(
        self,
        dtype: Any,
        /,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
        *,
        device: Any = None,
    ) -> Tensor:
        """This tensor converted to `dtype`."""

    def clip(self, /, min: Any = None, max: Any = None) -> Tensor:
        """This tensor limited to the range from `min` to `max`. At a bound, the whole gradient goes to this tensor."""

    def choose(self, /, choices: Any, out: Any = None, mode: str = "raise") -> Tensor:
        """For each element, that of the choice whose number this tensor has there."""

    def compress(self, /, condition: Any, axis: int | None = None, out: Any = None) -> Tensor:
        """The slices along `axis` for which `condition` holds."""

    def conj(self) -> Tensor:
        """The complex conjugate."""

    def conjugate(self) -> Tensor:
        """The complex conjugate."""

    def copy(self) -> Tensor:
        """The same values in a tensor of their own, which may be assigned into."""

    def cumprod(self, /, axis: int | None = None, dtype: Any = None) -> Tensor:
        """Running products along `axis`, or by default along all the elements in a row."""

    def cumsum(self, /, axis: int | None = None, dtype: Any = None) -> Tensor:
        """Running sums along `axis`, or by default along all the elements in a row."""

    def diagonal(self, /, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """The diagonal of two axes, `offset` places above the main one, as a last axis."""

    def dot(self, b: Any, /) -> Tensor:
        """The sum of products over the last axis of this tensor and the last but one of `b`, or its only one."""

    def max(self, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
        """The largest element along `axis`. Ties share the gradient."""

    def mean(self, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
        """The average over `axis`."""

    def min(self, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
        """The smallest element along `axis`. Ties share the gradient."""

    def nonzero(self, /, *, size: Any = None, fill_value: Any = 0) -> tuple[Tensor, ...]:
        """The indices of the elements that are not zero, one tensor per axis."""

    def prod(
        self, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        """The product over `axis`. Its gradient is right even where elements are zero."""

    def ravel(self, /, order: str = "C") -> Tensor:
        """All the elements in a row."""

    def repeat(self, repeats: Any, /, axis: int | None = None, *, total_repeat_length: Any = None) -> Tensor:
        """Each element repeated along `axis`, by one count or by a count each."""

    def round(self, /, decimals: int = 0) -> Tensor:
        """This tensor rounded to `decimals` places, halves going to the even neighbour."""

    def searchsorted(self, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
        """Where each of `x2` would go in this sorted vector: to the left or to the right of its equals."""

    def squeeze(self, /, axis: Axes = None) -> Tensor:
        """This tensor without the given axes of length 1, by default all of them."""

    def std(
        self,
        /,
        axis: Axes = None,
        dtype: Any = None,
        *,
        correction: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
    ) -> Tensor:
        """The square root of `var`. Like a norm, it has gradient 0 where it is 0."""

    def sum(
        self, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        """The sum over `axis`. Bools and small integers are summed in 64 bits."""

    def swapaxes(self, /, axis1: int, axis2: int) -> Tensor:
        """This tensor with two axes exchanged."""

    def take(self, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Tensor:
        """`x[:, ..., indices]` along `axis`. `mode` may "wrap" or "clip" indices that are out of range."""

    def trace(self, /, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
        """The sum of `diagonal`."""

    def var(
        self,
        /,
        axis: Axes = None,
        dtype: Any = None,
        *,
        correction: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
    ) -> Tensor:
        """The variance over `axis`, dividing by the count less `correction`, which NumPy calls `ddof`."""

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """The same elements in `shape`, given as one tuple or size by size. One size may be -1."""
    def transpose(self, *axes: Any) -> Tensor:
        """This tensor with its axes in the order `axes`, by default reversed."""
    def flatten(self, order: str = "C") -> Tensor:
        """All the elements in a row, as a tensor of their own."""
    def fill(self, /, value: Any) -> None:
        """`x[...] = value`."""
    def partition(self, /, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
        """`x[...] = ct.partition(x, kth, axis)`."""
    def put(self, /, indices: Any, values: Any, mode: str = "raise") -> None:
        """`ct.put`, which changes this tensor."""
    def sort(self, /, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """`x[...] = ct.sort(x, axis)`."""
    def view(self, /, dtype: Any = None) -> Tensor:
        """The same bits as another dtype of that width. One of the two must be an integer, and neither `bool`."""
    def tobytes(self, /, order: str = "C") -> bytes:
        """The bytes of the elements."""
    def item(self, *position: Any) -> Any:
        """One element as a Python number."""
    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        """This tensor on "cpu" or "cuda"."""
    def __add__(self, other: Any, /) -> Tensor: ...
    def __radd__(self, other: Any, /) -> Tensor: ...
    def __sub__(self, other: Any, /) -> Tensor: ...
    def __rsub__(self, other: Any, /) -> Tensor: ...
    def __mul__(self, other: Any, /) -> Tensor: ...
    def __rmul__(self, other: Any, /) -> Tensor: ...
    def __truediv__(self, other: Any, /) -> Tensor: ...
    def __rtruediv__(self, other: Any, /) -> Tensor: ...
    def __floordiv__(self, other: Any, /) -> Tensor: ...
    def __rfloordiv__(self, other: Any, /) -> Tensor: ...
    def __mod__(self, other: Any, /) -> Tensor: ...
    def __rmod__(self, other: Any, /) -> Tensor: ...
    def __pow__(self, other: Any, /) -> Tensor: ...
    def __rpow__(self, other: Any, /) -> Tensor: ...
    def __matmul__(self, other: Any, /) -> Tensor: ...
    def __rmatmul__(self, other: Any, /) -> Tensor: ...
    def __and__(self, other: Any, /) -> Tensor: ...
    def __rand__(self, other: Any, /) -> Tensor: ...
    def __or__(self, other: Any, /) -> Tensor: ...
    def __ror__(self, other: Any, /) -> Tensor: ...
    def __xor__(self, other: Any, /) -> Tensor: ...
    def __rxor__(self, other: Any, /) -> Tensor: ...
    def __lshift__(self, other: Any, /) -> Tensor: ...
    def __rlshift__(self, other: Any, /) -> Tensor: ...
    def __rshift__(self, other: Any, /) -> Tensor: ...
    def __rrshift__(self, other: Any, /) -> Tensor: ...
    def __eq__(self, other: Any, /) -> Tensor: ...
    def __ne__(self, other: Any, /) -> Tensor: ...
    def __lt__(self, other: Any, /) -> Tensor: ...
    def __le__(self, other: Any, /) -> Tensor: ...
    def __gt__(self, other: Any, /) -> Tensor: ...
    def __ge__(self, other: Any, /) -> Tensor: ...
    def __neg__(self) -> Tensor: ...
    def __pos__(self) -> Tensor: ...
    def __abs__(self) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    def __divmod__(self, other: Any, /) -> tuple[Tensor, Tensor]: ...
    def __rdivmod__(self, other: Any, /) -> tuple[Tensor, Tensor]: ...
    @overload
    def __round__(self, ndigits: None = None) -> int: ...
    @overload
    def __round__(self, ndigits: int) -> Tensor: ...
    def __getitem__(self, key: Any, /) -> Tensor: ...
    def __setitem__(self, key: Any, values: Any, /) -> None: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __reversed__(self) -> Iterator[Tensor]: ...
    def __contains__(self, value: Any, /) -> bool: ...
    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType: ...
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any: ...
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any: ...
