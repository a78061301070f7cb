"""Both derivative modes on flat lists of tensors, for the public transforms and for ops that hold graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from cotan._core.primitive import Maybe
from cotan._core.recording import Recording
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import Flat
from cotan._ops.checks import Expect
from cotan._ops.movement import Identity
from cotan._support.lists import pick, present, spread

T = TypeVar("T")


def alias(x: Tensor) -> Tensor:
    """`x` under a new identity, so that a derivative in it is not confused with an outer one in `x`."""
    return Tensor(x._data) if x._key is None and state.trace is None else Identity()(x)


def new_recording() -> Recording:
    return state.nan_checking_tape() if state.detecting_nan else Recording()


def record(
    function: Callable[..., T], inputs: Sequence[Tensor], followed: Sequence[bool]
) -> tuple[Recording, list[Tensor], T]:
    """Run `function` under a new tape. Gives the tape, the inputs as it knows them, and the result."""
    inputs = [alias(x) if follow else x for x, follow in zip(inputs, followed, strict=True)]
    with new_recording() as tape:
        for x in pick(inputs, followed):
            tape.follow(x)
        # The function gets its own objects, as it may assign into them.
        return tape, inputs, function(*[Tensor(x._data, x._key) for x in inputs])


def fit(parts: Sequence[Maybe], like: Sequence[Tensor]) -> list[Maybe]:
    """Tangents or cotangents in the shapes of `like`.

    They differ where a data-dependent size was defined twice, and in a branch that is not the one taken.
    """
    return [
        part if part is None or shape_of(part) == shape_of(x) else Expect(shape_of(x), "derivative")(part)
        for part, x in zip(parts, like, strict=True)
    ]


def pull_back(
    function: Flat,
    inputs: Sequence[Tensor],
    wanted: Sequence[bool],
    seeds: Sequence[Maybe],
    masked: bool,
    totals: Mapping[int, Tensor] | None = None,
) -> list[Maybe]:
    """The cotangents of the `wanted` inputs, each added to the entry in `totals` for its position."""
    tape, inputs, outputs = record(function, inputs, wanted)
    started = pick([(totals or {}).get(at) for at in range(len(inputs))], wanted)
    return spread(tape.backward(outputs, fit(seeds, outputs), pick(inputs, wanted), masked, started), wanted)


def push_forward(function: Flat, inputs: Sequence[Tensor], seeds: Sequence[Maybe]) -> tuple[list[Tensor], list[Maybe]]:
    tape, inputs, outputs = record(function, inputs, present(seeds))
    return list(outputs), tape.forward(inputs, fit(seeds, inputs), outputs)
