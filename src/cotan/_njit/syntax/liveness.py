"""Which variables may still be read at each point. Only those are merged after a branch or carried by a loop."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from cotan._njit.syntax.scopes import read_names

Names = frozenset[str]


class Jumps(NamedTuple):
    """What is live where `continue` and `break` lead."""

    head: Names = frozenset()
    after: Names = frozenset()


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.jumps: dict[ast.stmt, Jumps] = {}  # for each loop
        self._block(body, frozenset(), Jumps())

    def _block(self, statements: Sequence[ast.stmt], live: Names, jumps: Jumps) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live
            live = self._before(statement, live, jumps)
        return live

    def _before(self, node: ast.stmt, live: Names, jumps: Jumps) -> Names:
        match node:
            case ast.Break():
                return jumps.after
            case ast.Continue():
                return jumps.head
            case ast.Return() | ast.Raise():
                return frozenset(read_names(node))
            case ast.If(test, body, orelse):
                return self._block(body, live, jumps) | self._block(orelse, live, jumps) | read_names(test)
            case ast.With(items, body):
                return self._block(body, live, jumps) | read_names(*items)
            case ast.While(test):
                is_endless = isinstance(test, ast.Constant) and bool(test.value)
                ending = self._block(node.orelse, live, jumps)
                return self._loop(node, frozenset() if is_endless else ending | read_names(test), set(), live)
            case ast.For(target, iterable):
                head = self._block(node.orelse, live, jumps) | read_names(target)
                return self._loop(node, head, _overwritten(target), live) | read_names(iterable)
            case ast.Assign(targets):
                return live.difference(*map(_overwritten, targets)) | read_names(node)
            case ast.AnnAssign(target, _, value) if value:
                return (live - _overwritten(target)) | read_names(target, value)
            case ast.FunctionDef(name):
                return (live - {name}) | read_names(node)
        return live | read_names(node)

    def _loop(self, node: ast.For | ast.While, head: Names, targets: set[str], after: Names) -> Names:
        if node in self.jumps:  # the sets only grow, so an outer loop's second pass starts where its first ended
            head |= self.jumps[node].head
        while True:
            self.jumps[node] = Jumps(head, after)
            wanted = self._block(node.body, head, self.jumps[node]) - targets
            if wanted <= head:
                return head
            head |= wanted


def _overwritten(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_overwritten, target.elts))
    return {target.id} if isinstance(target, ast.Name) else set()


def always_ends_in(statements: Sequence[ast.stmt], kinds: tuple[type, ...]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_ends_in(last.body, kinds) and always_ends_in(last.orelse, kinds)
    return isinstance(last, kinds)
