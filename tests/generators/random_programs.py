"""Seeded random programs, as Python source, so that one that fails can be read and cut down.

A program is valid for every value of its sizes, 0 included. Its values stay near 1, and it branches only on
thresholds that nothing is likely to tie with, so that rounding alone does not change what it does.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.generators.random_expressions import ALONG_AXIS, BINARY, PRELUDE, REDUCTIONS, UNARY

MOST_ELEMENTS = 200_000  # in one tensor, counting the steps and lanes around it
MOST_STEPS = 80  # of nested loops together, as the interpreter takes each in Python


@dataclass
class Variable:
    name: str
    shape: tuple[str, ...]  # numbers, or names of sizes
    used: bool = False


@dataclass
class Program:
    """`source` defines `f(x0, x1, ...)`, which returns a list of tensors. Each of `cases` has the arguments' shapes."""

    source: str
    dtype: str
    cases: list[list[tuple[int, ...]]]
    shapes: dict[str, str] | None
    transforms: list[str] = field(default_factory=list)


def spell(shape):
    return f"({', '.join(shape)}{',' * (len(shape) == 1)})"


class DoesNotFit(Exception):
    """A statement is too large, or needs sizes that its operands lack. Another is drawn."""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.scope, self.count = [], [], 0
        self.depth, self.steps, self.lanes = 0, 1, 1
        self.largest = {}  # of each named size
        self.never_zero = set("1234")

    def program(self):
        pick = self.random.choice
        pools = [
            [0, 1, 2, 3, 4, 5, 7],
            [1, 2, 3, 5, 8, 9, 16, 17, 33],
            pick([[2, 3, 6], [15, 64, 67, 130], [259, 600]]),
        ]
        symbolic = self.random.random() < 0.3
        cases = [{name: pick(pool) for name, pool in zip("abc", pools)} for _ in range(1 + 2 * symbolic)]
        if symbolic:
            cases[-1][pick("abc")] = pick([0, 1])
        self.largest = {name: max(case[name] for case in cases) for name in "abc"}
        self.never_zero.update(name for name in "abc" if all(case[name] for case in cases))
        shapes = [tuple(self.random.sample("abc", 2)), *(self.shape() for _ in range(2))]
        shapes.append(tuple(name for name in "abc" if name not in shapes[0]))
        inputs = [Variable(f"x{at}", shape) for at, shape in enumerate(shapes)]
        with self.function("f", inputs):
            self.emit(f"({', '.join(shapes[0])}), ({shapes[-1][0]},) = x0.shape, x3.shape")
            self.statements(self.random.randint(2, 7))
            results = [v for v in self.scope[len(inputs) :] if not v.used or self.random.random() < 0.15]
            self.emit(f"return [{', '.join(v.name for v in results)}]")
        dtype = pick(["float64", "float64", "float32"])
        return Program(
            PRELUDE.format(dtype=dtype) + "\n".join(self.lines) + "\n",
            dtype,
            [[tuple(int(case.get(size, size)) for size in shape) for shape in shapes] for case in cases],
            {v.name: " ".join(v.shape) for v in inputs} if symbolic else None,
            pick([[], ["grad"], ["grad"], ["jvp"], ["vmap"], ["grad", "jvp"]]),
        )

    # Bookkeeping

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def size(self, shape):
        return math.prod(max(1, self.largest.get(size) or (int(size) if size.isdigit() else 1)) for size in shape)

    def fits(self, shape):
        if len(shape) > 4 or self.size(shape) * self.steps * self.lanes > MOST_ELEMENTS:
            raise DoesNotFit
        return tuple(shape)

    def define(self, expression, shape):
        variable = Variable(self.name("v"), self.fits(shape))
        self.emit(f"{variable.name} = {expression}  # {spell(shape)}")
        self.scope.append(variable)
        return variable

    def define_resized(self, expression, shape, axis, largest):
        """A tensor whose `axis` has a new size, which is read back from it."""
        size = self.name("n")
        self.largest[size] = largest
        variable = self.define(expression, (*shape[:axis], size, *shape[axis + 1 :]))
        self.emit(f"{size} = {variable.name}.shape[{axis}]")
        return variable

    @contextmanager
    def function(self, name, parameters, signature=None, steps=1, lanes=1):
        if self.steps * max(steps, 1) > MOST_STEPS:
            raise DoesNotFit
        self.emit(f"def {name}({signature or ', '.join(v.name for v in parameters)}):")
        outer = self.scope, self.depth, self.steps, self.lanes
        self.scope, self.depth = [*self.scope, *parameters], self.depth + 1
        self.steps, self.lanes = self.steps * max(steps, 1), self.lanes * lanes
        try:
            yield
        finally:
            self.scope, self.depth, self.steps, self.lanes = outer

    def statements(self, count):
        plain = [self.unary, self.binary, self.binary, self.reduction, self.along_axis, self.contraction, self.view]
        plain += [self.slice, self.gather, self.scatter, self.join, self.special, self.contraction, self.reduction]
        plain += [self.update, self.update]
        nesting = [self.scan, self.scan, self.while_loop, self.fori_loop, self.branch, self.derivative, self.vmap]
        while count:
            lines, scope, used = len(self.lines), len(self.scope), [v.used for v in self.scope]
            nests = self.random.random() < [0.3, 0.2, 0.1, 0][self.depth - 1]
            try:
                self.random.choice(nesting if nests else plain)()
                count -= 1
            except DoesNotFit:
                del self.lines[lines:], self.scope[scope:]
                for variable, was_used in zip(self.scope, used):
                    variable.used = was_used

    # Operands

    def shape(self, most=3):
        sizes = ["a", "b", "c", "a", "b", "c", "1", "2", "3", "4"]
        while self.size(shape := tuple(self.random.choices(sizes, k=self.random.randint(0, most)))) > 30_000:
            pass
        return shape

    def operand(self, least_rank=0):
        options = [v for v in self.scope if len(v.shape) >= least_rank]
        weights = [(1 + at) ** 2 * (1 if v.used else 3) for at, v in enumerate(options)]
        (variable,) = self.random.choices(options, weights)
        self.fits(variable.shape)
        variable.used = True
        return variable

    def operand_and_axis(self):
        x = self.operand(1)
        return x, self.random.randrange(len(x.shape))

    def adapted(self, x, shape):
        """An expression of `x` that broadcasts to `shape`: its other axes are summed, and the rest lined up."""
        x.used, places = True, []
        for size in x.shape:
            free = [at for at, other in enumerate(shape) if other == size and at not in places]
            places.append(self.random.choice(free) if free else None)
        summed, kept = tuple(at for at, p in enumerate(places) if p is None), [p for p in places if p is not None]
        text = f"mean({x.name}, {summed})" if summed else x.name
        if kept != sorted(kept):
            text += f".transpose({tuple(kept.index(place) for place in sorted(kept))})"
        if kept and len(kept) < len(shape) - min(kept):
            text += f"[{', '.join(':' if at in kept else 'None' for at in range(min(kept), len(shape)))}]"
        return text, len(kept) == len(shape)

    def shaped(self, shape, x=None):
        """An expression with exactly this shape."""
        text, is_whole = self.adapted(x or self.operand(), self.fits(shape))
        if is_whole:
            return text
        if self.random.random() < 0.25:
            return f"ct.broadcast_to({text}, {spell(shape)})"
        return f"({text} * wave({', '.join(shape)}, k={self.random.randint(3, 30) / 10}))"

    def body(self, shapes, most=3):
        """Some statements, and then results of these shapes that use them all."""
        start = len(self.scope)
        self.statements(self.random.randint(1, most))
        results = [self.shaped(shape) for shape in shapes]
        for variable in self.scope[start:]:
            if not variable.used:
                at = self.random.randrange(len(shapes))
                results[at] = f"ct.tanh({results[at]} + {self.adapted(variable, shapes[at])[0]})"
        return results

    def parameters(self, like):
        return [Variable(self.name("p"), x.shape) for x in like]

    # Plain statements

    def unary(self):
        x = self.operand()
        self.define(self.random.choice(UNARY).format(x.name), x.shape)

    def binary(self):
        x = self.operand()
        operands = [x.name, self.adapted(self.operand(), x.shape)[0]]
        self.random.shuffle(operands)
        template = self.random.choice(BINARY)
        self.define(template.format(*operands), x.shape)

    def reduction(self):
        x, axis = self.operand_and_axis()
        if self.random.random() < 0.3:
            axes = tuple(sorted(self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))))
            self.define(f"mean({x.name}, {axes})", [size for at, size in enumerate(x.shape) if at not in axes])
        else:
            text = self.random.choice(REDUCTIONS).format(x.name, axis, ":, " * axis + "None")
            self.define(text, x.shape[:axis] + x.shape[axis + 1 :])

    def along_axis(self):
        x, axis = self.operand_and_axis()
        self.define(self.random.choice(ALONG_AXIS).format(x.name, axis), x.shape)

    def contraction(self):
        x = self.operand(1)
        left = "ijkl"[: len(x.shape)]
        sizes = dict(zip(left, x.shape)) | dict(zip("mn", self.shape(2)))
        summed = self.random.sample(left, self.random.choice([1, 1, 1, len(left)]))
        right = [i for i in sizes if i in summed or i in "mn" or self.random.random() < 0.2]
        out = [i for i in sizes if i not in summed]
        if self.random.random() < 0.4:
            self.random.shuffle(right)
            self.random.shuffle(out)
        if self.size(sizes.values()) * self.steps * self.lanes > 50 * MOST_ELEMENTS:
            raise DoesNotFit
        other, scale = self.shaped([sizes[i] for i in right]), self.size(sizes[i] for i in summed) ** -0.5
        text = f"ct.einsum('{left},{''.join(right)}->{''.join(out)}', {x.name}, {other}) * {scale:.2}"
        self.define(
            self.random.choice(["{}", "ct.tanh({})", "ct.tanh({} + 0.3)"]).format(text), [sizes[i] for i in out]
        )

    def view(self):
        x, axis = self.operand_and_axis()
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        moved = [x.shape[at] for at in order]
        kind = self.random.randrange(4)
        if kind == 0:
            self.define(f"{x.name}.transpose({tuple(order)})", moved)
        elif kind == 1:
            self.define(f"{x.name}.reshape({spell(moved)})", moved)
        elif kind == 2:
            merged = (*x.shape[:axis], " * ".join(x.shape[axis:]))
            self.define_resized(f"{x.name}.reshape({spell(merged)})", merged, axis, self.size(x.shape[axis:]))
        else:
            shape = (*self.shape(1), *x.shape)
            self.define(f"ct.broadcast_to({x.name}, {spell(shape)})", shape)

    def slice(self):
        x, axis = self.operand_and_axis()
        part = self.random.choice(["1:", ":-1", "::2", "1::3", "::-2", ":3", "-2:", "2:-1"])
        self.define_resized(f"{x.name}[{':, ' * axis}{part}]", x.shape, axis, self.size([x.shape[axis]]))

    def padded(self, x, axis, before, after):
        widths = [(before, after) if at == axis else (0, 0) for at in range(len(x.shape))]
        return f"ct.pad({x.name}, {widths}, constant_values=0.25)"

    def indices(self, x, axis):
        """Indices into an axis that is one longer, so that there is something to index."""
        shape = self.shape(self.random.choice([0, 1, 1, 2]))
        text = f"{':, ' * axis}ints({self.shaped(shape)}) % ({x.shape[axis]} + 1) - 1"
        return text, self.fits((*x.shape[:axis], *shape, *x.shape[axis + 1 :]))

    def gather(self):
        x, axis = self.operand_and_axis()
        index, shape = self.indices(x, axis)
        self.define(f"{self.padded(x, axis, 0, 1)}[{index}]", shape)

    def scatter(self):
        x, axis = self.operand_and_axis()
        index, shape = self.indices(x, axis)
        how = self.random.choice(["add", "set", "max", "add"])
        text = f"{self.padded(x, axis, 1, 0)}.at[{index}].{how}({self.shaped(shape)} * 0.5 + 0.019)[{':, ' * axis}1:]"
        self.define(f"ct.sin({text})" if how == "add" else text, x.shape)

    def update(self):
        """An indexed write with no padding, which may be done in place, and perhaps a later read of the old value."""
        x, axis = self.operand_and_axis()
        if x.shape[axis] not in self.never_zero:
            raise DoesNotFit
        row = f"{':, ' * axis}ints({self.shaped(())}) % {x.shape[axis]}"
        rest = x.shape[:axis] + x.shape[axis + 1 :]
        self.define(f"{x.name}.at[{row}].{self.random.choice(['set', 'add'])}({self.shaped(rest)})", x.shape)
        if self.random.random() < 0.4:
            self.define(f"{x.name}[{row}]", rest)

    def join(self):
        x, axis = self.operand_and_axis()
        length, kind = self.size([x.shape[axis]]), self.random.randrange(3)
        if kind == 0:
            self.define_resized(self.padded(x, axis, 2, self.random.randint(0, 1)), x.shape, axis, length + 3)
        elif kind == 1:
            extra = self.random.choice("ab12")
            other = self.shaped((*x.shape[:axis], extra, *x.shape[axis + 1 :]))
            self.define_resized(
                f"ct.concat([{x.name}, {other}], axis={axis})", x.shape, axis, length + self.size([extra])
            )
        else:
            text = f"ct.stack([{self.shaped(x.shape)}, {x.name}], axis={axis})"
            self.define(text, (*x.shape[:axis], "2", *x.shape[axis:]))

    def special(self):
        x, kind = self.operand(), self.random.randrange(4)
        if kind == 0 and self.lanes * self.steps <= MOST_STEPS:
            self.define(f"mean(ct.sin({x.name}[{x.name} > 0.193]))", ())
        elif kind == 1:
            size = self.random.choice("234")
            matrix, right = self.shaped((size, size)), self.shaped((size, "2"), x)
            self.define(f"ct.linalg.solve(ct.tanh({matrix}) + 5 * ct.eye({size}, dtype=F), {right}) * 4", (size, "2"))
        elif kind == 2:
            image, weights = self.shaped(("a", "3", "b"), x), self.shaped(("4", "3", "3"))
            text = f"ct.nn.conv(ct.pad({image}, [(0, 0), (0, 0), (1, 0)]), {weights}, padding=1)[..., 1:] * 0.3"
            self.define(text, ("a", "4", "b"))
        else:
            first, second = self.random.sample("abc", 2)
            self.fits((first, second, "4"))
            pair = f"{self.shaped((first, '1', '4'), x)} - {self.shaped((second, '4'))}"
            self.define(f"ct.abs({pair} + 0.031).sum(-1) * 0.2", (first, second))

    # Statements that hold others

    def carries(self):
        start = [self.operand() for _ in range(self.random.randint(1, 3))]
        return start, self.parameters(start), self.name("body")

    def following(self, carries, extra=()):
        """The next carries, damped so that errors die out, and then results of the `extra` shapes."""
        results = self.body([*(c.shape for c in carries), *extra])
        for at, carry in enumerate(carries):
            twins = [other.name for other in carries if other.shape == carry.shape]
            options = [f"0.5 * {carry.name} + 0.5 * ct.tanh({results[at]})"] * 4 + [f"ct.sin({results[at]}) * 0.5"]
            if carry.shape and carry.shape[0] in self.never_zero:
                row, how = f"i % {carry.shape[0]}", self.random.choice(["set", "add"])
                source = self.random.choice([results[at], self.random.choice(twins)])
                options += [f"{self.random.choice(twins)}.at[{row}].{how}(ct.sin({source}[{row} - 1]) * 0.5)"] * 6
            results[at] = self.random.choice([*options, self.random.choice(twins)])
        return results

    def checkpoints(self):
        return f", checkpoints={self.random.randint(2, 4)}" * (self.steps <= 4 and self.random.random() < 0.2)

    def unpack(self, call, shapes):
        results = self.name("r")
        self.emit(f"{results} = ct.tree.leaves({call})")
        for at, shape in enumerate(shapes):
            self.define(f"{results}[{at}]", shape)

    def scan(self):
        (start, carries, name), xs = self.carries(), self.operand(1)
        row, stacked = Variable(self.name("p"), xs.shape[1:]), self.shape(2)
        with self.function(name, [*carries, row], f"state, {row.name}", steps=self.size(xs.shape[:1])):
            self.emit(f"[{', '.join(c.name for c in carries)}], i = state")
            *following, y = self.following(carries, [stacked])
            self.emit(f"return ([{', '.join(following)}], i + 1), {y}")
        options = ", reverse=True" * (self.random.random() < 0.3) + self.checkpoints()
        if self.random.random() < 0.25 and self.lanes * self.steps <= MOST_STEPS:
            options += ", until=lambda s: mean(s[0][0]) > 0.413, pad=True"
        call = f"ct.scan({name}, ([{', '.join(x.name for x in start)}], 0), {xs.name}{options})"
        call = f"(lambda r: (r[0][0], r[1]))({call})"
        self.unpack(call, [*(x.shape for x in start), (xs.shape[0], *stacked)])

    def while_loop(self):
        (start, carries, name), limit = self.carries(), self.shaped(())
        if self.lanes * self.steps > MOST_STEPS:
            raise DoesNotFit
        with self.function(name, carries, "state", steps=4):
            self.emit(f"[{', '.join(c.name for c in carries)}], i = state")
            self.emit(f"return [{', '.join(self.following(carries))}], i + 1")
        test = f"lambda s: (s[1] < ints({limit}) % 5) & (mean(s[0][0]) < 0.913)"
        call = f"ct.while_loop({test}, {name}, ([{', '.join(x.name for x in start)}], 0){self.checkpoints()})[0]"
        self.unpack(call, [x.shape for x in start])

    def fori_loop(self):
        (start, carries, name), steps = self.carries(), self.random.choice("ab0135")
        with self.function(name, carries, "i, state", steps=self.size([steps])):
            self.emit(f"[{', '.join(c.name for c in carries)}] = state")
            self.emit(f"return [{', '.join(self.following(carries))}]")
        call = f"ct.fori_loop(0, {steps}, {name}, [{', '.join(x.name for x in start)}]{self.checkpoints()})"
        self.unpack(call, [x.shape for x in start])

    def branch(self):
        x, index, names = self.operand(), self.shaped(()), []
        shapes = [x.shape, self.shape(2)][: self.random.randint(1, 2)]
        for _ in range(self.random.randint(2, 3)):
            names.append(self.name("branch"))
            (own,) = self.parameters([x])
            with self.function(names[-1], [own]):
                is_trivial = self.random.random() < 0.3
                results = [self.shaped(shape, own) for shape in shapes] if is_trivial else self.body(shapes, 2)
                self.emit(f"return [{', '.join(results)}]")
        self.unpack(f"ct.switch(ints({index}) % {len(names)}, [{', '.join(names)}], {x.name})", shapes)

    def derivative(self):
        x, name = self.operand(), self.name("inner")
        kind = self.random.choice(["grad", "grad", "jvp", "jvp", "checkpoint", "jit"])
        shape = () if kind == "grad" else self.shape(2)
        with self.function(name, self.parameters([x])):
            self.emit(f"return {self.body([shape])[0]}")
        if kind == "jvp":
            self.define(f"ct.tanh(ct.jvp({name}, ({x.name},), ({self.shaped(x.shape)},))[1])", shape)
        else:
            self.define(f"ct.tanh(ct.{kind}({name})({x.name}))", x.shape if kind == "grad" else shape)

    def vmap(self):
        (x, axis), name, shape = self.operand_and_axis(), self.name("lane"), self.shape(2)
        lane = Variable(self.name("p"), x.shape[:axis] + x.shape[axis + 1 :])
        with self.function(name, [lane], lanes=self.size([x.shape[axis]])):
            self.emit(f"return {self.body([shape])[0]}")
        out = self.random.randint(0, len(shape))
        self.define(f"ct.vmap({name}, {axis}, {out})({x.name})", (*shape[:out], x.shape[axis], *shape[out:]))


def generate(seed):
    return Generator(seed).program()
