"""Statements as one thread runs them: a point at a time, in scalar code."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from cotan._codegen.llvm.builder import I32, I64, PTR, Module, Val
from cotan._codegen.llvm.lanes import Lanes
from cotan._codegen.llvm.operations import from_memory, memory_type, register_type, to_memory
from cotan._codegen.llvm.scope import Closure, Scope
from cotan._codegen.ptx.kernels import TARGET, volume
from cotan._compiler.scheduling.axes import in_memory_order, target_of
from cotan._ir import sizes
from cotan._ir.graph import SMALL
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.tree import Buffer, Element, Statement, extent

_UNROLLED = 400  # instructions


class KernelScope(Closure):
    """Only what the kernel never writes is `noalias`, which would let loads move across a barrier."""

    def __init__(self, module: Module, written: Collection[Buffer]) -> None:
        super().__init__(module, TARGET)
        self.written = {buffer.storage for buffer in written}

    def pointer(self, buffer: Buffer) -> Val:
        storage = buffer.storage
        if storage not in self.pointers and storage in self.written:
            self.needs.append(storage)
            self.pointers[storage] = self.fn.parameter(PTR)
        return super().pointer(buffer)


class Point(Lanes):
    """One lane."""

    def __init__(
        self, scope: Scope, bindings: Mapping[Symbol, Size] | None = None, memo: dict[Hashable, Val] | None = None
    ) -> None:
        super().__init__(scope, bindings, memo=memo)
        self.cells: Mapping[Buffer, Val] = {}  # the address of this point's element of a row that the thread keeps

    def address(self, element: Element) -> tuple[Val, Val | None]:
        """Where `element` is, and the condition on which it may be touched, if there is one."""
        if element.buffer in self.cells:
            return self.cells[element.buffer], None
        base, moved, _, never, condition = self._locate(element)
        position = self.scope.size(base) if moved is None else self.scope.size(base) + moved
        if spacing := self.scope.spacing.get(element.buffer.storage):
            position = position * spacing
        address = self.scope.pointer(element.buffer).offset(position, memory_type(element.dtype))
        return address, self.fn.const(0).ne(0) if isinstance(never, np.ndarray) else condition

    def _load(self, element: Element) -> Val:
        if element.buffer.size == 0:
            return self.fn.const(0, register_type(element.dtype))
        type, (address, condition) = memory_type(element.dtype), self.address(element)
        if condition is None:
            return from_memory(address.load(type), element.dtype)
        value = self.fn.variable(self.fn.const(0, type))
        with self.fn.when(condition):
            value.set(address.load(type))
        return from_memory(value.get(), element.dtype)

    def store(self, element: Element, value: Val) -> None:
        address, condition = self.address(element)
        with self.fn.scope() if condition is None else self.fn.when(condition):
            address.store(to_memory(value, element.dtype))


def locate(scope: Scope, axes: Sequence[Symbol], number: Val) -> None:
    """Set `axes` to their point of that number."""
    word = I32 if sizes.at_most(volume(axes), 1 << 31) else I64  # a GPU divides 64-bit numbers slowly
    number = number.convert("trunc", word)
    for axis in axes[:0:-1]:
        length = scope.size(extent(axis)).convert("trunc", word)
        scope.symbols[axis] = number.binary("urem", length).convert("zext", I64)
        number = number.binary("udiv", length)
    scope.symbols.update(dict.fromkeys(axes[:1], number.convert("zext", I64)))


def _visit(scope: Scope, axes: Sequence[Symbol], unrolled: bool) -> Iterator[dict[Symbol, Size]]:
    if unrolled or not axes:
        lengths = sizes.as_ints(map(extent, axes))
        yield from (dict[Symbol, Size](zip(axes, point)) for point in product(*map(range, lengths)))
        return
    with scope.fn.loop(0, scope.size(extent(axes[0]))) as index:
        scope.symbols[axes[0]] = index
        yield from _visit(scope, axes[1:], unrolled)


def run_statement(scope: Scope, statement: Statement, axes: Sequence[Symbol]) -> None:
    """Carry out `statement` along `axes`; its other axes are set. Few points are unrolled, to stay in registers."""
    out, folds = target_of(statement), statement.combiner is not None and not statement.update
    inner = statement.reduced if folds else statement.ordered
    outer = in_memory_order([axis for axis in axes if axis not in inner], out)
    inner = tuple(axis for axis in inner if axis in axes)
    count = volume(axes)
    unrolled = (
        isinstance(count, int)
        and sizes.is_static(map(extent, axes))
        and 0 < count <= SMALL
        and count * (arithmetic(statement.value) + 1) <= _UNROLLED
    )
    memo: dict[Hashable, Val] | None = {} if unrolled and not statement.update else None
    for place in _visit(scope, outer, unrolled):
        if not folds:
            for step in _visit(scope, inner, unrolled):
                Point(scope, place | step, memo).run(statement)
            continue
        total = scope.fn.variable(Point(scope).start(statement))
        for term in _visit(scope, inner, unrolled):
            total.set(Point(scope, place | term, memo).fold(statement, total.get()))
        Point(scope, place, memo).store(out, total.get())
