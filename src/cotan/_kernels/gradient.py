"""A kernel's gradient as another kernel: the statements that it still needs, then their transposes in reverse.

The transpose of a read is a write at the same subscripts, and an affine one compiles to a gather.

    Y[i] += X[i + r] * W[r]    gives    dX[a] = zeros_like(X[a])
                                        dX[i + r] += dY[i] * W[r]
"""

import ast
import itertools
from collections.abc import Collection, Iterable
from typing import Any

from cotan._ir.errors import UnsupportedError
from cotan._kernels.expressions import OVER
from cotan._kernels.parser import COMBINERS, Text, names_in, parse
from cotan._kernels.partials import complex_parts, differentiate, varying_reads
from cotan._kernels.resolved import Access, ResolvedKernel, Step

_SIGNS = {combiner: f"{sign}=" for sign, combiner in COMBINERS.items()}
_STARTS = {"add": "zeros_like({})", "multiply": "ones_like({})"}
_STARTS |= {"maximum": "zeros_like({}) - inf", "minimum": "zeros_like({}) + inf"}


class _Writer:
    """Collects the statements of a new kernel, under names that clash with none of an old one's."""

    def __init__(self, old: ResolvedKernel, taken: Iterable[str]) -> None:
        self.lines: list[tuple[str, str]] = []  # each with the name that it writes
        self.taken = {*old.text.names(), *old.text.sizes, *taken}
        self.sizes, self.fill = dict(old.text.sizes), dict(old.text.fill)
        self.axes = [self.fresh(letter) for letter in ("abcd" * 8)[: max(old.ranks.values())]]

    def fresh(self, wish: str) -> str:
        candidates = itertools.chain([wish], (f"{wish}_{count}" for count in itertools.count(2)))
        name = next(name for name in candidates if name not in self.taken)
        self.taken.add(name)
        return name

    def whole(self, name: str, rank: int) -> str:
        return at(name, self.axes[:rank])

    def write(self, target: str, combiner: str | None, value: str) -> None:
        self.lines.append((target.partition("[")[0], f"{target} {_SIGNS[combiner]} {ast.unparse(_tree(value))}"))

    def text(self, outputs: Iterable[str]) -> Text:
        """The kernel, without the statements that `outputs` do not need."""
        needed, kept = set(outputs), []
        for name, line in reversed(self.lines):
            if name in needed:
                kept.append(line)
                needed |= parse(line).names()
        text = parse("\n".join(reversed(kept)))
        text.sizes = {name: size for name, size in self.sizes.items() if name in needed}
        text.fill = {name: value for name, value in self.fill.items() if name in needed}
        return text


