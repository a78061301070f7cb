"""cotan: a differentiable tensor compiler."""

# ruff: noqa: F403
import importlib as _importlib
import typing as _typing

from cotan import _ops as _ops
from cotan import tree as tree
from cotan._array import methods as _methods  # noqa: F401
from cotan._array.dtypes import NamespaceInfo as __array_namespace_info__  # noqa: F401
from cotan._array.namespace import *
from cotan._core.dim import Dim as Dim
from cotan._core.tensor import Tensor as Tensor
from cotan._distributed import failure as _failure
from cotan._ir.dtypes import bfloat16 as _bfloat16
from cotan._ir.errors import AliasWarning as AliasWarning
from cotan._ir.errors import Error as Error
from cotan._ir.errors import FormatError as FormatError
from cotan._ir.errors import LoopLimitError as LoopLimitError
from cotan._ir.errors import ShapeError as ShapeError
from cotan._ir.errors import TraceError as TraceError
from cotan._ir.errors import UnsupportedError as UnsupportedError
from cotan._jit.decorator import jit as jit
from cotan._transforms.api.control_flow import cond as cond
from cotan._transforms.api.control_flow import fori_loop as fori_loop
from cotan._transforms.api.control_flow import scan as scan
from cotan._transforms.api.control_flow import switch as switch
from cotan._transforms.api.control_flow import while_loop as while_loop
from cotan._transforms.api.derivatives import grad as grad
from cotan._transforms.api.derivatives import jvp as jvp
from cotan._transforms.api.derivatives import stop_gradient as stop_gradient
from cotan._transforms.api.derivatives import value_and_grad as value_and_grad
from cotan._transforms.api.derivatives import vjp as vjp
from cotan._transforms.api.vmap import vmap as vmap

__version__ = "0.1.0"
__array_api_version__ = "2024.12"

_failure.watch_from_the_start()

# These load on first use, which keeps `import cotan` quick.
_SUBMODULES = ("distributed", "fft", "linalg", "nn", "onnx", "optim", "random")
_LAZY = {
    name: module
    for module, names in {
        "_formats.cotan_file.trees": "load_tree save_tree",
        "_model.loading": "load",
        "_kernels": "kernel reduce_window",
        "_model": "Model gradients placeholder replace variable variables",
        "_transforms.api.check_grads": "check_grads",
        "_transforms.api.checkpoint": "checkpoint",
        "_transforms.api.custom": "custom_jvp custom_vjp",
        "_transforms.api.debugging": "callback debug_print detect_nan",
        "_transforms.api.jacobians": "hessian jacfwd jacrev",
        "_transforms.api.shapes": "assert_shape",
        "_transforms.api.tape": "Tape",
    }.items()
    for name in names.split()
}

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16

    from cotan import distributed as distributed
    from cotan import fft as fft
    from cotan import linalg as linalg
    from cotan import nn as nn
    from cotan import onnx as onnx
    from cotan import optim as optim
    from cotan import random as random
    from cotan._formats.cotan_file.trees import load_tree as load_tree
    from cotan._formats.cotan_file.trees import save_tree as save_tree
    from cotan._kernels import kernel as kernel
    from cotan._kernels import reduce_window as reduce_window
    from cotan._model import Model as Model
    from cotan._model import gradients as gradients
    from cotan._model import placeholder as placeholder
    from cotan._model import replace as replace
    from cotan._model import variable as variable
    from cotan._model import variables as variables
    from cotan._model.loading import load as load
    from cotan._transforms.api.check_grads import check_grads as check_grads
    from cotan._transforms.api.checkpoint import checkpoint as checkpoint
    from cotan._transforms.api.custom import custom_jvp as custom_jvp
    from cotan._transforms.api.custom import custom_vjp as custom_vjp
    from cotan._transforms.api.debugging import callback as callback
    from cotan._transforms.api.debugging import debug_print as debug_print
    from cotan._transforms.api.debugging import detect_nan as detect_nan
    from cotan._transforms.api.jacobians import hessian as hessian
    from cotan._transforms.api.jacobians import jacfwd as jacfwd
    from cotan._transforms.api.jacobians import jacrev as jacrev
    from cotan._transforms.api.shapes import assert_shape as assert_shape
    from cotan._transforms.api.tape import Tape as Tape
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in _SUBMODULES:
            return _importlib.import_module(f"cotan.{name}")
        if name == "bfloat16":
            return _bfloat16().type
        if name not in _LAZY:
            raise AttributeError(f"module 'cotan' has no attribute {name!r}")
        value = globals()[name] = getattr(_importlib.import_module(f"cotan.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_SUBMODULES, *_LAZY, "bfloat16"})
