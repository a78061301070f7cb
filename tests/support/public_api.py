"""A line for each public name: `python -m tests.support.public_api > tests/data/released/api.txt` at a release."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import typer

import cotan as ct
from cotan._cli.commands import app

PLUMBING = re.compile("init|reduce|newargs|copy|repr|str_|wrapped")  # methods that every object has in some form
SOURCE = Path(ct.__file__).parents[1]


def public_files():
    """Those of the package with no private part in their paths."""
    files = sorted((SOURCE / "cotan").rglob("*.py"))
    return [path for path in files if not re.search(r"/_(?!_init__)", path.relative_to(SOURCE).as_posix())]


def public_modules():
    return [
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__") for path in public_files()
    ]


def public_names(module):
    names = dir(module) if module is ct else module.__all__
    return [name for name in names if not name.startswith("_") and not inspect.ismodule(getattr(module, name))]


def returned_objects():
    """What users are handed, though they cannot import its class."""
    x = ct.ones(2)
    jitted, model = ct.jit(ct.sin), ct.Model({"y": ct.placeholder("x", "2") * 2})
    return {
        "Tensor.at": x.at,
        "jit()": jitted,
        "jit().cache_info()": jitted.cache_info(),
        "jit().explain()": jitted.explain(x),
        "kernel()": ct.kernel("Y[i] = X[i]"),
        "Model()": model,
        "Model().inputs[]": model.inputs["x"],
        "finfo()": ct.finfo(x),
        "top_k()": ct.top_k(x, 1),
        "unique_all()": ct.unique_all(x),
        "unique_counts()": ct.unique_counts(x),
        "unique_inverse()": ct.unique_inverse(x),
        **{f"linalg.{name}()": getattr(ct.linalg, name)(np.eye(2)) for name in ("eigh", "qr", "slogdet", "svd")},
        "__array_namespace_info__()": ct.__array_namespace_info__(),
    }


class Default:
    """A default value, shown as an expression that is the same in every process."""

    def __init__(self, value):
        self.text = value.__name__ if callable(value) else repr(value)

    def __repr__(self):
        return self.text


def parameters(function):
    bare = [
        p.replace(annotation=p.empty, default=p.default if p.default is p.empty else Default(p.default))
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))


def members(path, owner):
    """The public attributes of a class or an object, and the operators that its class defines."""
    cls = owner if isinstance(owner, type) else type(owner)
    ours = [vars(base) for base in cls.__mro__ if base.__module__.startswith("cotan")]
    for name in sorted({name for names in (*ours, getattr(owner, "__dict__", ())) for name in names}):
        member = inspect.getattr_static(owner, name)
        if not name.startswith("_"):
            is_method = inspect.isfunction(member) or isinstance(member, (classmethod, staticmethod))
            yield f"{path}.{name}", parameters(getattr(owner, name)) if is_method else ""
        elif name.endswith("__") and inspect.isfunction(member) and not PLUMBING.search(name):
            yield f"{path}.{name}", parameters(getattr(owner, name)) if name == "__call__" else ""


def describe(modules):
    """Each public name, with its parameters if it is called."""
    found = {f"cotan.{name}": "" for name in dir(ct) if name.startswith(("__array", "__version"))}
    for module in map(importlib.import_module, modules):
        for name in public_names(module):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            is_ours = getattr(value, "__module__", "").startswith("cotan")
            is_called = (
                is_ours and callable(value) and (not isinstance(value, type) or inspect.isfunction(value.__init__))
            )
            found[path] = parameters(value) if is_called else ""
            if is_ours and isinstance(value, type):
                found.update(members(path, value))
                bases = value.__mro__[1:] if issubclass(value, Exception) else ()
                found.update({f"{path} is a {base.__name__}": "" for base in bases})
    for path, value in returned_objects().items():
        found.update(members(f"cotan.{path}", value))
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        for option in command.params:
            found.update({f"$ cotan {name} {flag}": "" for flag in (*option.opts, *option.secondary_opts)})
    return found


if __name__ == "__main__":
    for path, signature in describe(public_modules()).items():
        print(f"{path}\t{signature}".rstrip())
