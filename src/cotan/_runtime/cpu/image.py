"""A compiled program without its compiler: object code, and what it takes to call it and to answer its calls."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cotan._codegen import abi
from cotan._core.tensor import Tensor
from cotan._core.trace import blaming
from cotan._ir import sizes
from cotan._ir.dtypes import DType, as_native
from cotan._ir.errors import OutOfMemoryError
from cotan._ir.graph import Op, TensorType
from cotan._ir.interpreter import evaluate
from cotan._ir.sizes import Symbol
from cotan._ir.source import Source
from cotan._ops import checks
from cotan._runtime.cpu import engine
from cotan._runtime.cpu.entry import make_entry


class Failure(NamedTuple):
    """What to raise for a check that does not hold."""

    error: str
    message: str
    details: int  # how many numbers come with it
    hint: str | None
    source: Source | None


class Request(NamedTuple):
    """A call into Python. Its words are the addresses of arrays of `types`, then the values of `symbols`."""

    op: Op | None  # None to take a result of data-dependent size
    types: list[TensorType]
    operands: int  # the other arrays are for the op's results
    symbols: list[Symbol]
    source: Source | None


class Image(NamedTuple):
    objects: Sequence[bytes]
    inputs: list[tuple[DType, list[int]]]
    results: list[tuple[DType, int]]
    returned: list[bool]  # for each result of the graph: does it come by a request?
    slots: int
    sites: list[Failure | Request]
    is_brief: bool

    def entry(self, library: engine.Library, bound: Sequence[np.ndarray], single: bool = False) -> Callable[..., Any]:
        entry = make_entry(
            library,
            self.inputs,
            self.results,
            self.slots,
            _Server(self.sites),
            partial(_failure, self.sites),
            Tensor,
            bound=bound,
            release_gil=not self.is_brief,
            single=single,
        )
        if True in self.returned and not single:
            return partial(_in_order, entry, np.argsort(np.argsort(self.returned, kind="stable")).tolist())
        return entry


class Runnable:
    entry: Callable[..., Any]

    def run(self, arrays: Sequence[np.ndarray]) -> Any:
        """Like `entry`, for arrays in any layout."""
        results = self.entry(*arrays)
        return self.entry(*map(as_native, arrays)) if results is NotImplemented else results


class Relinked(Runnable):
    """The images of an executable for this processor, with its bound arrays again. Those are in C order."""

    def __init__(self, images: Sequence[Image], bound: Sequence[np.ndarray]) -> None:
        for image in images:
            self.entry = image.entry(engine.link(image.objects, engine.host_target(), from_disk=True), bound)
            if image is not images[-1]:
                bound = [*bound, *(packed._data for packed in self.entry())]


def _in_order(entry: Callable[..., Any], order: Sequence[int], *arguments: Any) -> Any:
    """Results of data-dependent size come back last."""
    results = entry(*arguments)
    return results if results is NotImplemented else tuple(results[at] for at in order)


def _failure(sites: Sequence[Failure | Request], site: int, a: int, b: int) -> BaseException:
    if site == abi.OUT_OF_MEMORY:
        wanted = f"{b:,} bytes" if b >= 0 else "more bytes than can be counted"
        hint = "if this is the gradient of a long loop, pass checkpoints= to the loop; otherwise use smaller inputs"
        return OutOfMemoryError(f"compiled code could not get {wanted}", hint)
    check = sites[site]
    assert isinstance(check, Failure)
    return checks.failure(check.error, check.message, (a, b)[: check.details], check.hint, check.source)


class _Specialised(NamedTuple):
    """A request for some values of its sizes."""

    sizes: list[int]
    op: Op | None
    arrays: list[tuple[tuple[int, ...], DType, "type[ctypes.Array[ctypes.c_char]]"]]  # shape, dtype and memory


def _specialise(request: Request, numbers: list[int]) -> _Specialised:
    bindings = dict(zip(request.symbols, numbers))
    types = [type.substitute(bindings) for type in request.types]
    arrays = [(sizes.as_ints(x.shape), x.dtype, ctypes.c_char * sizes.as_int(x.nbytes)) for x in types]
    return _Specialised(numbers, request.op and request.op.substitute(bindings), arrays)


class _Server:
    """Answers the calls from compiled code into Python."""

    def __init__(self, sites: Sequence[Failure | Request]) -> None:
        self.sites = sites
        self._last: dict[int, _Specialised] = {}  # by site

    def __call__(self, number: int, address: int, late_results: list[Tensor]) -> None:
        request = self.sites[number]
        assert isinstance(request, Request)
        count = len(request.types)
        words = (ctypes.c_int64 * (count + len(request.symbols))).from_address(address)[:]
        last = self._last.get(number)
        if last is None or last.sizes != words[count:]:
            last = self._last[number] = _specialise(request, words[count:])
        _, op, forms = last

        def view(at: int) -> np.ndarray:
            """No variable may hold this: a traceback outlives the memory."""
            shape, dtype, raw = forms[at]
            return np.ndarray(shape, dtype, memoryview(raw.from_address(words[at])))

        if op is None:
            late_results.append(Tensor(view(0).copy()))
            return
        with blaming(request.source), np.errstate(all="ignore"):
            results = evaluate(op, [view(at).copy() for at in range(request.operands)])
        for at, result in zip(range(request.operands, count), results, strict=True):
            view(at)[...] = result
