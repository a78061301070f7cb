"""`jit(device="cuda")`: the same tracing, with the GPU's back end behind it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from cotan._codegen.ptx.kernels import Kernel, Sequential
from cotan._compiler.program import Step
from cotan._core import tree
from cotan._core.state import jit_disabled, state
from cotan._core.tensor import OnDevice, Tensor, has_data, is_concrete, peek, type_of
from cotan._ir.errors import DeviceError, TraceError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._jit.explain import Explanation, KernelInfo, user_line
from cotan._jit.function import Jitted, Variant
from cotan._jit.signature import Arguments, as_argument
from cotan._ops.creation import LITERAL_LIMIT
from cotan._runtime.cuda.executable import CudaExecutable
from cotan._statements.printer import show_statement


def _is_on_device(x: Any) -> bool:
    return isinstance(x, Tensor) and isinstance(x._data, OnDevice)


def _on_host(x: Any) -> Any:
    return Tensor(peek(x, "an array")) if _is_on_device(x) else x


@contextmanager
def _for_the_gpu() -> Iterator[None]:
    outer, state.device = state.device, "cuda"
    try:
        yield
    finally:
        state.device = outer


class CudaJitted(Jitted):
    """Arguments that are not on the GPU are copied there, and results stay there."""

    def explain(self, *args: Any, **kwargs: Any) -> "CudaExplanation":
        arguments = Arguments(self._parameters, args, kwargs, as_argument)
        return CudaExplanation(self._compiled(self._variant(arguments)), [type_of(x) for x in arguments.tensors])

    def _dispatch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if jit_disabled() or state.detecting_nan:
            leaves, structure = tree.flatten((args, kwargs))
            return self._inline(*structure.unflatten(map(_on_host, leaves)))
        if state.trace is not None and state.device == "cuda":
            return self._inline(args, kwargs)
        if state.busy:
            raise UnsupportedError(
                "jit: a function for the GPU is differentiated or traced from outside, so it would run on the CPU",
                hint="put ct.jit(..., device='cuda') outermost, around grad, vmap and loops",
            )
        arguments = Arguments(self._parameters, args, kwargs, as_argument)
        given = tree.flatten([*arguments.dynamic.values()])[0]
        on_host = [x for x in given if isinstance(x, Tensor) and is_concrete(x)]
        if on_host and any(map(_is_on_device, given)):
            raise DeviceError(
                f"jit: some arguments are on 'cuda', but a {type_of(on_host[0])} is on 'cpu'",
                hint="move it with x.to_device('cuda')",
            )
        variant = self._variant(arguments)
        _require_values(arguments.tensors)
        results = self._compiled(variant).run([x._data for x in arguments.tensors])
        return variant.results.unflatten(map(Tensor, results))

    def _variant(self, arguments: Arguments) -> Variant:
        with _for_the_gpu():
            return super()._variant(arguments)

    def _compiled(self, variant: Variant) -> Any:
        with self._lock, _for_the_gpu():
            if variant.executable is None:
                _require_values(variant.captured)
                variant.captured = [x if x.size > LITERAL_LIMIT else _on_host(x) for x in variant.captured]
                variant.executable = CudaExecutable(*variant.closed_graph())  # type: ignore[assignment]
                self._compilations += 1
            return variant.executable


def _require_values(tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        if not has_data(x):
            raise TraceError(f"jit: a {type_of(x)} that has no value cannot go to the GPU", "pass a real tensor")


class CudaExplanation(Explanation):
    """Its `assembly` is one PTX module."""

    def __init__(self, executable: Any, arguments: Sequence[TensorType]) -> None:
        super().__init__(executable, arguments)
        self._ptx = lambda: executable.ptx

    def _kernel(self, step: Step) -> KernelInfo | None:
        if not isinstance(step, Kernel):
            return None
        lines = [show_statement(x, self._name) for x in step.statements]
        if isinstance(step, Sequential):
            lines = list(self._outline(step.steps, ""))
        return KernelInfo(step.description, tuple(lines), user_line(*(x.target.buffer for x in step.statements)))

    @property
    def assembly(self) -> str:
        return self._ptx()