def _tree(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def at(name: str, subscripts: Iterable[Any]) -> str:
    listed = ", ".join(part if isinstance(part, str) else ast.unparse(part) for part in subscripts)
    return f"{name}[{listed}]" if listed else name


def _renamed(node: ast.expr, names: dict[str, str]) -> str:
    copy = _tree(ast.unparse(node))
    for name in names_in(copy):
        name.id = names.get(name.id, name.id)
    return ast.unparse(copy)


def _single_assignments(
    resolved: ResolvedKernel, passed: Collection[str]
) -> tuple[ResolvedKernel, dict[str, str], list[str]]:
    """The same kernel with a name for each version of a tensor, what each one starts from, and its outputs.

    `Y[i] = X[i]; Y[i] += W[i]` becomes `Y[i] = X[i]; Y_2[i] += W[i]`, where `Y_2` starts from `Y`.
    """
    writer = _Writer(resolved, passed)
    current = {name: name for name in resolved.inputs}
    starts: dict[str, str] = {}
    for step in resolved.steps:
        name, rank = step.target.name, len(step.target.forms)
        subscripts = [_renamed(subscript, current) for subscript in step.target.subscripts]
        version = writer.fresh(name) if name in current else name
        writer.write(at(version, subscripts), step.combiner, _renamed(step.value, current))
        versions = [version]
        if step.continues:
            starts[version] = current[name]
        if step.continues and step.combiner != "add":  # the start joins in by a statement of its own
            versions.append(writer.fresh(name))
            held, folded = writer.whole(current[name], rank), writer.whole(version, rank)
            writer.write(writer.whole(versions[-1], rank), None, f"{step.combiner}({held}, {folded})")
        for table in (writer.sizes, writer.fill):
            if name in table:
                table.update(dict.fromkeys(versions, table[name]))
        current[name] = versions[-1]
    text = parse("\n".join(line for _, line in writer.lines))
    text.sizes, text.fill = writer.sizes, writer.fill
    return ResolvedKernel(text, resolved.inputs), starts, [current[name] for name in resolved.outputs]


class _Gradient(_Writer):
    def __init__(self, resolved: ResolvedKernel, starts: dict[str, str], taken: Iterable[str]) -> None:
        super().__init__(resolved, taken)
        self.resolved, self.starts = resolved, starts
        self.cotangents: dict[str, str] = {}  # of the tensors that have one so far
        self.masked: set[str] = set()  # the tensors whose cotangent came through a choice

    def like(self, name: str, other: str, combiner: str = "add") -> None:
        """Begin `name` with the shape of `other` and the combiner's identity."""
        rank = self.resolved.ranks[other]
        self.write(self.whole(name, rank), None, _STARTS[combiner].format(self.whole(other, rank)))

    def fills_itself(self, access: Access) -> bool:
        """Would a write at these subscripts, with no shape given, have that of the accessed tensor?"""
        return access.is_plain and self.sizes.keys().isdisjoint(access.indices)

    def forward(self, step: Step) -> None:
        name, start = step.target.name, self.starts.get(step.target.name)
        if start is not None and step.combiner == "add":
            self.write(self.whole(name, len(step.target.forms)), None, self.whole(start, len(step.target.forms)))
        elif start is not None and step.combiner:
            self.like(name, start, step.combiner)
        self.lines.append((name, step.line.text))

    def within(self, step: Step, target: str, combiner: str | None, value: str) -> None:
        """Write a statement whose indices have the ranges that they have in `step`.

        A read of `step` that `value` lacks may be what bounds an index. It is then kept, as in `over(dY[i], W[r])`.
        """
        accesses = [Access(node, step.indices) for node in ast.walk(_tree(value)) if isinstance(node, ast.Subscript)]
        unsettled = step.indices.keys() - self.sizes.keys() - {index for read in accesses for index in read.alone}
        bounds = []
        for read in (*step.reads.values(), step.target):
            if not unsettled.isdisjoint(read.indices) and str(read) not in map(str, accesses):
                accesses.append(read)
                bounds.append(str(read))
                unsettled -= {*read.alone}
        mentioned = {name.id for part in (target, value, *bounds) for name in names_in(_tree(part))}
        bounds += [index for index in step.indices if index not in mentioned]
        self.write(target, combiner, f"{OVER}({value}, {', '.join(bounds)})" if bounds else value)

    def tally(self, step: Step, suffix: str, combiner: str, value: str) -> str:
        """Fold another value as `step` folds its own, and return the read of the result."""
        target = step.target
        name = self.fresh(f"{target.name}_{suffix}")
        if not self.fills_itself(target):
            self.like(name, target.name, combiner)
        if target.name in self.fill:
            self.fill[name] = 1
        self.within(step, at(name, target.subscripts), combiner, value)
        return at(name, target.subscripts)

    def seed(self, step: Step) -> str:
        """The cotangent of the right side."""
        g, out = at(self.cotangents[step.target.name], step.target.subscripts), str(step.target)
        value = f"({ast.unparse(step.value)})"
        if step.combiner in ("maximum", "minimum"):
            ties = self.tally(step, "ties", "add", f"ones_like({out}) if {value} == {out} else 0")
            return f"{g} / {ties} if {value} == {out} else 0"
        if step.combiner == "multiply":  # the product of the others, without dividing by zero
            zeros = self.tally(step, "zeros", "add", f"{value} == 0")
            rest = self.tally(step, "rest", "multiply", f"1 if {value} == 0 else {value}")
            return f"{g} * ({out} / {value} if {value} != 0 else {rest} if {zeros} == 1 else 0)"
        return g

    def cotangent(self, name: str, needs_shape: bool) -> str:
        if name not in self.cotangents:
            self.cotangents[name] = self.fresh(f"d{name}")
            if needs_shape:
                self.like(self.cotangents[name], name)
        if name in self.fill:
            self.fill[self.cotangents[name]] = 0
        return self.cotangents[name]

    def backward(self, step: Step, varying: Collection[str]) -> None:
        name, rank, start = step.target.name, len(step.target.forms), self.starts.get(step.target.name)
        g = self.cotangent(name, False)
        if start and start in varying and step.combiner == "add":
            self.write(self.whole(self.cotangent(start, False), rank), "add", self.whole(g, rank))
            if name in self.masked:
                self.masked.add(start)
        if not varying_reads(step.value, step.reads, varying):
            return

        def store(expression: str) -> str:
            target = at(self.fresh("t"), step.indices)
            self.within(step, target, None, expression)
            return target

        masked = name in self.masked or name in self.fill or step.combiner in ("maximum", "minimum")
        parts, masked = differentiate(step.value, step.reads, varying, self.seed(step), masked, store)
        for read, part in parts:
            self.within(step, at(self.cotangent(read.name, not self.fills_itself(read)), read.subscripts), "add", part)
            if masked:
                self.masked.add(read.name)


def cotangent_names(resolved: ResolvedKernel) -> list[str]:
    """What a gradient calls the cotangents of the outputs."""
    writer = _Writer(resolved, resolved.text.ignores)
    return [writer.fresh(f"d{name}") for name in resolved.outputs]


def _refuse_complex(resolved: ResolvedKernel, varying: Collection[str]) -> None:
    """The partial derivatives are traced on real numbers, so they would lack conjugates and real parts."""
    tensors: set[str] = set()
    for step in resolved.steps:
        parts = complex_parts(step.value, step.reads, tensors)
        if step.value in parts:
            tensors.add(step.target.name)
        if any(varying_reads(part, step.reads, varying) for part in parts) or not tensors.isdisjoint(varying):
            raise UnsupportedError("kernel: a printed gradient is for real tensors", hint="use ct.grad or ct.vjp")


def derive(resolved: ResolvedKernel, name: str, passed: Collection[str]) -> Text:
    """The kernel for the gradient in the input `name`."""
    seeds = cotangent_names(resolved)
    single, starts, outputs = _single_assignments(resolved, [*passed, *seeds])
    gradient = _Gradient(single, starts, [*resolved.inputs, *resolved.text.ignores, *seeds])
    gradient.cotangents = dict(zip(outputs, seeds))
    single.ranks |= {input: resolved.ranks[input] for input in resolved.inputs}
    varying = {name}
    for step in single.steps:
        gradient.forward(step)
        if varying_reads(step.value, step.reads, varying) or starts.get(step.target.name) in varying:
            varying.add(step.target.name)
    _refuse_complex(single, varying)
    for step in reversed(single.steps):
        if step.target.name in varying and step.target.name in gradient.cotangents:
            gradient.backward(step, varying)
    text = gradient.text([gradient.cotangent(name, True)])
    text.ignores = tuple(sorted({*resolved.inputs, *resolved.text.ignores, *seeds} - text.names()))
    return text
