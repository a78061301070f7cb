"""A format's ops by name, and running one with constants and shapes folded."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cotan._core.primitive import TooLarge
from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, is_concrete
from cotan._formats.importing.folded import (
    as_concrete,
    constant_value,
    from_elements,
    is_symbolic,
    lift,
    whole_elements,
)
from cotan._formats.importing.specialising import current

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
ALL = range(1 << 30)


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    moves: Container[int] = ()  # the operands whose elements it only selects and rearranges
    settings: Container[int] = ()  # the operands that are not for an optimiser to change
    folds: bool = True  # may it run at once on constants? Not if it holds a graph or has an effect

    def __call__(self, node: Any, operands: Sequence[Any]) -> list[Any]:
        """The results of `function(node, *operands)`. Operands are tensors, None, or whatever other ops return."""
        given = [x for x in operands if x is not None]
        if self.folds and all(isinstance(x, Tensor) for x in given):
            with suppress(TooLarge):
                if all(constant_value(x) is not None for x in given):
                    return self._at_once(node, operands)
                if (moved := self._moving_sizes(node, operands)) is not None:
                    return moved
        return _as_list(self.function(node, *map(lift, operands)))

    def _at_once(self, node: Any, operands: Sequence[Any]) -> list[Any]:
        """Raises `TooLarge` for what is better left until the model runs."""
        operands, budget = list(map(as_concrete, operands)), current.get().budget
        outer, state.most_elements = state.most_elements, budget.largest_result(_arrays(operands))
        try:
            with recording_into(None), np.errstate(all="ignore"):
                results = _as_list(self.function(node, *operands))
        finally:
            state.most_elements = outer
        budget.take(_arrays(results))
        return results

    def _moving_sizes(self, node: Any, operands: Sequence[Any]) -> list[Any] | None:
        """An op that only moves elements, on a tensor of symbolic sizes. None if it is not such a case.

        The op runs on positions in a list of the sizes. For `Gather([batch, time, 64], [2, 0])` the list is
        `[0, batch, time, 64]`. `Gather([1, 2, 3], [2, 0])` gives the positions `[3, 1]`, and so `[64, batch]`.
        """
        data = [at for at, x in enumerate(operands) if x is not None and at in self.moves]
        others = [x for at, x in enumerate(operands) if x is not None and at not in data]
        if not any(is_symbolic(operands[at]) for at in data) or any(constant_value(x) is None for x in others):
            return None
        arrays = whole_elements(operands[at] for at in data)
        if arrays is None:
            return None
        pool: list[Any] = [0]  # what padding and out-of-range reads give
        stand_ins = list(operands)
        for at, array in zip(data, arrays):
            stand_ins[at] = Tensor(np.arange(len(pool), len(pool) + array.size).reshape(array.shape))
            pool += array.flat
        results = self._at_once(node, stand_ins)
        if whole_elements(results) is None:
            return None
        return [from_elements(np.array(pool, object)[x._data], operands[data[0]].dtype) for x in results]


def _arrays(values: Sequence[Any]) -> list[np.ndarray]:
    return [x._data for x in values if isinstance(x, Tensor) and is_concrete(x)]


def _as_list(results: Any) -> list[Any]:
    return list(results) if type(results) in (list, tuple) else [] if results is None else [results]


class OpTable(dict[str, Converter]):
    def op(self, *names: str, **options: Any) -> Callable[[FunctionT], FunctionT]:
        """Register `function(node, *operands)`, which returns one result or a list, with the options of `Converter`."""

        def register(function: FunctionT) -> FunctionT:
            self.update(dict.fromkeys(names, Converter(function, **options)))
            return function

        return register
