"""cotan as a back end of PyTensor's, and so of PyMC's. Importing this registers the mode `"COTAN"`.

Pass it as `pm.sample(compile_kwargs={"mode": "COTAN"})`, or as `mode=` to `pytensor.function`.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pytensor.compile import mode as _modes

from cotan._ir.errors import ArgumentError as _ArgumentError
from cotan._pytensor import op as _op
from cotan._pytensor.linker import CotanLinker
from cotan._pytensor.registering import add_rule as _add_rule
from cotan._pytensor.rewriting import QUERY as _QUERY

__all__ = ["COTAN", "CotanLinker", "as_op", "nutpie_model", "register"]

COTAN = _modes.Mode(CotanLinker(), _QUERY)
_modes.predefined_modes["COTAN"], _modes.predefined_linkers["cotan"] = COTAN, COTAN.linker


def as_op(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function written for cotan a differentiable function of PyTensor's variables.

    The mode `"COTAN"` compiles it together with the graph around it, and any other mode calls it.

    Args:
        fun: Anything that `jit` takes, an `njit` function included.

    Returns:
        A function of trees of variables. Arrays and floats are inputs as variables are. Any other argument, such as
        an int or a string, is part of the op.

    Raises:
        ValueError: If `fun` is no function.

    Example:
        >>> import pytensor.tensor as pt
        >>> from cotan.pytensor import as_op
        >>> x = pt.vector("x")
        >>> pt.grad(as_op(ct.cumsum)(x).sum(), x).eval({x: np.ones(3)}, mode="COTAN")
        array([3., 2., 1.])
    """
    if not callable(fun):
        raise _ArgumentError(f"as_op: takes a function, not {type(fun).__name__}")
    return functools.wraps(fun, updated=())(lambda *args, **kwargs: _op.applied(fun, args, kwargs))


def register(op_class: type, function: Callable[..., Any] | None = None) -> None:
    """Teach the mode an `Op` of your own.

    Args:
        op_class: A subclass of PyTensor's `Op`.
        function: `function(op, *tensors)` computes the op's output, or a list of them, with cotan. Without one,
            compiled code calls back into the op's `perform`.

    Raises:
        ValueError: If `op_class` is no such class.

    Example:
        >>> import pytensor.tensor as pt
        >>> from cotan.pytensor import register
        >>> from pytensor.graph.op import Op
        >>> class Double(Op):
        ...     itypes, otypes = [pt.dscalar], [pt.dscalar]
        ...     def perform(self, node, inputs, outputs):
        ...         outputs[0][0] = 2 * inputs[0]
        >>> register(Double, lambda op, x: 2 * x)
        >>> x = pt.dscalar()
        >>> Double()(x).eval({x: 4.0}, mode="COTAN")
        array(8.)
    """
    _add_rule(op_class, function)


def nutpie_model(
    model: Any = None,
    *,
    var_names: Sequence[str] | None = None,
    initial_points: Mapping[Any, Any] | None = None,
    jitter_rvs: Iterable[Any] | None = None,
    default_initialization_strategy: str = "support_point",
) -> Any:
    """Compile a PyMC model for `nutpie.sample`, whose threads then call it without Python's lock.

    Args:
        model: The model, by default that of the `with` block.
        var_names: The variables to record, by default all.
        initial_points: Values to start from, by variable.
        jitter_rvs: The variables whose start is jittered, by default all that start from a support point.
        default_initialization_strategy: "support_point" or "prior".

    Returns:
        nutpie's compiled model. Its `with_data` compiles again.

    Raises:
        UnsupportedError: If ops have no rule, all of which it names, or if the log density draws random numbers.

    Example:
        >>> import nutpie, pymc
        >>> from cotan.pytensor import nutpie_model
        >>> with pymc.Model() as model:
        ...     x = pymc.Normal("x", 3, 0.1)
        >>> trace = nutpie.sample(nutpie_model(model), chains=2, progress_bar=False)
        >>> round(float(trace.posterior["x"].mean()))
        3
    """
    import pymc

    from cotan._pytensor.nutpie import compile_model

    model, strategy = pymc.modelcontext(model), default_initialization_strategy
    if jitter_rvs is None and strategy == "support_point":
        jitter_rvs = model.free_RVs
    start = {"overrides": initial_points, "jitter_rvs": set(jitter_rvs or ()), "default_strategy": strategy}
    return compile_model(model, COTAN, var_names, **start)
