"""Evaluating scalar expressions for several points of a statement's domain at once, one in each vector lane."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import I32, I64, Operand, Val
from cotan._codegen.llvm.dot_products import add_bfloat16_pairs, add_dot_product
from cotan._codegen.llvm.maths import multiply_add
from cotan._codegen.llvm.operations import (
    combine,
    from_memory,
    memory_type,
    operate,
    register_type,
    rounded,
    to_memory,
)
from cotan._codegen.llvm.scope import Scope
from cotan._compiler.scheduling.axes import target_of
from cotan._compiler.scheduling.tiling import dot_product_in, is_product
from cotan._ir import sizes
from cotan._ir.dtypes import FLOATS, identity
from cotan._ir.sizes import Compound, Size, Symbol
from cotan._statements.tree import Apply, Buffer, Const, Element, Expr, IndexValue, Inside, Statement

_NUMPY = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}
_ZEROS = 4096  # bytes that a load whose guard fails reads instead


class Location(NamedTuple):
    """Where an element is in each lane: at `base + moved + offsets` in its buffer."""

    base: Size
    moved: Val | None  # what data or unknown strides add
    offsets: np.ndarray | None  # each lane's constant distance, or None if `moved` is a vector and includes it
    by_lane: Mask  # the lanes whose guards hold
    for_all: Val | None  # the guards that are the same in all lanes


class Lanes:
    """`bindings` express axes by symbols that `scope` knows, and by those of `positions`, which differ by lane.

    With the binding `j: start + lane` and the positions `lane: [0, 1, 2, 3]`, the element `x[i, 2 * j]` of rows of
    length `n` has the base `i * n + 2 * start`, and the offsets `[0, 2, 4, 6]`.

    A value that is the same in all lanes stays a scalar. Lanes that share a `memo`, as the parts of one tile do,
    share what depends only on bindings that they agree on.
    """

    def __init__(
        self,
        scope: Scope,
        bindings: Mapping[Symbol, Size] | None = None,
        positions: Mapping[Symbol, np.ndarray] | None = None,
        mask: Mask = None,
        memo: dict[Hashable, Val] | None = None,
    ) -> None:
        self.scope, self.fn, self.mask = scope, scope.fn, mask
        self.bindings, self.positions = bindings or {}, positions or {}
        self.count = len(next(iter(self.positions.values()), [0]))
        self.memo = {} if memo is None else memo
        self.forwarded: dict[Buffer, Val] = {}  # results of earlier statements at these same points
        self.given: Mapping[Expr, Val] = {}  # values that the printer has at hand already
        self.padded: set[Buffer] = set()  # those that an idle lane may read too

    def value(self, expr: Expr) -> Val:
        if expr in self.given:
            return self.given[expr]
        if isinstance(expr, Element) and expr.buffer.storage in self.forwarded:
            return self.forwarded[expr.buffer.storage]
        key = expr, *[index for axis, index in self.bindings.items() if axis in expr.symbols]
        value = self.memo.get(key)
        if value is None:
            value = self.memo[key] = self._compute(expr)
        return value

    def _compute(self, expr: Expr) -> Val:
        if isinstance(expr, Apply):
            args = [self.value(arg) for arg in expr.args]
            if expr.function == "power" and self.mask is not None and args[0].type.lanes > 1:
                args[0] = self.select(args[0], 1)  # an idle lane must not take the slow path
            result = operate(self.scope.target, expr.function, args, [arg.dtype for arg in expr.args], expr.dtype)
            return result if expr.function in ("where", "cast") else rounded(result, expr.dtype)
        if isinstance(expr, Element):
            return self._load(expr)
        if isinstance(expr, Const):
            return self.fn.const(expr.value, register_type(expr.dtype))
        if isinstance(expr, IndexValue):
            return self._index(sizes.substitute(expr.index, self.bindings))
        assert isinstance(expr, Inside)
        return access.mask_value(self.fn, self._condition(expr))

    def forward(self, buffer: Buffer, value: Val) -> None:
        """Let later statements at these points read `buffer` from a register, rounded as memory would hold it."""
        self.forwarded[buffer.storage] = rounded(value, buffer.dtype)

    def select(self, active: Val, idle: Operand) -> Val:
        return active if self.mask is None else access.mask_value(self.fn, self.mask).select(active, idle)

    def _index(self, index: Size) -> Val:
        def lookup(symbol: Symbol) -> Val:
            known = self.positions.get(symbol)
            return self.scope.symbol(symbol) if known is None else self.fn.vector(known.tolist(), I64)

        return self.scope.size(index, lookup)

    def _per_lane(self, index: Size) -> np.ndarray:
        total = np.zeros(self.count, int)
        for monomial, coefficient in sizes.terms_of(index):
            term = np.full(self.count, coefficient)
            for atom in monomial:
                if isinstance(atom, Compound):
                    term = term * _NUMPY[atom.kind](self._per_lane(atom.left), self._per_lane(atom.right))
                elif isinstance(atom, Symbol):
                    term = term * self.positions[atom]
            total = total + term
        return total

    def _split(self, index: Size) -> tuple[Size, np.ndarray | None]:
        """`index` as a base and a constant per lane, or as it is if its lanes are not known distances apart."""
        index = sizes.substitute(index, self.bindings)
        if sizes.symbols_of(index).isdisjoint(self.positions):
            return index, np.zeros(self.count, int)
        terms = sizes.terms_of(index)
        varying = sizes.from_terms(
            t for t in terms if any(not atom.symbols.isdisjoint(self.positions) for atom in t[0])
        )
        if not sizes.symbols_of(varying) <= self.positions.keys():
            return index, None
        return index - varying, self._per_lane(varying)

    def _condition(self, guard: Expr) -> Mask:
        """None if it always holds. A scalar if it is the same in all lanes."""
        if isinstance(guard, Const):
            return None if guard.value else np.zeros(self.count, bool)
        if not isinstance(guard, Inside):
            return self.value(guard)
        base, offsets = self._split(guard.index)
        if offsets is not None and isinstance(base, int) and isinstance(guard.extent, int):
            holds = (base + offsets >= 0) & (base + offsets < guard.extent)
            return None if holds.all() else holds
        index = self._index(base) if offsets is None else self.scope.size(base)
        extent = self.scope.size(guard.extent)
        if offsets is not None and offsets.any():
            # A register holds twice as many 32-bit lanes, and clamping the base first changes no answer.
            if isinstance(guard.extent, int) and max(guard.extent, np.abs(offsets).max()) < 1 << 28:
                index = index.intrinsic("smax", -1 << 29).intrinsic("smin", 1 << 29)
                index, extent = index.convert("trunc", I32), self.fn.const(guard.extent, I32)
            index = index + self.fn.vector(offsets.tolist(), index.type)
        return index.compare("ult", extent)

    def _locate(self, element: Element) -> Location:
        base, offsets = self._split(element.offset)
        moved = None
        if offsets is None:
            base, moved = 0, self._index(base)
        for lookup, stride in zip(element.lookups, element.strides):
            step = self.value(lookup) * self.scope.size(stride)
            moved = step if moved is None else moved + step
        if moved is not None and moved.type.lanes > 1:
            moved, offsets = moved if offsets is None else moved + self.fn.vector(offsets.tolist(), I64), None
        by_lane, for_all = None, None
        for condition in map(self._condition, element.guards):
            if isinstance(condition, Val) and condition.type.lanes == 1:
                for_all = condition if for_all is None else for_all & condition
            else:
                by_lane = access.intersect(self.fn, by_lane, condition)
        return Location(base, moved, offsets, by_lane, for_all)

    def _pointer(self, element: Element, base: Size, moved: Val | None) -> Val:
        type = memory_type(element.dtype)
        pointer, shift = self.scope.pointer(element.buffer), sizes.constant_term(base)
        if not isinstance(base, int):  # a tile's accesses differ in the shift alone, which is free in an instruction
            pointer = pointer.offset(self.scope.size(base - shift), type)
        if moved is not None and moved.type.lanes == 1:
            pointer = pointer.offset(moved, type)
        return pointer.offset(shift, type)

    def _load(self, element: Element) -> Val:
        buffer, type = element.buffer, memory_type(element.dtype)
        if buffer.size == 0:
            return self.fn.const(0, register_type(element.dtype))
        base, moved, offsets, by_lane, for_all = self._locate(element)
        is_uniform = offsets is not None and not offsets.any()
        mask = access.intersect(self.fn, by_lane, None if is_uniform or buffer in self.padded else self.mask)
        if self.scope.in_registers(buffer) and isinstance(base, int) and moved is None and offsets is not None:
            size = sizes.as_int(buffer.size)
            whole = self.scope.pointer(buffer).load(type.times(size))
            value = access.distribute(whole, np.clip(base + offsets[: 1 if is_uniform else None], 0, size - 1), mask)
            value = value if for_all is None else for_all.select(value, 0)
        else:
            pointer = self._pointer(element, base, moved)
            if for_all is not None and offsets is not None and 0 <= offsets.min() <= offsets.max() < _ZEROS // 8:
                pointer = for_all.select(pointer, self.fn.symbol(self.fn.module.data(bytes(_ZEROS))))
            elif for_all is not None:
                mask = access.intersect(self.fn, mask, for_all.splat(self.count))
            if offsets is None:
                assert moved is not None
                value = access.gather(pointer, moved, type, mask)
            else:
                value = access.load(
                    self.scope.target, pointer, offsets, type, mask, buffer.storage in self.scope.constant
                )
        if by_lane is not None:
            value = access.mask_value(self.fn, by_lane).select(value, 0)
        return from_memory(value, element.dtype)

    def prefetch(self, element: Element, ahead: Size, nearest: bool = True) -> None:
        base, _ = self._split(element.offset)
        access.prefetch(self._pointer(element, base + ahead, None), nearest)

    def store(self, element: Element, value: Val) -> None:
        base, moved, offsets, by_lane, for_all = self._locate(element)
        mask, buffer = access.intersect(self.fn, by_lane, self.mask), element.buffer
        value = to_memory(value, element.dtype).splat(self.count)
        with self.fn.when(for_all) if for_all is not None else self.fn.scope():
            if offsets is None:
                assert moved is not None
                access.scatter(self._pointer(element, base, None), moved, value, mask)
            elif (
                self.scope.in_registers(buffer)
                and isinstance(base, int)
                and moved is None
                and not isinstance(mask, Val)
            ):
                size = sizes.as_int(buffer.size)
                pointer, active = self.scope.pointer(buffer), np.ones(self.count, bool) if mask is None else mask
                if active.any():
                    pointer.store(access.blend(pointer.load(value.type.times(size)), base + offsets, value, active))
            elif (
                buffer.storage in self.scope.streamed
                and mask is None
                and moved is None
                and self._is_whole_line(base, offsets, value)
            ):
                access.stream(self._pointer(element, base, None), value)
            else:
                access.store(self.scope.target, self._pointer(element, base, moved), offsets, value, mask)

    def _is_whole_line(self, base: Size, offsets: np.ndarray, value: Val) -> bool:
        is_vector = self.count * value.type.bits == 8 * self.scope.target.vector_bytes
        return is_vector and sizes.mod(base, self.count) == 0 and offsets.tolist() == list(range(self.count))

    def start(self, statement: Statement) -> Val:
        """What the statement's fold starts from, in every lane."""
        assert statement.combiner is not None
        dtype = statement.value.dtype
        return self.fn.const(identity(statement.combiner, dtype), register_type(dtype).times(self.count))

    def fold(self, statement: Statement, total: Val, subnormals: bool = False) -> Val:
        """`total` with the statement's value at these points folded in. With `subnormals`, none is flushed."""
        assert statement.combiner is not None
        value = statement.value
        if name := dot_product_in(value):
            a, b = (self.value(arg) for arg in value.args[:2])
            if subnormals:
                return add_bfloat16_pairs(self.scope.target, total, a, b)
            return add_dot_product(name, total, a, b)
        if statement.combiner == "add" and is_product(value) and value.dtype in FLOATS:
            a, b = (self.value(arg) for arg in value.args)
            lanes = max(total.type.lanes, a.type.lanes, b.type.lanes)
            return multiply_add(self.scope.target, a.splat(lanes), b.splat(lanes), total.splat(lanes))
        return combine(statement.combiner, total, self.value(value), value.dtype)

    def run(self, statement: Statement, stored: bool = True) -> Val:
        """Carry out a pointwise statement or an update."""
        target = target_of(statement)
        value = self.fold(statement, self._load(target)) if statement.combiner else self.value(statement.value)
        if stored:
            self.store(target, value)
        return value


def lanes_mask(count: int, active: int | Val) -> Mask:
    """The first `active` of `count` lanes."""
    if isinstance(active, int):
        return None if active >= count else np.arange(count) < active
    return access.first_lanes(count, active)
