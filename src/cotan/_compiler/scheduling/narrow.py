"""Sums of products of bytes, 16-bit integers and half-precision floats, as sums over 32-bit words.

A dot-product instruction multiplies the two or four numbers in a 32-bit lane by those in another, and adds all the
products to a 32-bit total. So each operand is copied with its neighbouring terms side by side in one word:

    out[i, j] += int32(a[i, k]) * int32(b[k, j])        for k < 384, over bytes
    out[i, j] += vpdpbusd(a4[i, k], b4[k, j])           for k < 96, where b4[k, j] holds b[4 * k : 4 * k + 4, j]

The second is tiled and packed like any product of 32-bit numbers. Without such an instruction, an operand is at least
converted once, and not each time that it is read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from cotan._compiler.scheduling.axes import in_memory_order, simplify_axes, stride, target_of
from cotan._compiler.scheduling.tiling import Tiler, Tiling, is_product, length
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, HALVES, INT32, DType, arithmetic_dtype, as_dtype
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import DOT_PRODUCTS
from cotan._statements.rewrite import inside, is_constant, is_widening
from cotan._statements.tree import Apply, Buffer, Const, Element, Expr, Statement, axes_in, cast, extent, ravel_index

_WORD = np.dtype("uint32")
_LEAST_REUSE = 16  # reads of each element, for which it is worth converting beforehand
_PARTS = 16  # of a search for the smallest number, which threads share
# With 8 significant bits each, a product is a multiple of 2**-126 if the biased exponents add up to this.
_LEAST_EXPONENTS = 2 * (127 + 7) - 126


@dataclass
class Form:
    """A statement, and the statements that prepare its operands."""

    is_invariant: Callable[[Buffer], bool]  # of the program's own buffers
    statement: Statement = field(init=False)
    copies: list[Statement] = field(default_factory=list)
    made: dict[Buffer, bool] = field(default_factory=dict)  # what they write, and whether it is invariant

    def invariant(self, buffer: Buffer) -> bool:
        return self.made[buffer.storage] if buffer.storage in self.made else self.is_invariant(buffer)

    def add(
        self, axes: Sequence[Symbol], value: Expr, combiner: str | None = None, over: Sequence[Symbol] = ()
    ) -> Element:
        """A new dense buffer over `axes` that holds `value`, or its fold `over` further axes."""
        shape = tuple(map(extent, axes))
        out = Element(Buffer(TensorType(shape, value.dtype)), ravel_index([axis.poly for axis in axes], shape))
        copy = simplify_axes(Statement((*axes, *over), out, value, combiner))
        out.buffer.source = copy.reads()[0].buffer.source
        self.made[out.buffer] = all(self.invariant(read.buffer) for read in copy.reads())
        self.copies.append(copy)
        return out


class _Layout(NamedTuple):
    """What to copy of an operand: `source` over the axes in `places`, each with its value in the product's terms."""

    source: Element
    places: dict[Symbol, Size]


def narrow_forms(tiler: Tiler, tiling: Tiling) -> Iterator[Form]:
    """Other ways to compute the tiler's statement, if it is such a sum. `tiling` is the best for it as it stands."""
    statement = tiler.statement
    if not (tiler.folds and statement.combiner == "add" and is_product(statement.value)):
        return
    operands = [factor.args[0] if is_widening(factor) else factor for factor in statement.value.args]
    reads = [x for x in operands if isinstance(x, Element) and not x.args and x.dtype.itemsize < 4]
    is_narrow = len(reads) == 2 and (statement.value.dtype == INT32 or statement.value.dtype in HALVES)
    if not is_narrow or any(axes_in(extent(axis)) for axis in statement.axes):
        return
    for name in tiler.target.dot_products:
        held = [as_dtype(x) for x in DOT_PRODUCTS[name].operands if (x == "bfloat16") == (reads[0].dtype in HALVES)]
        pair = next((pair for pair in (reads, reads[::-1]) if held and all(map(_fits, pair, held))), None)
        if pair and _cannot_saturate(name, pair[1]) and (form := _by_words(tiler, name, pair, held)):
            yield form
    if (form := _converted(tiler, tiling, reads)).copies:
        yield form


def _fits(read: Element, dtype: DType) -> bool:
    return read.dtype == dtype or (dtype.kind in "iu" and np.can_cast(read.dtype, dtype))


def _cannot_saturate(name: str, second: Element) -> bool:
    largest, known = DOT_PRODUCTS[name].largest, second.buffer.magnitude
    return largest is None or (known is not None and known <= largest)


def _elements(tiler: Tiler, read: Element) -> int:
    return sizes.estimate(sizes.product(extent(axis) for axis in tiler.statement.axes if axis in read.symbols))


def _layout(tiler: Tiler, read: Element, summed: Symbol | None = None) -> _Layout | None:
    """The elements that are read, or if windows overlap as in a convolution, the whole buffer around `summed`."""
    buffer = read.buffer
    if _elements(tiler, read) <= sizes.estimate(buffer.size):
        axes = in_memory_order([axis for axis in tiler.statement.axes if axis in read.symbols], read)
        return _Layout(read, {axis: axis.poly for axis in axes})
    if summed is None:
        flat = Symbol("i", extent=buffer.size)
        return _Layout(Element(buffer, flat.poly), {flat: read.offset})
    step = stride(read, summed)
    count = None if step is None else sizes.exact_quotient(buffer.size, extent(summed) * step)
    if step is None or count is None:
        return None
    period, rest = extent(summed) * step, read.offset - summed.poly * step
    if not sizes.within(sizes.mod(rest, period), step):
        return None
    outer, inner = Symbol("i", extent=count), Symbol("i", extent=step)
    places = {outer: sizes.floordiv(rest, period), summed: summed.poly, inner: sizes.mod(rest, period)}
    source = Element(buffer, outer.poly * period + summed.poly * step + inner.poly)
    single = {axis: 0 for axis in (outer, inner) if extent(axis) == 1}
    return _Layout(_at(source, single), {axis: place for axis, place in places.items() if axis not in single})


