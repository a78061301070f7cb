"""Running ops one by one, with the origin of every NaN, and raising for those that nothing drops."""

import itertools
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

import numpy as np

from cotan._core.primitive import Primitive
from cotan._core.tensor import Tensor, type_of
from cotan._ir.errors import Error, NanError
from cotan._ir.interpreter import evaluate
from cotan._ir.source import Source, user_frame, user_source
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop
from cotan._transforms.engine.running import run_graph
from cotan._transforms.nans.handlers import innermost_handler
from cotan._transforms.nans.origins import NUMBER, clean, follow, is_nan, is_nan_test
from cotan._transforms.nans.tape import Derivative

_FIRST = int(np.iinfo(NUMBER).max)  # origins are numbered downward, so the earliest wins where several meet


@dataclass(eq=False)
class _Results:
    """What one op or one jitted call gave, if any of it depends on a NaN.

    A NaN is the business of whichever op reads it last. It has been dropped if no unread result depends on it.
    """

    serial: int
    arrays: list[weakref.ref[np.ndarray]]
    unread: dict[int, int]  # by position, the earliest origin of each result that has one and that no op has read
    is_used: bool = False

    def culprit(self) -> int:
        """The earliest origin left. A result that is let go while another is used, as a last carry is, has none."""
        held = {at for at, array in enumerate(self.arrays) if array() is not None}
        return max((n for at, n in self.unread.items() if at in held or not (held or self.is_used)), default=0)


@dataclass(eq=False)
class _Mark:
    """What is known of one array."""

    alive: weakref.ref[np.ndarray]  # its callback removes the mark
    origins: np.ndarray
    among: _Results | None = None
    position: int = 0


