"""Every docstring's example runs, with `np` and `ct` given, and every public name is documented."""

import ast
import doctest
import importlib
import inspect
import pkgutil
import re

import numpy as np
import pytest

import cotan as ct
from tests.support import public_api

# Libraries that an example imports, or a module needs, and that `make test` or `make test-neighbours` lacks.
OPTIONAL = {"jax", "nutpie", "onnx", "pymc", "pytensor", "torch"}
# Where a module's names come from. Any other name is cotan's own, except in `ct.scipy` and `ct.polynomial`.
MIRRORED = {
    "cotan": ["numpy", "numpy.lib.stride_tricks", "scipy.special"],
    "cotan.fft": ["numpy.fft"],
    "cotan.linalg": ["numpy.linalg", "scipy.linalg"],
    "cotan.onnx": ["onnx.backend.base:Backend"],
}
FALSE_FRIENDS = {"cotan.load", "cotan.logsumexp", "cotan.vectorize"}  # which share only their names with those
RETURNED = {
    "jit()": lambda: ct.jit(ct.sin),
    "jit().explain()": lambda: ct.jit(ct.sin).explain(1.0),
    "njit()": lambda: ct.njit(ct.sin),
    "kernel()": lambda: ct.kernel("Y[i] = X[i]"),
    "Tensor.at": lambda: ct.ones(1).at,
}


def skip_without_libraries_in(text):
    for library in OPTIONAL.intersection(re.findall(r"\w+", text)):
        pytest.importorskip(library)


def definitions(node, name):
    yield name, node
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from definitions(child, f"{name}.{child.name}")


def docstrings_with(marker):
    """Read from the source, so that private modules count and none has to be imported."""
    for path in sorted(public_api.SOURCE.glob("cotan/**/*.py")):
        if marker in (source := path.read_text("utf-8")):
            module = ".".join(path.relative_to(public_api.SOURCE).with_suffix("").parts)
            for name, node in definitions(ast.parse(source), module):
                if marker in (ast.get_docstring(node) or ""):
                    yield name, path, node


@pytest.mark.parametrize(("path", "node"), [pytest.param(*rest, id=name) for name, *rest in docstrings_with(">>>")])
def test_example(path, node, tmp_path, monkeypatch):
    text = ast.get_docstring(node)
    skip_without_libraries_in(" ".join([path.stem, *re.findall(r">>> (?:import|from) .*", text)]))
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "np": np, "ct": ct}
    example = doctest.DocTestParser().get_doctest(text, names, "example", str(path), node.body[0].lineno - 1)
    report = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)


def parameters_of(name, node):
    """Without `self`, or the `cls` of a class method. A class has those of its constructor."""
    if isinstance(node, ast.ClassDef):
        return list(inspect.signature(pkgutil.resolve_name(name).__init__).parameters)[1:]
    given = node.args
    names = [x.arg for x in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if x]
    is_method = names[0] == "self" or "classmethod" in map(ast.unparse, node.decorator_list)
    return names[1:] if is_method else names


def test_args_are_the_parameters_in_order():
    listed, taken = {}, {}
    for name, _, node in docstrings_with("Args:\n"):
        section = re.search(r"^Args:\n((?: .*\n?)+)", ast.get_docstring(node), re.MULTILINE)[1]
        listed[name], taken[name] = re.findall(r"^    \**(\w+):", section, re.MULTILINE), parameters_of(name, node)
    assert "cotan._jit.decorator.jit" in listed
    assert listed == taken


def is_mirror(module, name):
    if module.startswith(("cotan.scipy", "cotan.polynomial")):
        return True
    owners = map(pkgutil.resolve_name, MIRRORED.get(module, ()))
    return f"{module}.{name}" not in FALSE_FRIENDS and any(hasattr(owner, name) for owner in owners)


def undocumented_members(cls):
    names = {name for base in cls.__mro__ if base.__module__.startswith("cotan") for name in vars(base)}
    members = {name: getattr(cls, name) for name in names if not name.startswith("_")}
    return sorted(
        name
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property)) and not inspect.getdoc(member)
    )


def gaps(value, needs_example):
    text = value.__doc__ or ""
    cls = value if isinstance(value, type) else type(value)
    found = [f"a docstring for .{name}" for name in undocumented_members(cls)]
    if not text:
        found.append("a docstring")
    if needs_example and ">>>" not in text:
        found.append("an example")
    if needs_example and inspect.isfunction(value) and inspect.signature(value).parameters and "Args:" not in text:
        found.append("its arguments")
    return found


@pytest.mark.parametrize("module", public_api.public_modules())
def test_public_names_are_documented(module):
    skip_without_libraries_in(module)
    imported = importlib.import_module(module)
    values = {name: getattr(imported, name) for name in public_api.public_names(imported)}
    ours = {name: x for name, x in values.items() if getattr(x, "__module__", "").startswith("cotan")}
    assert imported.__doc__
    lacking = [f"{name} lacks {gap}" for name, x in ours.items() for gap in gaps(x, not is_mirror(module, name))]
    assert not lacking, "\n".join(lacking)


@pytest.mark.parametrize("name", RETURNED)
def test_returned_objects_are_documented(name):
    assert not gaps(type(RETURNED[name]()), needs_example=True)
