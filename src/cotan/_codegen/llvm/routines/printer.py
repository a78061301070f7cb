"""What the routines share."""

from collections.abc import Callable

from cotan._codegen import units
from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import VOID, Function, Module, Type, Val
from cotan._compiler.target import Target


class RoutinePrinter:
    thread: Val  # the number of the one that runs the tasks

    def __init__(self, module: Module, target: Target, element: Type) -> None:
        self.fn, self.target, self.element = Function(module), target, element
        self.lanes = 8 * target.vector_bytes // element.bits

    @property
    def vector(self) -> Type:
        return self.element.times(self.lanes)

    def call(self, method: Callable[..., None], *arguments: Val) -> None:
        """Call a method, as a function that is printed once and may call itself."""
        name, module = f"{method.__qualname__}_{self.element}", self.fn.module
        if name not in module:
            inner = type(self)(module, self.target, self.element)
            module.define(name, inner.fn)
            method(inner, *inner.parameters(*(x.type for x in arguments)))
            module.define(name, inner.fn, f"noinline {units.KERNEL}", "internal")
        self.fn.call(name, VOID, *arguments)

    def parameters(self, *types: Type) -> list[Val]:
        return [self.fn.parameter(type) for type in types]

    def load(self, address: Val, lanes: int, mask: Mask) -> Val:
        return access.load_run(address, self.element.times(lanes), mask)
