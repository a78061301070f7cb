"""Running statements. `break`, `continue` and `return` set a variable, and what follows runs only while it is unset.

    for v in x:                          for v in x, while exit is NONE:
        if v < 0: return v                   if v < 0: result, exit = v, RETURN
    return 0                             if exit is NONE: result, exit = 0, RETURN

A method `_Name` runs the node `ast.Name`, here and in the classes that `Frame` extends.
"""

from __future__ import annotations

import ast
import builtins
import enum
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cotan._ir.source import blame
from cotan._njit.boundary.effects import throw
from cotan._njit.compilation import Bookmark, current
from cotan._njit.flow.control import branch, fork
from cotan._njit.flow.growth import loop
from cotan._njit.flow.iteration import LISTED, MOST_UNROLLED, Iterator, Step, for_each, items_of, or_else
from cotan._njit.flow.parallel import run_in_parallel
from cotan._njit.interpreter.assignments import Assigner
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.declarations import chosen, converted
from cotan._njit.interpreter.expressions import is_one_of
from cotan._njit.lines import refuse
from cotan._njit.syntax.liveness import Jumps, Names, always_ends_in
from cotan._njit.syntax.reductions import reductions_in
from cotan._njit.syntax.scopes import parameters
from cotan._njit.values.errors import fail
from cotan._njit.values.numbers import negation
from cotan._njit.values.objects import (
    UNDEFINED,
    Function,
    ParallelRange,
    options_of,
    relabelled,
)

_DEEPEST = 100  # calls within calls
_MOST_RECURSIONS = 1000  # each is traced anew
_MOST_NESTED = 12  # regions; past these, early exits are tested one after another and not one inside another
_MOST_STATEMENTS = 200_000  # traced in all


class Exit(enum.Enum):
    NONE = enum.auto()
    CONTINUE = enum.auto()
    BREAK = enum.auto()
    BROKEN = enum.auto()  # past the loop that was broken out of, and skipping its `else`
    RETURN = enum.auto()


