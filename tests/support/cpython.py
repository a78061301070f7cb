"""Holding `ct.njit` to CPython."""

import copy
import enum
import linecache

import numpy as np
import pytest

import cotan as ct


def run_as_cell(text, name, **given):
    """The names that `text` defines. Its source can be found afterwards, as that of a notebook's cell can."""
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), given)
    return given


def assert_alike(got, want):
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert_alike(list(got.values()), list(want.values()))
    elif isinstance(want, tuple | list):
        assert type(got) is type(want) and len(got) == len(want)
        for pair in zip(got, want):
            assert_alike(*pair)
    elif isinstance(want, np.ndarray | np.number | np.bool_ | int | float | complex):
        assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray) and np.shape(got) == np.shape(want)
        assert not np.ndim(want) or got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-6 if np.asarray(want).dtype == np.float32 else 1e-12, atol=1e-14)
    elif hasattr(want, "__dict__") and not isinstance(want, enum.Enum | type):
        assert type(got) is type(want)
        assert_alike(vars(got), vars(want))
    else:
        assert got == want


def agrees(function, *calls):
    """Each call is a tuple of arguments. Results, arguments afterwards and exceptions must be CPython's."""
    compiled = ct.njit(function)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        try:
            with np.errstate(all="ignore"):
                want = function(*theirs)
        except Exception as error:
            with pytest.raises(next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")):
                compiled(*ours)
        else:
            assert_alike((compiled(*ours), ours), (want, theirs))
    return compiled


def cases(*calls):
    """Makes a test of a function: that it agrees with CPython on these calls."""
    return lambda function: lambda: agrees(function, *calls) and None
