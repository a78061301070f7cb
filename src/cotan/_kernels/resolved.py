"""Telling a kernel's indices from its tensors, which depends on the arguments that it is called with."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cotan._ir.errors import ShapeError
from cotan._kernels.expressions import CONSTANTS
from cotan._kernels.parser import Assignment, Line, Text, names_in, subscripts_of

MAX_INDICES = 32  # of one statement, and axes of one tensor


class AffineForm(NamedTuple):
    """An affine subscript."""

    offset: int
    steps: dict[str, int]

    def plus(self, other: "AffineForm", times: int) -> "AffineForm":
        steps = {name: self.steps.get(name, 0) + times * other.steps.get(name, 0) for name in self.steps | other.steps}
        return AffineForm(self.offset + times * other.offset, {name: step for name, step in steps.items() if step})


ZERO = AffineForm(0, {})


def affine_form(node: ast.expr, indices: Collection[str]) -> AffineForm | None:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return AffineForm(node.value, {})
    if isinstance(node, ast.Name) and node.id in indices:
        return AffineForm(0, {node.id: 1})
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.USub, ast.UAdd)):
        inner = affine_form(node.operand, indices)
        return inner and ZERO.plus(inner, -1 if isinstance(node.op, ast.USub) else 1)
    if not isinstance(node, ast.BinOp):
        return None
    left, right = affine_form(node.left, indices), affine_form(node.right, indices)
    if left is None or right is None:
        return None
    if isinstance(node.op, (ast.Add, ast.Sub)):
        return left.plus(right, -1 if isinstance(node.op, ast.Sub) else 1)
    if isinstance(node.op, ast.Mult) and not (left.steps and right.steps):
        return ZERO.plus(left, right.offset) if left.steps else ZERO.plus(right, left.offset)
    return None


class Access:
    """A read or a write of a tensor. A subscript with no affine form is computed, and looked up."""

    def __init__(self, node: ast.expr, indices: Collection[str]) -> None:
        self.node, self.name, self.subscripts = node, next(names_in(node)).id, subscripts_of(node)
        self.forms = [affine_form(subscript, indices) for subscript in self.subscripts]
        self.alone = [s.id if isinstance(s, ast.Name) and s.id in indices else None for s in self.subscripts]
        self.uses = [[name.id for name in names_in(subscript) if name.id in indices] for subscript in self.subscripts]
        self.indices = list(dict.fromkeys(index for used in self.uses for index in used))

    def __str__(self) -> str:
        return ast.unparse(self.node)

    @property
    def is_plain(self) -> bool:
        """Is each subscript an index of its own?"""
        return self.alone == self.indices


@dataclass
class Step:
    """An assignment whose names are known."""

    line: Line
    target: Access
    combiner: str | None
    value: ast.expr
    indices: dict[str, ast.Name]  # each with its first mention; those of the target come first
    reads: dict[ast.expr, Access]
    continues: bool  # from what the target already holds


def _read_nodes(node: ast.AST, not_tensors: Collection[str]) -> Iterator[ast.expr]:
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Name) and node.id not in not_tensors):
        yield node
    if isinstance(node, ast.Subscript):
        children: list = subscripts_of(node)
    else:
        children = node.args if isinstance(node, ast.Call) else list(ast.iter_child_nodes(node))
    for child in children:
        yield from _read_nodes(child, not_tensors)


def _subscripted(assignment: Assignment) -> list[ast.Subscript]:
    nodes = (node for part in (assignment.target, assignment.value) for node in ast.walk(part))
    return [node for node in nodes if isinstance(node, ast.Subscript)]


def _step(assignment: Assignment, tensors: set[str], has_value: bool, sized: Collection[str]) -> Step:
    line, target, combiner, value = assignment
    in_subscripts = {name.id for node in _subscripted(assignment) for name in names_in(node.slice)}
    indices: dict[str, ast.Name] = {}
    for name in (*names_in(target), *names_in(value)):
        if name.id not in tensors and (name.id in in_subscripts or name.id in sized):
            indices.setdefault(name.id, name)
    not_tensors = {*indices, *(name for name in CONSTANTS if name not in tensors)}
    nodes = [node for part in (*subscripts_of(target), value) for node in _read_nodes(part, not_tensors)]
    written, reads = Access(target, indices), {node: Access(node, indices) for node in nodes}
    if max(len(indices), *(len(access.forms) for access in (written, *reads.values()))) > MAX_INDICES:
        raise line.error(target, f"a statement may have {MAX_INDICES} indices, and a tensor as many axes")
    if combiner is None:
        if not written.is_plain:
            raise line.error(target, "the subscripts on the left of = must be distinct indices", "scatter with +=")
        for index, mention in indices.items():
            if index not in written.indices:
                hint = "reduce over it with +=, *=, max= or min="
                raise line.error(mention, f"the index {index} is on the right of = but not on the left", hint)
    return Step(line, written, combiner, value, indices, reads, combiner is not None and has_value)


class ResolvedKernel:
    """A kernel's statements, as they read when the arguments `passed` are given and `sizes` are set."""

    def __init__(self, text: Text, passed: Collection[str]) -> None:
        self.text = text
        written = [next(names_in(assignment.target)).id for assignment in text.assignments]
        subscripted = {next(names_in(node)).id for line in text.assignments for node in _subscripted(line)}
        tensors = {*passed, *written, *subscripted}
        lengths = {name for name, size in text.sizes.items() if not isinstance(size, tuple)}
        self.steps: list[Step] = []
        self.inputs: dict[str, tuple[Line, Access]] = {}  # each with its first use
        self.outputs = text.outputs or (written[-1],)
        self.ranks: dict[str, int] = {}
        self.targets: set[str] = set()
        for name, assignment in zip(written, text.assignments):
            step = _step(assignment, tensors, name in self.targets or name in passed, lengths)
            self.steps.append(step)
            for access in (*step.reads.values(), step.target):
                if access.name not in self.targets and (access is not step.target or step.continues):
                    self.inputs.setdefault(access.name, (step.line, access))
                if self.ranks.setdefault(access.name, len(access.forms)) != len(access.forms):
                    counts = f"{len(access.forms)} subscripts here, and {self.ranks[access.name]} elsewhere"
                    raise step.line.error(access.node, f"{access.name} has {counts}", kind=ShapeError)
            self.targets.add(name)
