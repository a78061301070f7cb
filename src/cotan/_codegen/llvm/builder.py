"""A small writer of LLVM IR text, with operators on values and structured control flow.

Nothing here sets a fast-math flag: an expression gives the same bits at every vector width.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_DIVISIONS = "udiv", "urem", "sdiv", "srem"
_LOCAL = re.compile(r"%v(\d+)")


class Type(NamedTuple):
    element: str
    lanes: int = 1  # one lane is a scalar

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return 64 if self.element == "ptr" else _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic spells this type."""
        name = "p0" if self.element == "ptr" else f"f{self.bits}" if self.is_float else self.element
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def times(self, lanes: int) -> Type:
        return Type(self.element, lanes)


I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, F32, F64, PTR, VOID = Type("half"), Type("float"), Type("double"), Type("ptr"), Type("void")


def literal(number: float, type: Type) -> str:
    """One element of `type`, as LLVM spells it."""
    if type is I64 and number.__class__ is int and abs(number) < 1 << 63:
        return str(number)
    if type.element == "ptr":
        return "null"
    if type.is_float:
        if type.bits == 32:
            overflows = abs(number) >= 2.0**128 - 2.0**103
            number = number * float("inf") if overflows else struct.unpack("f", struct.pack("f", number))[0]
        return f"0x{struct.unpack('Q', struct.pack('d', number))[0]:016X}"
    if type.bits == 1:
        return "true" if number else "false"
    half = 1 << (type.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


class Val:
    """An SSA value. Integers are signed to the operators; scalars and Python numbers broadcast."""

    __slots__ = ("fn", "type", "text")

    def __init__(self, fn: Function, type: Type, text: str) -> None:
        self.fn, self.type, self.text = fn, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth in Python: use Function.when or Val.select")

    def like(self, number: Operand) -> Val:
        return number if isinstance(number, Val) else self.fn.const(number, self.type)

    def splat(self, lanes: int) -> Val:
        if self.type.lanes == lanes:
            return self
        assert self.type.lanes == 1, (self.type, lanes)
        type = self.type.times(lanes)
        if self.text[0] not in "%@":
            return Val(self.fn, type, f"splat ({self})")
        first = self.fn.pure(type, f"insertelement {type} poison, {self}, i64 0")
        return self.fn.pure(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def binary(self, opcode: str, other: Operand, element: str | None = None) -> Val:
        a, b = self, self.like(other)
        if a.type.lanes != b.type.lanes:
            a, b = unify(a, b)
        may_fault = opcode in _DIVISIONS and not (b.text.isdecimal() and b.text != "0")
        return self.fn.pure(Type(element, a.type.lanes) if element else a.type, f"{opcode} {a}, {b.text}", may_fault)

    def _arithmetic(self, name: str, other: Operand) -> Val:
        return self.binary("f" + name if self.type.is_float else name, other)

    def compare(self, predicate: str, other: Operand) -> Val:
        return self.binary(f"{'fcmp' if self.type.is_float else 'icmp'} {predicate}", other, "i1")

    def _order(self, relation: str, other: Operand) -> Val:
        return self.compare(("o" if self.type.is_float else "s") + relation, other)

    def __add__(self, other: Operand) -> Val:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Val:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Val:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Val:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Val:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Val:
        return self.like(other) / self

    def __neg__(self) -> Val:
        return self.fn.pure(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __and__(self, other: Operand) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Val:
        return self.binary("xor", other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Val:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Val:
        return self.binary("ashr", other)

    def __lt__(self, other: Operand) -> Val:
        return self._order("lt", other)

    def __le__(self, other: Operand) -> Val:
        return self._order("le", other)

    def __gt__(self, other: Operand) -> Val:
        return self._order("gt", other)

    def __ge__(self, other: Operand) -> Val:
        return self._order("ge", other)

    __radd__, __rmul__ = __add__, __mul__

    def eq(self, other: Operand) -> Val:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def ne(self, other: Operand) -> Val:
        return self.compare("une" if self.type.is_float else "ne", other)

    def select(self, on_true: Operand, on_false: Operand) -> Val:
        """`on_true` where this condition holds. One side must be a `Val`, to give the type."""
        a, b = unify(on_true, on_false)
        lanes = max(self.type.lanes, a.type.lanes)
        a, b = a.splat(lanes), b.splat(lanes)
        return self.fn.pure(a.type, f"select {self}, {a}, {b}")

    def convert(self, opcode: str, element: Type) -> Val:
        """A lane-wise conversion such as `sext` or `bitcast`."""
        type = element.times(self.type.lanes)
        return self if type == self.type else self.fn.pure(type, f"{opcode} {self} to {type}")

    def reinterpret(self, type: Type) -> Val:
        """The same bits as a type that may have another number of lanes."""
        return self.fn.pure(type, f"bitcast {self} to {type}")

    def frozen(self) -> Val:
        """This value, or some fixed one if LLVM leaves it undefined."""
        return self.fn.pure(self.type, f"freeze {self}")

    def any(self) -> Val:
        """Whether this condition holds in any lane."""
        return self if self.type.lanes == 1 else self.reinterpret(Type(f"i{self.type.lanes}")).ne(0)

    def intrinsic(self, name: str, *others: Operand) -> Val:
        """`llvm.<name>` on operands and a result of one type, such as `fma`, `sqrt` or `smin`."""
        args = unify(self, *others)
        return self.fn.call(f"llvm.{name}.{args[0].type.suffix}", args[0].type, *args, pure=True)

    def lane(self, index: int | Val) -> Val:
        if self.type.lanes == 1:
            return self
        return self.fn.pure(self.type.times(1), f"extractelement {self}, {self.fn.index(index)}")

    def with_lane(self, index: int | Val, item: Val) -> Val:
        if self.type.lanes == 1:
            return item
        return self.fn.pure(self.type, f"insertelement {self}, {item}, {self.fn.index(index)}")

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        """The lanes `picks` of this vector followed by `other`; -1 is any value."""
        if other is None and list(picks) == list(range(self.type.lanes)):
            return self
        if other is None and self.type.lanes == 1:
            return self.splat(len(picks))
        if other is None and len(picks) == 1:
            return self.lane(max(picks[0], 0))
        mask = ", ".join(f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks)
        second = f"{self.type} poison" if other is None else other
        text = f"shufflevector {self}, {second}, <{len(picks)} x i32> <{mask}>"
        return self.fn.pure(self.type.times(len(picks)), text)

    def offset(self, count: int | Val, element: Type = I8) -> Val:
        """This pointer moved by `count` elements; a vector of counts gives a vector of pointers."""
        if isinstance(count, int) and count == 0:
            return self
        index = self.fn.index(count)
        return self.fn.pure(PTR.times(index.type.lanes), f"getelementptr {element}, {self}, {index}")

    def load(self, type: Type, constant: bool = False) -> Val:
        """With `constant`, nothing writes there while the function runs."""
        instruction = f"load {type}, {self}, align {max(type.bits // 8, 1)}"
        return self.fn.pure(type, instruction, may_fault=True) if constant else self.fn.emit(type, instruction)

    def store(self, value: Val) -> None:
        self.fn.do(f"store {value}, {self}, align {max(value.type.bits // 8, 1)}")


Operand = Val | float


def unify(*operands: Operand) -> list[Val]:
    """The operands as values with the same number of lanes."""
    widest = max((x for x in operands if isinstance(x, Val)), key=lambda x: x.type.lanes)
    return [widest.like(x).splat(widest.type.lanes) for x in operands]


class Variable:
    """A mutable local, which LLVM turns into registers."""

    def __init__(self, fn: Function, type: Type) -> None:
        self.type, self.address = type, fn.alloca(type)

    def get(self) -> Val:
        return self.address.load(self.type)

    def set(self, value: Operand) -> None:
        self.address.store(value if isinstance(value, Val) else self.address.fn.const(value, self.type))


class _Region:
    """Code that may not run, or may run many times. `start` is the number of the last name made before it."""

    __slots__ = ("start", "preheader", "is_certain", "is_rare", "has_exit", "known")

    def __init__(self, start: int, preheader: list[str] | None, is_certain: bool, is_rare: bool) -> None:
        self.start, self.is_rare = start, is_rare
        self.is_certain = is_certain  # to run at least once, so a load may move out of it
        self.preheader = preheader  # of a counted loop: it runs once, if the loop takes a step
        self.has_exit = False  # so far
        self.known: list[str] = []  # the pure instructions whose values end with it


class Function:
    """The body of one function.

    A pure instruction that is already in scope is not emitted again, and a new one goes before the outermost loop that
    it does not depend on. So kernels need none of LLVM's more expensive passes.

        with fn.loop(0, m) as i, fn.loop(0, n) as j:      emits      for i: v1 = i * n
            use(i * n + j, i * n)                                        for j: v2 = v1 + j; use(v2, v1)

    Names are numbered in order, so an instruction can leave each loop that began after its youngest operand.
    """

    def __init__(self, module: Module, result: Type = VOID) -> None:
        self.module, self.result = module, result
        self._parameters: list[str] = []
        self._lines: list[str] = []
        self._pieces: list[list[str]] = [[], self._lines]  # the allocas, then runs of lines and preheaders
        self._known: dict[str, Val] = {}
        self._regions = [_Region(0, None, False, False)]
        self._moved: dict[str, int] = {}  # where a hoisted value now stands among the numbered names
        self._count = 0

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def parameter(self, type: Type, attributes: str = "") -> Val:
        name = f"%a{len(self._parameters)}"
        self._parameters.append(f"{type} {attributes} {name}")
        return Val(self, type, name)

    def const(self, number: float, type: Type = I64) -> Val:
        text = literal(number, type)
        return Val(self, type, text if type.lanes == 1 else f"splat ({type.element} {text})")

    def vector(self, numbers: Sequence[float], element: Type) -> Val:
        if len(numbers) == 1:
            return self.const(numbers[0], element.times(1))
        items = ", ".join(f"{element.element} {literal(number, element)}" for number in numbers)
        return Val(self, element.times(len(numbers)), f"<{items}>")

    def index(self, number: int | Val) -> Val:
        return number if isinstance(number, Val) else self.const(number)

    def symbol(self, name: str) -> Val:
        """The address of a function or a global."""
        return Val(self, PTR, f"@{name}")

    def do(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def emit(self, type: Type, instruction: str) -> Val:
        name = self._fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return Val(self, type, name)

    def pure(self, type: Type, instruction: str, may_fault: bool = False) -> Val:
        """With `may_fault`, as for a load, it is never run where it would not have been."""
        known = self._known.get(instruction)
        if known is None:
            name, home = self._fresh("%v"), self._outermost_loop(instruction, may_fault)
            if home is None or home.preheader is None:
                self._lines.append(f"  {name} = {instruction}")
            else:
                home.preheader.append(f"  {name} = {instruction}")
                self._moved[name[2:]] = home.start
            (home or self._regions[-1]).known.append(instruction)
            known = self._known[instruction] = Val(self, type, name)
        return known

    def _outermost_loop(self, instruction: str, may_fault: bool) -> _Region | None:
        home, youngest = None, 0
        if len(self._regions) > 1:
            for number in _LOCAL.findall(instruction):
                youngest = max(youngest, self._moved.get(number) or int(number))
        for region in reversed(self._regions):
            if region.start < youngest or region.is_rare or (may_fault and region.has_exit):
                break
            if region.preheader is not None:
                home = region
            if may_fault and not region.is_certain:
                break
        return home

    def call(self, callee: str | Val, result: Type, *args: Val, pure: bool = False) -> Val:
        """Call a function pointer, or a function by name, which is declared unless the module defines it."""
        if isinstance(callee, str):
            self.module.declare(callee, result, [arg.type for arg in args])
            callee = self.symbol(callee)
        instruction = f"call {result} {callee.text}({', '.join(map(str, args))})"
        if result == VOID:
            self.do(instruction)
            return Val(self, VOID, "")
        return self.pure(result, instruction) if pure else self.emit(result, instruction)

    def copy_bytes(self, target: Val, source: Val, count: Val) -> None:
        self.call("llvm.memcpy.p0.p0.i64", VOID, target, source, count, self.const(0, I1))

    def fill_bytes(self, target: Val, byte: int, count: Val) -> None:
        self.call("llvm.memset.p0.i64", VOID, target, self.const(byte, I8), count, self.const(0, I1))

    def alloca(self, type: Type | str, align: int | None = None) -> Val:
        name = self._fresh("%s")
        self._pieces[0].append(f"  {name} = alloca {type}" + (f", align {align}" if align else ""))
        return Val(self, PTR, name)

    def variable(self, initial: Val) -> Variable:
        variable = Variable(self, initial.type)
        variable.set(initial)
        return variable

    def label(self) -> str:
        return self._fresh("b")

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        """Leave for `label`. Code may follow, and is unreachable."""
        self._leave(f"br label %{label}")

    def jump_if(self, condition: Val, label: str, rare: bool = False) -> None:
        with self.when(condition, rare):
            self.jump(label)

    def _leave(self, instruction: str) -> None:
        self.do(instruction)
        self.begin(self.label())
        for region in self._regions:
            region.has_exit = True

    def enter(self, label: str) -> None:
        """Fall through into the block `label`."""
        self.do(f"br label %{label}")
        self.begin(label)

    def ret(self, value: Val | None = None) -> None:
        self._leave("ret void" if value is None else f"ret {value}")

    @contextmanager
    def scope(self, preheader: list[str] | None = None, certain: bool = False, rare: bool = False) -> Iterator[None]:
        """Code that may not run: what follows it cannot reuse its values."""
        self._regions.append(_Region(self._count, preheader, certain, rare))
        yield
        for instruction in self._regions.pop().known:
            del self._known[instruction]

    @contextmanager
    def when(self, condition: Val, rare: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rare else ""
        self.do(f"br {condition}, label %{then}, label %{after}{weights}")
        self.begin(then)
        with self.scope(rare=rare):
            yield
        self.enter(after)

    @contextmanager
    def loop(self, start: int | Val, stop: int | Val, step: int = 1, unrolled: int = 1) -> Iterator[Val]:
        """Run the body for each index of `range(start, stop, step)`, with a positive step."""
        first, end = self.index(start), self.index(stop)
        before, body, latch, after, following = *(self.label() for _ in range(4)), self._fresh("%n")
        self.do(f"br {first < end}, label %{before}, label %{after}")
        self.begin(before)
        preheader, self._lines = self._lines, []
        self._pieces.append(self._lines)
        self.enter(body)
        with self.scope(preheader, certain=isinstance(start, int) and isinstance(stop, int) and start < stop):
            index = self.emit(I64, f"phi i64 [{first.text}, %{before}], [{following}, %{latch}]")
            yield index
            self.enter(latch)
            self.do(f"{following} = add nsw {index}, {step}")
            hint = self.module.unrolling_hint(unrolled) if unrolled > 1 else ""
            goes_on = self.emit(I1, f"icmp slt i64 {following}, {end.text}")
            self.do(f"br {goes_on}, label %{body}, label %{after}{hint}")
        self.begin(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body until it jumps to the label given."""
        top, after = self.label(), self.label()
        self.enter(top)
        with self.scope():
            yield after
        self.do(f"br label %{top}")
        self.begin(after)

    def text(self, attributes: str) -> str:
        """Everything after the function's name. A body that returns nothing needs no final `ret`."""
        ending = "  ret void" if self.result == VOID else "  unreachable"
        head = f"({', '.join(self._parameters)}) {attributes} {{\nentry:"
        return "\n".join([head, *itertools.chain(*self._pieces), ending, "}"])


class Module:
    def __init__(self, attributes: str = "") -> None:
        self.attributes = f"nounwind {attributes}"  # given to every function
        self._declared: dict[str, str] = {}
        self._defined: dict[str, str] = {}
        self._shared: dict[str | bytes, str] = {}

    def declare(self, name: str, result: Type, parameters: Sequence[Type]) -> None:
        if name not in self._declared:
            self._declared[name] = f"declare {result} @{name}({', '.join(map(str, parameters))})"

    def unrolling_hint(self, times: int) -> str:
        """What the last branch of a loop ends with, for LLVM to unroll it."""
        name = f"!{times}"
        self._declared[name] = f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.count", i32 {times}}}}}'
        return f", !llvm.loop {name}"

    def __contains__(self, name: str) -> bool:
        return name in self._defined

    def define(self, name: str, fn: Function, attributes: str = "", linkage: str = "") -> None:
        self._defined[name] = f"define {linkage} {fn.result} @{name}{fn.text(f'{attributes} {self.attributes}')}"

    def share(self, prefix: str, fn: Function, attributes: str = "") -> str:
        """Define an internal function unless an equal one exists, and return its name."""
        body = fn.text(f"{attributes} {self.attributes}")
        if body not in self._shared:
            name = self._shared[body] = f"{prefix}{len(self._shared)}"
            self._defined[name] = f"define internal {fn.result} @{name}{body}"
        return self._shared[body]

    def add_global(self, name: str, definition: str) -> None:
        self._defined[name] = f"@{name} = {definition}"

    def data(self, content: bytes) -> str:
        """The name of a constant that holds `content`."""
        if content not in self._shared:
            name = self._shared[content] = f"data{len(self._shared)}"
            escaped = "\\" + content.hex("\\") if content else ""
            self.add_global(name, f'private unnamed_addr constant [{len(content)} x i8] c"{escaped}", align 64')
        return self._shared[content]

    def __str__(self) -> str:
        declarations = [text for name, text in self._declared.items() if name not in self._defined]
        return "\n\n".join([*self._defined.values(), "\n".join(declarations)]) + "\n"
