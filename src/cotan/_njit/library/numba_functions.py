"""The functions of Numba's that its users call in compiled code, and those that they give to its `overload`."""

from functools import partial
from typing import Any

from cotan._njit.boundary import numba_interop
from cotan._njit.boundary.guard import Read
from cotan._njit.boundary.inputs import IMPORTERS, Inputs
from cotan._njit.boundary.packages import is_library
from cotan._njit.flow.control import resolving
from cotan._njit.flow.iteration import collect
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.registry import implements
from cotan._njit.lines import refuse
from cotan._njit.values.objects import Dict, Intrinsic, List, Partial

implements("numba.typed:Dict", "numba.typed:Dict.empty")(lambda *args, **kwargs: Dict({}))
implements("numba.typed:List")(lambda items=(): collect(items))
implements("numba.typed:List.empty_list")(lambda *args, **kwargs: List([]))
implements("numba:literal_unroll", "numba:literally")(lambda x: x)
# Steps that share a buffer for each thread then depend on each other, and so run in order.
implements("numba:get_num_threads")(lambda: 1)
implements("numba:get_thread_id")(lambda: 0)


def _import_overloaded(inputs: Inputs, read: Read) -> Any:
    """A function that has `numba.extending.overload`s is the one of those that takes the arguments' types."""
    if not callable(read.value) or is_library(read.value) or not (choosers := numba_interop.overloads_of(read.value)):
        return None
    inputs.guard.require_same(read.name)

    def choose(*args: Any, **kwargs: Any) -> Any:
        types = [numba_interop.numba_type(x) for x in args], {k: numba_interop.numba_type(x) for k, x in kwargs.items()}
        for chooser in choosers:
            if (chosen := chooser(*types[0], **types[1])) is not None:
                return call(inputs.function(inputs.held(chosen)), *args, **kwargs)
        refuse(f"no overload of {read.value.__name__} takes these arguments", hint="add one for their types")

    return Partial(Intrinsic(partial(resolving, choose)), ())


IMPORTERS.append(_import_overloaded)
