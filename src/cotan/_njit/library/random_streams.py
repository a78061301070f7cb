"""A stream of random numbers is a seed and a count of its draws. So it is data, and a reverse pass repeats it exactly.

Each call takes a new seed from the generator that the stream stands for: NumPy's global one, or one that it is given.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import INT64
from cotan._njit.boundary.effects import as_effect
from cotan._njit.boundary.results import Exporter, Outputs
from cotan._njit.compilation import OUTSIDE, current
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.numbers import NUMBERS
from cotan._njit.values.objects import Foreign, Stream
from cotan._ops.elementwise import cast
from cotan._random import samplers as keyed
from cotan._transforms.api.debugging import callback


def new_seed(generator: Any) -> Any:
    """Inside a trace, it is drawn each time that the code runs.

    A reverse pass that runs the code again would get another seed. It leaves out effects, so the drawing is one, and
    a seed that is taken without having been drawn is an error.
    """
    if state.trace is None:
        return np.frombuffer(generator.bytes(8), np.int64).reshape(()).copy()
    drawn = threading.local()

    def draw() -> bool:
        drawn.seed = new_seed(generator)
        return True

    def take() -> Any:
        if "seed" not in vars(drawn):
            refuse(
                "this derivative runs the function again, and its random numbers would differ",
                hint="pass a seed as an argument, and call np.random.seed(seed) in the function",
            )
        return vars(drawn).pop("seed")

    as_effect(draw)
    return callback(take, np.zeros((), INT64))


def stream_of(generator: Any) -> Stream:
    """`generator` is a stream already, an object of the caller's, or the module `np.random`."""
    if isinstance(generator, Stream):
        return generator
    streams, inputs = current().random_streams, current().inputs
    read = generator.read if isinstance(generator, Foreign) else inputs.held(generator)
    if read.path not in streams:
        inputs.entropy.append(len(inputs.tensors))
        streams[read.path] = Stream((inputs.feed(read.name, (), INT64), 0))
        streams[read.path].born = OUTSIDE
    return streams[read.path]


def reseed(stream: Stream, seed: Any = None) -> None:
    if not isinstance(seed, NUMBERS):
        refuse("a seed must be one integer", hint="pass an int, or make the generator outside and pass that")
    stream.write((cast(numbers.traced(numbers.as_int(seed)), INT64), 0))
    stream.was_seeded = True


def plan_reseeding(exporter: Exporter) -> Callable[[Outputs], None] | None:
    """`np.random.seed` outlasts the call."""
    stream = current().random_streams.get(current().inputs.held(np.random).path)
    if stream is None or not stream.was_seeded:
        return None
    at = exporter.output(next_key(stream))
    return lambda outputs: np.random.seed(np.asarray(outputs.tensors[at]))


def next_key(stream: Stream) -> Tensor:
    seed, count = stream.read()
    stream.write((seed, numbers.binary("add", count, 1)))
    return keyed.fold_in(keyed.key(seed), count)
