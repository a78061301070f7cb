"""From a call with trees of arguments to the program of its arrays."""

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from cotan._bridges.programs import Program
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ir.errors import DTypeError
from cotan._jit.signature import static_identity
from cotan._ops.creation import weak
from cotan._ops.elementwise import cast


class Role(enum.Enum):
    """What a leaf of the arguments is, unless it is part of the program."""

    ARRAY = enum.auto()
    NUMBER = enum.auto()  # a scalar that promotes as Python's do


class Programs:
    """Those of one function: one for each tree of arguments and each set of values of its static leaves."""

    def __init__(self, fun: Callable[..., Any], context: str) -> None:
        self._fun, self._context = fun, context
        self._found: dict[Hashable, Program] = {}

    def find(self, structure: Any, leaves: Sequence[Any], rest_of_key: Hashable = ()) -> Program:
        """`structure` makes `(args, kwargs)` of `leaves`, which have a `Role` in the place of each input."""
        key = structure, rest_of_key, *[x if type(x) is Role else static_identity(x) for x in leaves]
        try:
            return self._found[key]
        except KeyError:
            pass
        except TypeError:
            kinds = sorted({type(x).__name__ for x in leaves if type(x) is not Role})
            raise DTypeError(
                f"{self._context}: an argument that is not an array must be hashable, and one of {kinds} is not",
                hint="pass arrays in tuples, lists and dicts, and close over any other object",
            ) from None

        def function(*inputs: Tensor) -> Any:
            given = iter(inputs)
            args, kwargs = structure.unflatten([_in_role(next(given), x) if type(x) is Role else x for x in leaves])
            return self._fun(*args, **kwargs or {})

        return self._found.setdefault(key, Program(function))


def _in_role(x: Tensor, role: Role) -> Tensor:
    return x if role is Role.ARRAY else weak(cast(x, FLOAT64 if x.dtype.kind == "f" else INT64))
