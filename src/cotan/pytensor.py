"""cotan as a back end of PyTensor's, and so of PyMC's. Importing this registers the mode `"COTAN"`.

>>> import cotan.pytensor
>>> with model:
...     posterior = pm.sample(compile_kwargs={"mode": "COTAN"})
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pytensor.compile import mode as _modes

from cotan._ir.errors import ArgumentError as _ArgumentError
from cotan._pytensor import op as _op
from cotan._pytensor.linker import CotanLinker
from cotan._pytensor.rewriting import QUERY as _QUERY

__all__ = ["COTAN", "CotanLinker", "as_op", "nutpie_model", "register"]

COTAN = _modes.Mode(CotanLinker(), _QUERY)
_modes.predefined_modes["COTAN"], _modes.predefined_linkers["cotan"] = COTAN, COTAN.linker


def as_op(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, which may be an `njit` function, as a differentiable function of trees of PyTensor's variables.

    The mode `"COTAN"` compiles it together with the graph around it, and any other mode calls it. Arrays and floats
    are inputs as variables are. Any other argument, such as an int or a string, is part of the op.

    >>> running_total = cotan.pytensor.as_op(ct.cumsum)
    >>> x = pt.vector("x")
    >>> pt.grad(running_total(x).sum(), x).eval({x: [1.0, 1.0, 1.0]})
    array([3., 2., 1.])
    """
    if not callable(fun):
        raise _ArgumentError(f"as_op: takes a function, not {type(fun).__name__}")
    return functools.wraps(fun, updated=())(lambda *args, **kwargs: _op.applied(fun, args, kwargs))


def register(op_class: type, function: Callable[..., Any] | None = None) -> None:
    """Teach the mode an `Op` of your own.

    `function(op, *tensors)` computes its output, or a list of them, with cotan. Without one, compiled code calls
    back into the op's `perform`. Anything but a subclass of `Op` raises `ct.Error`.

    >>> cotan.pytensor.register(Double, lambda op, x: 2 * x)
    """
    _op.add_rule(op_class, function)


def nutpie_model(
    model: Any = None,
    *,
    var_names: Sequence[str] | None = None,
    initial_points: Mapping[Any, Any] | None = None,
    jitter_rvs: Iterable[Any] | None = None,
    default_initialization_strategy: str = "support_point",
) -> Any:
    """A PyMC model, by default that of the `with` block, compiled for `nutpie.sample`.

    The options are those of `nutpie.compile_pymc_model`. Its threads call the code without Python's lock.
    Ops that have no rule raise `ct.UnsupportedError`, which names them all.

    >>> posterior = nutpie.sample(cotan.pytensor.nutpie_model(model), chains=4)
    """
    import pymc

    from cotan._pytensor.nutpie import compile_model

    model, strategy = pymc.modelcontext(model), default_initialization_strategy
    if jitter_rvs is None and strategy == "support_point":
        jitter_rvs = model.free_RVs
    start = {"overrides": initial_points, "jitter_rvs": set(jitter_rvs or ()), "default_strategy": strategy}
    return compile_model(model, COTAN, var_names, **start)
