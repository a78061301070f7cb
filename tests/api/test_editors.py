"""What editors and type checkers see is what runs."""

import inspect
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import cotan as ct
from tests.support import public_api

PROGRAM = Path(__file__).with_name("typed_program.py")


def test_a_users_program_passes_a_strict_type_check(tmp_path, monkeypatch):
    if public_api.SOURCE.name != "site-packages":  # where mypy looks by itself
        monkeypatch.setenv("MYPYPATH", str(public_api.SOURCE))
    options = ["--strict", "--follow-imports=silent", f"--config-file={os.devnull}", f"--cache-dir={tmp_path}"]
    done = subprocess.run([sys.executable, "-m", "mypy", *options, PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert runpy.run_path(PROGRAM)["w"].shape == (2, 3)


def test_the_declared_members_are_the_installed_ones():
    stub = {}
    exec(
        "from __future__ import annotations\n" + (public_api.SOURCE / "cotan/_core/members.pyi").read_text("utf-8"),
        stub,
    )
    for declared, installed in (stub["Members"], ct.Tensor), (stub["At"], type(ct.ones(1).at)):
        names = {name for name in vars(declared) if not name.startswith("_")}
        own = {"shape", "dtype", "ndim", "size"}  # which the class defines itself
        assert names == {name for name in dir(installed) if not name.startswith("_")} - own
        for name in names - {"reshape"}:  # which passes its options on
            ours, theirs = getattr(declared, name), getattr(installed, name)
            assert ours.__doc__, name
            if isinstance(ours, property):
                assert isinstance(theirs, property)
            else:
                assert after_self(ours) == after_self(theirs), name


def after_self(method):
    return [(p.name, p.kind, p.default) for p in list(inspect.signature(method).parameters.values())[1:]]


@pytest.fixture(scope="module")
def at_the_cursor(tmp_path_factory):
    jedi = pytest.importorskip("jedi")
    jedi.settings.cache_directory = str(tmp_path_factory.mktemp("jedi"))
    project = jedi.Project(public_api.SOURCE)
    return lambda text: jedi.Script(f"import cotan as ct\nx = ct.ones(3)\n{text}", project=project)


@pytest.mark.parametrize(("text", "value"), [("ct.", ct), ("x.", ct.Tensor), ("(ct.exp(x) + 1)[0].T.", ct.Tensor)])
def test_jedi_completes_the_public_names_alone(at_the_cursor, text, value):
    offered = {item.name for item in at_the_cursor(text).complete()}
    assert {name for name in offered if name[0] != "_"} == {name for name in dir(value) if name[0] != "_"}


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("ct.exp(", "x"),
        ("ct.maximum(", "x1"),
        ("x.reshape(", "shape"),
        ("x.at[0].set(", "values"),
        ("@ct.jit\ndef f(alpha): ...\nf(", "alpha"),
        ("@ct.jit(static_argnums=0)\ndef f(alpha): ...\nf(", "alpha"),
        ("@ct.vmap\ndef f(alpha): ...\nf(", "alpha"),
    ],
)
def test_jedi_shows_signatures(at_the_cursor, text, first):
    assert {signature.params[0].name for signature in at_the_cursor(text).get_signatures()} == {first}
