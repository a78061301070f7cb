"""What the routines share."""

from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import I32, Function, Module, Type, Val
from cotan._compiler.target import Target


class RoutinePrinter:
    def __init__(self, module: Module, target: Target, element: Type) -> None:
        self.fn, self.target, self.element = Function(module), target, element
        self.lanes = 8 * target.vector_bytes // element.bits

    def parameters(self, *types: Type) -> list[Val]:
        return [self.fn.parameter(type) for type in types]

    def first_lanes(self, lanes: int, count: Val) -> Val:
        return self.fn.vector(range(lanes), I32) < count.intrinsic("smin", lanes).convert("trunc", I32)

    def load(self, address: Val, lanes: int, mask: Mask) -> Val:
        return access.load_run(address, self.element.times(lanes), mask)
