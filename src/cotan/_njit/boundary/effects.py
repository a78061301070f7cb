"""`raise` and `print`, which hand values to Python while the code runs."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from cotan._core.tensor import Tensor
from cotan._ir.dtypes import BOOL, FLOAT64, INT64, DType
from cotan._ir.source import user_source
from cotan._njit.boundary.results import Exporter, Outputs
from cotan._njit.compilation import current
from cotan._njit.values.errors import Unreachable, fail, require
from cotan._njit.values.objects import Thrown
from cotan._ops.checks import Assert
from cotan._ops.elementwise import Bitcast, cast
from cotan._transforms.api.debugging import callback
from cotan._transforms.engine.effects import repeating


def throw(exception: Any, wording: str) -> NoReturn:
    """A failed check keeps two words, so an exception made of no more than that needs no Python until then."""
    if isinstance(exception, type) and issubclass(exception, BaseException):
        exception = Thrown(exception, ())
    elif isinstance(exception, BaseException):
        exception = Thrown(type(exception), exception.args)
    elif not isinstance(exception, Thrown):
        fail(TypeError, "exceptions must derive from BaseException")
    exporter, source = Exporter(keeps_aliases=False), user_source()
    recipe = exporter.recipe(exception)
    dtypes = [x.dtype for x in exporter.tensors]

    def from_words(*words: int) -> BaseException:
        numbers = [np.array(word, INT64).view(_word_type(dtype)).astype(dtype) for word, dtype in zip(words, dtypes)]
        return recipe(Outputs(list(map(Tensor, numbers))))

    def from_python(error: BaseException) -> None:
        raise error.with_traceback(source and source.traceback())

    if len(dtypes) <= 2 and all(not x.ndim and x.dtype.kind != "c" for x in exporter.tensors):
        wide = [cast(x, _word_type(x.dtype)) for x in exporter.tensors]
        words = [x if x.dtype == INT64 else Bitcast(INT64)(x) for x in wide]
        require(False, from_words, wording.replace("{}", "{ }") if words else "", *words)
    _call_python(from_python, exception)
    raise Unreachable


def _word_type(dtype: DType) -> DType:
    return INT64 if dtype.kind in "biu" else FLOAT64


def perform(action: Callable[[Any], object], value: Any) -> None:
    """Call `action(value)` in Python, each time that the code gets here."""
    current().effects += 1
    if not repeating.get():
        _call_python(action, value)


def _call_python(action: Callable[[Any], object], value: Any) -> None:
    exporter = Exporter(keeps_aliases=False)
    recipe = exporter.recipe(value)

    def run(*arrays: np.ndarray) -> bool:
        action(recipe(Outputs([Tensor(array) for array in arrays])))
        return True

    as_effect(run, *exporter.tensors)


def as_effect(function: Callable[..., bool], *tensors: Tensor) -> None:
    """A check is never dropped, so nor is a call that it checks."""
    done = callback(function, np.zeros((), BOOL), *tensors)
    Assert("value", "a call into Python failed", always=True)(done, done)