def _at(element: Element, places: dict[Symbol, Size] | dict[Symbol, int]) -> Element:
    return Element(element.buffer, sizes.substitute(element.offset, places))


def _converted(tiler: Tiler, tiling: Tiling, reads: Sequence[Element]) -> Form:
    """The product of 32-bit copies. Weights that fill vectors stay narrow: reading them may take most of the time."""
    form, statement = Form(tiler.invariant), tiler.statement
    factors, dtype = list(statement.value.args), statement.value.dtype
    for at, read in enumerate(reads):
        is_streamed = tiler.invariant(read.buffer) and tiling.vector in read.symbols
        is_reused = tiler.work >= _LEAST_REUSE * min(_elements(tiler, read), sizes.estimate(read.buffer.size))
        if is_reused and not is_streamed and (layout := _layout(tiler, read)):
            copy = form.add(list(layout.places), cast(layout.source, arithmetic_dtype(dtype)))
            factors[at] = _at(copy, layout.places)
    form.statement = Statement(statement.axes, statement.target, Apply("multiply", factors, dtype), "add")
    return form


def _by_words(tiler: Tiler, name: str, reads: Sequence[Element], held: Sequence[DType]) -> Form | None:
    """The product by the instruction `name`, whose operands are words of numbers of the dtypes `held`."""
    form, statement, count = Form(tiler.invariant), tiler.statement, _WORD.itemsize // held[0].itemsize
    shared = [axis for axis in statement.reduced if all(axis in read.symbols for read in reads)]
    summed = max(shared, key=length, default=None)
    if summed is None or length(summed) <= count:
        return None
    word = Symbol("i", extent=sizes.ceildiv(extent(summed), count))
    operands: list[Element] = []
    for read, dtype in zip(reads, held):
        if (layout := _layout(tiler, read, summed)) is None:
            return None
        operands.append(_words(form, layout, dtype, summed, word))
    conditions = [_never_subnormal(form, *operands)] if held[0] in HALVES else []
    value = Apply(name, [*operands, *conditions], statement.value.dtype)
    axes = tuple(word if axis is summed else axis for axis in statement.axes)
    form.statement = Statement(axes, target_of(statement), value, "add")
    return form


def _words(form: Form, layout: _Layout, dtype: DType, summed: Symbol, word: Symbol) -> Element:
    """The operand with its terms along `summed` gathered into words, the last of which is filled with zeros."""
    count = _WORD.itemsize // dtype.itemsize
    axes = [word if axis is summed else axis for axis in layout.places]

    def term(position: Size) -> Expr:
        offset, guard = sizes.substitute(layout.source.offset, {summed: position}), inside(position, extent(summed))
        return cast(Element(layout.source.buffer, offset, guards=[] if is_constant(guard, True) else [guard]), dtype)

    if axes[-1] is word:  # the terms are side by side already, so the copy's own bytes are the words
        padded, shape = Symbol("i", extent=extent(word) * count), tuple(map(extent, axes))
        narrow = form.add([*axes[:-1], padded], term(padded.poly)).buffer
        view = Buffer(TensorType(shape, _WORD), narrow.source)
        view.shares = narrow
        return _at(Element(view, ravel_index([axis.poly for axis in axes], shape)), layout.places)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    bits = [cast(Apply("bitcast", [term(word.poly * count + at)], unsigned), _WORD) for at in range(count)]
    shifted = [_apply("left_shift", x, 8 * dtype.itemsize * at) for at, x in enumerate(bits)]
    return _at(form.add(axes, reduce(lambda x, y: _apply("bitwise_or", x, y), shifted)), layout.places)


def _apply(function: str, x: Expr, y: Expr | int, dtype: DType = _WORD) -> Expr:
    return Apply(function, [x, y if isinstance(y, Expr) else Const(y, _WORD)], dtype)


def _never_subnormal(form: Form, a: Element, b: Element) -> Element:
    """Whether no operand, product or partial sum is subnormal. The bfloat16 instructions would take those for 0."""
    first, second = (_least_exponent(form, x.buffer) for x in (a, b))
    are_normal = _apply("greater", _apply("minimum", first, second), 0, BOOL)
    stay_normal = _apply("greater_equal", _apply("add", first, second), _LEAST_EXPONENTS, BOOL)
    return form.add([], _apply("bitwise_and", are_normal, stay_normal, BOOL))


def _least_exponent(form: Form, words: Buffer) -> Expr:
    """At most the biased exponent of any number but 0 in these pairs of bfloat16."""
    part = Symbol("i", extent=_PARTS)
    at = Symbol("i", extent=sizes.ceildiv(words.size, _PARTS))
    # Parts may overlap, which a minimum does not mind, so they all have one length.
    pair = Element(words, sizes.minimum(part.poly * extent(at), words.size - extent(at)) + at.poly)
    # Each magnitude goes to the top of a word, less 1, so that 0 wraps round to the largest.
    low, high = (_apply("subtract", _apply("left_shift", x, 17), 1) for x in (pair, _apply("right_shift", pair, 16)))
    least = _apply("minimum", low, high)
    return _apply("right_shift", form.add([], form.add([part], least, "minimum", [at]), "minimum", [part]), 24)