class NanTracker:
    """The state of one `detect_nan` block, and of those inside it."""

    def __init__(self, block: FrameType) -> None:
        self._block, self._line = block, block.f_lineno
        self._numbers: dict[tuple[str, Source | None], int] = {}  # of each origin, by its message and line
        self._marks: dict[int, _Mark] = {}  # by the identity of the array
        self._pending: set[_Results] = set()
        self._serials = itertools.count()
        self._depth = 0  # of the ops that are running; what happens inside one counts only if it reaches a result
        self._derivative: str | None = None  # the outermost that is running, which is blamed for the ops of its rule
        self._handled_since: int | None = None  # the first serial under the handler that is being watched

    def run(self, op: Primitive, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results of `op`, with their origins noted."""
        with self._inside(op, inputs):
            results = self._run_loop(op, inputs) if isinstance(op, Loop) else evaluate(op, inputs)
            origins = self._origins_of_results(op, inputs, results)
        if not self._depth and results and not is_nan_test(op, inputs):
            for at, x in enumerate(inputs):
                if not (isinstance(op, Derivative) and at in op.primals):
                    self._note_read(x)
        results = [y.view() for y in results]  # an op may return an input itself, whose origins must stay
        for y, part in zip(results, origins):
            if part.any():
                self._mark(y, part)
        self.returned(results)
        return results

    def returned(self, results: Sequence[np.ndarray]) -> None:
        """Hold these against the program until it reads them, whether or not it has before."""
        if self._depth or not (unread := {at: n for at, y in enumerate(results) if (n := self._earliest([y]))}):
            return
        group = _Results(next(self._serials), [weakref.ref(y) for y in results], unread)
        for at, y in enumerate(results):
            self._note_read(y)
            mark = self._mark(y, self._origins(y))
            mark.among, mark.position = group, at
        self._pending.add(group)
        self._watch_for_handler(group.serial)

    def converted(self, array: np.ndarray) -> None:
        """The program takes `array` out of cotan, where nothing can follow it."""
        if not self._depth:
            self._refuse([array])
            self._note_read(array)

    @contextmanager
    def block(self) -> Iterator[None]:
        """Raise at the end for what was made inside and is left."""
        since = next(self._serials)
        try:
            yield
        finally:
            self._stop_watching()
        self._check(since)

    @contextmanager
    def _inside(self, op: Primitive, inputs: Sequence[np.ndarray]) -> Iterator[None]:
        outer = self._derivative
        self._depth += 1
        self._derivative = outer or (_describe(op, inputs) if isinstance(op, Derivative) else None)
        try:
            yield
        except Error:
            if not op.graphs:  # it fails because of the NaN, as an index made from one does
                self._refuse(inputs)
            raise
        finally:
            self._depth, self._derivative = self._depth - 1, outer

    def _origins_of_results(
        self, op: Primitive, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        if isinstance(op, Derivative):  # a rule may compare with a NaN, and still give a dropped element its 0
            return [np.where(is_nan(y), self._origins(y), 0) for y in results]
        if op.graphs:
            decided_by = NUMBER.type(self._earliest(inputs[:1]) if isinstance(op, Branch) else 0)
            return [np.maximum(self._origins(y), decided_by) for y in results]
        if not inputs or not (self._earliest(inputs) or any(is_nan(y).any() for y in results)):
            return list(map(clean, results))
        with np.errstate(all="ignore"):
            flows = follow(op, inputs, [self._origins(x) for x in inputs], results)
        if not any(flow.made.any() for flow in flows):
            return [flow.inherited for flow in flows]
        origin = self._derivative or _describe(op, inputs), user_source()
        number = NUMBER.type(self._numbers.setdefault(origin, _FIRST - len(self._numbers)))
        return [np.where(made & (inherited == 0), number, inherited) for inherited, made in flows]

    def _run_loop(self, op: Loop, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`Loop.reference`, with origins in the rows that it takes apart and stacks."""
        sequences = [self._origins(x) for x in op.operands(inputs).sequences]
        history: list[list[np.ndarray]] = []

        def step(at: int, operands: list[np.ndarray]) -> list[np.ndarray]:
            for row, origins in zip(op.operands(operands).sequences, sequences):
                if origins[at].any():
                    self._mark(row, origins[at, ...])
            results = run_graph(op.body, operands)
            history.append([self._origins(row) for row in op.results(results).stacked])
            if op.conditional:  # with a NaN in its condition, a loop may never end
                self._refuse(results[:1])
            return results

        if op.conditional:
            self._refuse(op.operands(inputs).carries[:1])
        results = op.iterate(step, inputs)
        for y, rows in zip(op.results(results).stacked, zip(*(history[::-1] if op.reverse else history))):
            self._mark(y, np.stack(rows))
        return results

    def _origins(self, array: np.ndarray) -> np.ndarray:
        mark = self._marks.get(id(array))
        return clean(array) if mark is None else mark.origins

    def _earliest(self, arrays: Sequence[np.ndarray]) -> int:
        return max((int(self._origins(x).max(initial=0)) for x in arrays if id(x) in self._marks), default=0)

    def _mark(self, array: np.ndarray, origins: np.ndarray) -> _Mark:
        marks, key = self._marks, id(array)
        if key not in marks:
            marks[key] = _Mark(weakref.ref(array, lambda _: marks.pop(key, None)), origins)
        marks[key].origins = np.asarray(origins)
        return marks[key]

    def _note_read(self, array: np.ndarray) -> None:
        mark = self._marks.get(id(array))
        if mark is not None and (group := mark.among) is not None:
            group.is_used = True
            group.unread.pop(mark.position, None)
            if not group.unread:
                self._pending.discard(group)

    def _refuse(self, arrays: Sequence[np.ndarray]) -> None:
        if number := self._earliest(arrays):
            self._raise(number, self._handled_since or 0)

    def _check(self, since: int) -> None:
        if number := max((group.culprit() for group in self._pending if group.serial >= since), default=0):
            self._raise(number, since)

    def _raise(self, number: int, since: int) -> None:
        """The work from `since` on is given up with the error, so nothing more is reported of it."""
        self._pending = {group for group in self._pending if group.serial < since}
        self._stop_watching()
        culprit, source = list(self._numbers)[_FIRST - number]
        raise NanError(f"{culprit} made a NaN", "mask its input with ct.where, or clip it", source) from None

    def _watch_for_handler(self, since: int) -> None:
        """Under a handler, check each time that a call returns to it, unless it goes on with the result."""
        found = None if self._handled_since is not None else innermost_handler(user_frame()[0], self._block, self._line)
        if found is None:
            return
        if sys.getprofile() is not None:  # a profiler has the hook, so this is the last chance
            return self._check(since)
        owner, handler = found

        def on_event(frame: FrameType, event: str, _: object) -> None:
            # NumPy returns from helpers of its own before it hands a call over to cotan.
            is_numpys = frame.f_globals.get("__name__", "").startswith("numpy.")
            if frame is owner and event == "return":
                self._stop_watching()
            elif (frame is owner and event == "c_return") or (frame.f_back is owner and event == "return"):
                if owner.f_lineno not in handler.body:
                    self._stop_watching()
                elif not is_numpys and not handler.may_still_drop(owner):
                    self._check(since)
                    self._stop_watching()

        self._handled_since = since
        sys.setprofile(on_event)

    def _stop_watching(self) -> None:
        if self._handled_since is not None:
            self._handled_since = None
            sys.setprofile(None)


def _describe(op: Primitive, inputs: Sequence[np.ndarray]) -> str:
    return f"{op.name}({', '.join(str(type_of(Tensor(array))) for array in inputs)})"
