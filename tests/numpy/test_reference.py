"""A walk through NumPy's reference: each function works, eagerly and compiled, or the docs say why it is left out.

`make test-numpy` adds the slower checks of `test_op_table` for the rows here.
"""

import inspect
import os
import re
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan._array.dispatch import counterpart_of
from tests.array import test_op_table as checks
from tests.support import numpy_table, op_table

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DOCS = Path(__file__).parents[2] / "docs" / "numpy.md"
sweep = pytest.mark.skipif("COTAN_NUMPY_SWEEP" not in os.environ, reason="make test-numpy runs it")


def rows(keep=lambda row: True):
    chosen = [row for row in numpy_table.ROWS if keep(row)]
    return pytest.mark.parametrize("row", chosen, ids=[row.text.replace("xp.polynomial.", "")[:40] for row in chosen])


def functions_of(module):
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: f for name, f in found.items() if callable(f) and not isinstance(f, type)}


def left_out():
    """The patterns in the first column of the docs' table."""
    table = DOCS.read_text("utf-8").partition("## What is left out")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \| \w", table, re.MULTILINE)
    return [name.replace("*", r"\w*") for name in " ".join(cells).replace("`", "").split()]


def is_left_out(name):
    return any(re.fullmatch(pattern, name) for pattern in left_out())


def test_every_function_has_a_row_or_a_reason():
    text = " ".join(row.text for row in op_table.ROWS + numpy_table.ROWS)
    tested = {*re.findall(r"xp\.(\w+)", text), "sliding_window_view"}
    tested |= {"can_cast", "from_dlpack", "isdtype", "result_type"}  # which compute nothing; see `test_interop`
    names = {*functions_of(np), "as_strided", "sliding_window_view"}
    assert {name for name in names if not is_left_out(name)} == names & tested
    for module in ct.polynomial.__all__:
        names = functions_of(getattr(np.polynomial, module))
        prefix = next(name for name in names if name.endswith("add")).removesuffix("add")
        kept = {name for name in names if not is_left_out(name.replace(prefix, "poly", 1))}
        assert kept == set(re.findall(rf"xp\.polynomial\.{module}\.(\w+)", text))


def test_every_function_of_linalg_and_fft_is_there():
    assert not {*functions_of(np.linalg)} - {*ct.linalg.__all__}
    assert not {*functions_of(np.fft)} - {*ct.fft.__all__}


def test_every_method_is_there_or_has_a_reason():
    lacking = {name for name in dir(np.ndarray) if not name.startswith("_") and not hasattr(ct.Tensor, name)}
    assert not {name for name in lacking if not is_left_out(f".{name}")}


def test_every_keyword_is_taken():
    handled = {"a_min", "a_max", "casting", "kwargs", "newshape", "out"}
    no_effect = {"assume_unique", "copy", "kind", "like", "order", "overwrite_input", "sorted", "subok"}
    lacking = set()
    for module in (np, np.linalg, np.fft):
        for name, theirs in functions_of(module).items():
            if hasattr(theirs, "_implementation") and not (module is np and is_left_out(name)):
                try:
                    given = inspect.signature(theirs).parameters.values()
                except ValueError:  # before NumPy 2.4, those written in C have no signature
                    continue
                ours = inspect.signature(counterpart_of(theirs)).parameters
                unnamed = sum(x.kind is x.POSITIONAL_ONLY for x in ours.values())
                keywords = {x.name for x in list(given)[unnamed:] if x.default is not x.empty}
                lacking |= {f"{name}({key}=)" for key in keywords - ours.keys() - handled - no_effect}
    assert not lacking


@rows()
def test_values_and_dtypes_are_numpys(row):
    checks.test_values_and_dtypes_are_numpys(row)


@rows(lambda row: not re.search(r"xp\.(polynomial|r_)", row.text))  # NumPy does not hand these over
def test_numpy_dispatches(row):
    args = checks.operands(row)
    checks.assert_same(checks.evaluate(row, checks.NUMPY, *map(ct.asarray, args)), checks.function(row)(*args))


@rows(lambda row: row.smooth and checks.has_floats(row))
def test_derivatives_to_second_order(row):
    checks.test_derivatives_to_second_order(row)


@rows()
def test_njit(row):
    args = checks.operands(row)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "row.py")
        path.write_text(f"def f({', '.join('abc'[: len(args)])}):\n    return {row.text}\n")
        plain = runpy.run_path(path, {"xp": np, "np": np, **op_table.helpers_for(np)})["f"]
        checks.assert_same(ct.tree.leaves(ct.njit(plain)(*args)), ct.tree.leaves(plain(*args)))


@sweep
@rows()
def test_compiled_equals_eager(row):
    checks.test_compiled_equals_eager(row)


@sweep
@rows()
def test_vmap_equals_a_loop(row):
    checks.test_vmap_equals_a_loop(row)


@sweep
@rows(lambda row: re.search(r"\b[nmk]\b", " ".join(row.operands)))
def test_one_compilation_serves_every_size(row):
    checks.test_one_compilation_serves_every_size(row)
