"""A function that is called often gets a native front. It must give what the first calls gave, and miss nothing."""

import sys
import types

import numpy as np
import pytest

import cotan as ct
from cotan._njit.function import _CALLS_BEFORE_SHORTCUT

RATE = 0.5
TABLE = np.arange(4.0)


def warmed(function, *calls):
    compiled = ct.njit(function)
    for args in calls:
        compiled(*args)
    for _ in range(_CALLS_BEFORE_SHORTCUT):
        compiled(*calls[-1])
    assert isinstance(compiled.__call__, types.BuiltinFunctionType)
    return compiled


def frames_of(call):
    """How many Python functions run."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call") - 1


def everything(x, scale, count, narrow, shift=1):
    y = x * scale * RATE + TABLE[count % 4]
    return y, y, x, float(y[0]), y.sum(), count * 2, narrow + shift, bool(y[0] > 0), None, (y[0] > 0, "text")


def test_results_have_the_same_types_and_values_with_no_python_frame():
    compiled = warmed(everything, (np.ones(3), 2.0, 5, np.float32(1)), (np.ones(4), 2.0, 6, np.float32(1)))
    args = np.arange(9.0) - 3, 1.5, 7, np.float32(0.25)
    assert frames_of(lambda: compiled(*args)) == 0
    got, want = compiled(*args), everything(*args)
    assert list(map(type, got)) == list(map(type, want))
    np.testing.assert_equal(got, want)
    assert got[0] is got[1]
    assert got[2] is args[0]


def test_any_other_call_is_still_right(monkeypatch):
    x, narrow = np.arange(6.0), np.float32(1)
    compiled = warmed(everything, (x[:3], 2.0, -5, narrow), (x, 2.0, 6, narrow))
    others = [x[::2], x.astype(np.float32), x.astype(">f8"), x[:1]]
    for args in [
        *((y, 2.0, 6, narrow) for y in others),
        (x, 2, 6, narrow),
        (x, 2.0, True, 1.0),
        (x, 2.0, 6, narrow, 3),
    ]:
        np.testing.assert_equal(compiled(*args), everything(*args))
    np.testing.assert_equal(compiled(x, 2.0, 6, narrow, shift=2), everything(x, 2.0, 6, narrow, shift=2))
    for name, value in ("RATE", 3.0), ("RATE", 3), ("TABLE", np.ones(7)):
        monkeypatch.setitem(globals(), name, value)
        np.testing.assert_equal(compiled(x, 2.0, 6, narrow), everything(x, 2.0, 6, narrow))
    np.testing.assert_equal(np.asarray(ct.grad(lambda x: compiled(x, 2.0, 6, narrow)[4])(x)), np.full(6, 6.0))
    monkeypatch.delitem(globals(), "RATE")
    with pytest.raises(NameError):
        compiled(x, 2.0, 6, narrow)


def shifted(x, out, at):
    for i in range(len(x)):
        out[i] = x[i - 1] + 1
    return out[at]


def test_writes_overlaps_and_errors():
    compiled = warmed(shifted, (np.ones(4), np.ones(4), 0), (np.ones(5), np.ones(5), 1))
    ours, theirs = np.arange(12.0), np.arange(12.0)
    for start in (6, 2, 0):
        assert compiled(ours[:6], ours[start : start + 6], 2) == shifted(theirs[:6], theirs[start : start + 6], 2)
        np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(IndexError, match="9 is out of range"):
        compiled(np.ones(5), np.ones(5), 9)
    ours.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(theirs, ours, 1)


def test_no_reference_is_gained_or_lost():
    args = np.ones(3), 2.5, 1000, np.float32(1)
    compiled, watched = warmed(everything, args), [*args, TABLE, RATE, args[0].dtype]
    before, blocks = list(map(sys.getrefcount, watched)), sys.getallocatedblocks()
    for _ in range(2000):
        compiled(*args)
    assert list(map(sys.getrefcount, watched)) == before
    assert sys.getallocatedblocks() < blocks + 200
