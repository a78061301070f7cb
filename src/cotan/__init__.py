"""cotan: a differentiable tensor compiler."""

from cotan import _ops as _ops
from cotan._core.dim import Dim as Dim
from cotan._core.tensor import Tensor as Tensor
from cotan._ir.errors import Error as Error
from cotan._ir.errors import FormatError as FormatError
from cotan._ir.errors import LoopLimitError as LoopLimitError
from cotan._ir.errors import ShapeError as ShapeError
from cotan._ir.errors import TraceError as TraceError
from cotan._ir.errors import UnsupportedError as UnsupportedError
from cotan._jit.function import jit as jit
from cotan._transforms.control_flow import cond as cond
from cotan._transforms.control_flow import fori_loop as fori_loop
from cotan._transforms.control_flow import scan as scan
from cotan._transforms.control_flow import switch as switch
from cotan._transforms.control_flow import while_loop as while_loop
from cotan._transforms.derivatives import grad as grad
from cotan._transforms.derivatives import jvp as jvp
from cotan._transforms.derivatives import stop_gradient as stop_gradient
from cotan._transforms.derivatives import value_and_grad as value_and_grad
from cotan._transforms.derivatives import vjp as vjp
from cotan._transforms.vmap import vmap as vmap

__version__ = "0.1.0"