class Frame(Assigner):
    def __init__(self, function: Function, arguments: dict[str, Any], consumer: Step | None = None) -> None:
        super().__init__(function, arguments)
        self.exit, self.result = self.new_cell("<exit>", Exit.NONE), self.new_cell("<result>", UNDEFINED)
        self.consumer = consumer  # of what a generator yields
        self.jumps = Jumps()

    @staticmethod
    def invoke(function: Function, arguments: dict[str, Any], consumer: Step | None = None) -> Any:
        if function.definition.is_generator and consumer is None:
            return Iterator(partial(Frame.invoke, function, arguments))
        compilation, line = current(), blame.source
        names = parameters(function.definition.node.args)
        signature = function.options and chosen(function.options.signatures, [arguments[name] for name in names])
        if signature:
            arguments = {name: converted(arguments[name], kind) for name, kind in zip(names, signature.arguments)}
        outer = compilation.options, compilation.depth, compilation.node
        if function.definition in compilation.path and consumer is None:
            compilation.recursions += 1
        if compilation.depth >= _DEEPEST or compilation.recursions > _MOST_RECURSIONS:
            refuse(
                f"a recursion depends on data, or is over {_DEEPEST} calls deep or {_MOST_RECURSIONS} calls long",
                hint="write the recursion as a loop, with a list for its stack",
            )
        compilation.options, compilation.depth = function.options or compilation.options, compilation.depth + 1
        try:
            with compilation.along(function.definition):
                frame = Frame(function, arguments, consumer)
                frame.run(frame.definition.body, frozenset())
        finally:
            compilation.options, compilation.depth, compilation.node = outer
        blame.source = line
        return converted(frame.result.value, signature.result if signature else None)

    def run(self, statements: Sequence[ast.stmt], after: Names) -> None:
        """`after` are the variables that are live at the end of the block."""
        for at, node in enumerate(statements):
            self.at(node)
            self.compilation.statements += 1
            if self.compilation.statements > _MOST_STATEMENTS:
                refuse(
                    f"unrolls to over {_MOST_STATEMENTS:,} statements", hint="write recursion as a loop over an array"
                )
            if isinstance(node, ast.If) and self._if_with_tail(node, statements[at + 1 :], after):
                return
            method = getattr(self, f"_{type(node).__name__}", None)
            if method is None:
                keyword = ast.unparse(node).split()[0].rstrip(":")
                refuse(
                    f"a `{keyword}` statement cannot be compiled", hint="test with `if`, or do it outside the function"
                )
            method(node)
            if self.exit.value is not Exit.NONE:
                self.at(node)
                return self._unless_exited(statements[at + 1 :], after)

    def _unless_exited(self, statements: Sequence[ast.stmt], after: Names) -> None:
        """Run the statements on the paths that have not left the block."""

        def go_on(part: Sequence[ast.stmt], live: Names) -> None:
            self.exit.set(Exit.NONE)
            self._arm(part, live)

        def skip(live: Names) -> None:
            self._relabel(Exit.NONE, UNDEFINED)
            self._forget(live)

        parts = [(statements, after)] if statements else []
        if len(self.compilation.regions) >= _MOST_NESTED:
            parts = [([node], self.definition.liveness.after[node]) for node in statements]
        for part, live in parts:
            self.at(part[0])
            branch(is_one_of(self.exit.value, Exit.NONE), partial(go_on, part, live), partial(skip, live))

    def _relabel(self, old: Exit, new: Any) -> None:
        self.exit.set(relabelled(self.exit.value, lambda x: new if x is old else x))

    def _arm(self, statements: Sequence[ast.stmt], after: Names) -> None:
        self.run(statements, after)
        self._forget(after)

    def _forget(self, after: Names) -> None:
        """Drop what nothing will read on the ways out that are open, so that the next join leaves it out."""
        exits = options_of(self.exit.value)
        ways = {Exit.CONTINUE: self.jumps.head, Exit.BREAK: self.jumps.after, Exit.RETURN: frozenset[str]()}
        live = self.definition.captured.union(*(ways.get(way, after) for way in exits))
        dead = [cell for name, cell in self.cells.items() if name not in live]
        for cell in dead if Exit.RETURN in exits else [*dead, self.result]:
            if cell.value is not UNDEFINED:
                cell.set(UNDEFINED)

    def _if_with_tail(self, node: ast.If, tail: Sequence[ast.stmt], after: Names) -> bool:
        """`if c: return x` makes the rest of the block the `else`, which needs no test of whether it returned."""
        leaves = [always_ends_in(arm, (ast.Return, ast.Break, ast.Continue)) for arm in (node.body, node.orelse)]
        if not any(leaves) or len(self.compilation.regions) >= _MOST_NESTED:
            return False
        self._choose(node, *([*arm, *tail] for arm in (node.body, node.orelse)), after=after)
        return True

    def _If(self, node: ast.If) -> None:
        self._choose(node, node.body, node.orelse, after=self.definition.liveness.after[node])

    def _choose(self, node: ast.If, *arms: Sequence[ast.stmt], after: Names) -> None:
        condition = self.condition(node.test)
        self.at(node)
        if isinstance(condition, bool):
            self.run(arms[0] if condition else arms[1], after)
        elif always_ends_in(node.body, (ast.Raise,)):  # the false arm is traced first, and it had best be that one
            branch(negation(condition), *(partial(self._arm, arm, after) for arm in reversed(arms)))
        else:
            branch(condition, *(partial(self._arm, arm, after) for arm in arms))

    def _step(self, node: ast.For | ast.While, item: Any = None) -> Any:
        """One pass through the body of a loop. It says whether to go on."""
        outer, self.jumps = self.jumps, self.definition.liveness.jumps[node]
        try:
            self.exit.set(Exit.NONE)
            if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
                self.cell(node.target.id).set(item)  # an index is left as it is, so that its range stays known
            elif isinstance(node, ast.For):
                self.assign(node.target, item)
            self.run(node.body, self.jumps.head)
            self._relabel(Exit.CONTINUE, Exit.NONE)
            goes_on = is_one_of(self.exit.value, Exit.NONE)
            if isinstance(node, ast.While):
                self.at(node)
                goes_on = branch(goes_on, partial(self.condition, node.test), lambda: False)
            self._forget(self.jumps.head)
            self.at(node)
            return goes_on
        finally:
            self.jumps = outer

    def _end_loop(self, node: ast.For | ast.While) -> None:
        self._relabel(Exit.BREAK, Exit.BROKEN)
        self.at(node)
        self._unless_exited(node.orelse, self.definition.liveness.after[node])
        self._relabel(Exit.BROKEN, Exit.NONE)

    def _For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        self._forget(self.definition.liveness.jumps[node].head)
        self.at(node)
        most = LISTED if self.definition.is_comprehension else 1
        in_order = partial(for_each, iterable, partial(self._step, node), most)
        # As in Numba, only the outermost is parallel. Even in order, it may be one that the compiler shares out.
        if isinstance(iterable, ParallelRange) and "prange" not in self.compilation.path:
            with self.compilation.along("prange"):
                if not self._in_parallel(node, iterable):
                    in_order()
        else:
            in_order()
        self._end_loop(node)

    def _in_parallel(self, node: ast.For, numbers: ParallelRange) -> bool:
        items, live = items_of(numbers), self.definition.liveness.jumps[node].head - self.definition.captured
        reductions = {
            self.cells[name]: kind
            for name, kind in reductions_in(node.body).items()
            if name in live & self.cells.keys()
            and (kind in ("add", "mul") or self.lookup(kind) is getattr(builtins, kind))
        }
        with self.compilation.along("on threads"):
            return run_in_parallel(items.length(), lambda i: self._step(node, items.at(i)), reductions)

    def _While(self, node: ast.While) -> None:
        starts = self.condition(node.test)
        self._forget(self.definition.liveness.jumps[node].head)
        self.at(node)

        def looped(starts: Any) -> None:
            loop(None, lambda _: self._step(node), starts)

        def unrolled() -> None:
            goes_on = starts
            for at in range(MOST_UNROLLED):
                if goes_on is True:
                    with self.compilation.along(at):
                        goes_on = self._step(node)
            if goes_on is not False:
                looped(goes_on)

        if starts is True:
            or_else(partial(looped, True), unrolled)
        elif starts is not False:
            looped(starts)
        if isinstance(node.test, ast.Constant) and starts:
            self._relabel(Exit.NONE, UNDEFINED)
            if self.exit.value is UNDEFINED:
                fail(RuntimeError, "an endless loop has ended")
        self._end_loop(node)

    def _Break(self, node: ast.Break) -> None:
        self.exit.set(Exit.BREAK)

    def _Continue(self, node: ast.Continue) -> None:
        self.exit.set(Exit.CONTINUE)

    def _Return(self, node: ast.Return) -> None:
        self.result.set(node.value and self.evaluate(node.value))
        self.exit.set(Exit.RETURN)

    def _Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            self.evaluate(node.value)
            return
        value = node.value.value and self.evaluate(node.value.value)
        if isinstance(node.value, ast.YieldFrom):
            for_each(value, self._give)
        else:
            self._give(value)

    def _give(self, item: Any) -> Any:
        """A generator runs its consumer's loop body in the place of `yield`, and returns when that breaks."""
        assert self.consumer is not None
        start = Bookmark()
        goes_on = self.consumer(item)
        start.come_back()
        self.exit.set(branch(goes_on, lambda: Exit.NONE, lambda: Exit.RETURN))
        return goes_on

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            fail(RuntimeError, "No active exception to reraise")
        exception = self.evaluate(node.exc)
        self.at(node)
        fork(exception, partial(throw, wording=ast.unparse(node.exc)))

    def _Assert(self, node: ast.Assert) -> None:
        def failed() -> None:
            exception = call(AssertionError, *([self.evaluate(node.msg)] if node.msg else []))
            self.at(node)
            throw(exception, ast.unparse(node.test))

        if __debug__:
            branch(self.condition(node.test), lambda: None, failed)

    def _With(self, node: ast.With) -> None:
        for item in node.items:
            manager = isinstance(item.context_expr, ast.Call) and self.evaluate(item.context_expr.func)
            if item.optional_vars or manager is not np.errstate:
                refuse("a `with` statement cannot be compiled", hint="put it round the call")
        self.run(node.body, self.definition.liveness.after[node])

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Global = _Nonlocal = _Pass
