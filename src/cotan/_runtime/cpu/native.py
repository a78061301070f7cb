"""What the runtime's generated parts need beyond the builder: records, atomics and calls to Python."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from cotan._codegen.llvm.builder import I64, PTR, VOID, Function, Module, Operand, Type, Val

CACHE_LINE = 128  # Apple's line, and the pair of lines that x86 fetches together


def record(fields: str) -> type[ctypes.Structure]:
    """A struct for both Python and generated code. Fields are i64, or pointers if starred."""
    layout = [(name.lstrip("*"), ctypes.c_void_p if name[0] == "*" else ctypes.c_int64) for name in fields.split()]
    return type("Record", (ctypes.Structure,), {"_fields_": layout})


def permanent(size: int) -> int:
    """The address of zeroed memory that is never freed: threads may use it while the interpreter exits."""
    calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_size_t] * 2)(("PyMem_RawCalloc", ctypes.pythonapi))
    return -(-calloc(1, size + CACHE_LINE) // CACHE_LINE) * CACHE_LINE


class View:
    """A record in generated code: reading an attribute emits a load, and assigning it a store."""

    pointer: Val
    _layout: type[ctypes.Structure]

    def __init__(self, layout: type[ctypes.Structure], pointer: Val) -> None:
        vars(self).update(_layout=layout, pointer=pointer)

    def at(self, name: str) -> Val:
        return self.pointer.offset(getattr(self._layout, name).offset)

    def _type(self, name: str) -> Type:
        return PTR if (name, ctypes.c_void_p) in self._layout._fields_ else I64

    def __getattr__(self, name: str) -> Val:
        return self.at(name).load(self._type(name))

    def __setattr__(self, name: str, value: Operand) -> None:
        self.at(name).store(value if isinstance(value, Val) else self.pointer.fn.const(value, self._type(name)))


@contextmanager
def define(module: Module, name: str, result: Type, *parameters: Type) -> Iterator[tuple[Function, list[Val]]]:
    fn = Function(module, result)
    yield fn, [fn.parameter(type) for type in parameters]
    module.define(name, fn)


def return_if(condition: Val, value: Operand | None = None) -> None:
    fn = condition.fn
    with fn.when(condition):
        fn.ret(value if value is None or isinstance(value, Val) else fn.const(value, fn.result))


def atomic_load(address: Val, order: str = "acquire", type: Type = I64) -> Val:
    return address.fn.emit(type, f"load atomic {type}, {address} {order}, align 8")


def atomic_store(address: Val, value: int | Val, order: str = "release") -> None:
    address.fn.do(f"store atomic {address.fn.index(value)}, {address} {order}, align 8")


def atomic_update(operation: str, address: Val, value: int | Val) -> Val:
    """Apply `add`, `sub` or `xchg`, and give the old value."""
    return address.fn.emit(I64, f"atomicrmw {operation} {address}, {address.fn.index(value)} seq_cst")


def compare_and_swap(address: Val, old: int | Val, new: int | Val) -> Val:
    """Whether `old` was there, and so was replaced."""
    fn = address.fn
    pair = fn.emit(Type("{i64, i1}"), f"cmpxchg {address}, {fn.index(old)}, {fn.index(new)} seq_cst seq_cst")
    return fn.emit(Type("i1"), f"extractvalue {pair}, 1")


def call_python(callable: Val, *args: Val) -> Val:
    """Call with integers and objects. Gives a new reference, or null with the exception set."""
    fn = callable.fn
    codes = "".join("O" if arg.type == PTR else "L" for arg in args)
    operands = ", ".join(map(str, [callable, fn.symbol(fn.module.data(f"({codes})\0".encode())), *args]))
    fn.module.declare("PyObject_CallFunction", PTR, [PTR, PTR])
    return fn.emit(PTR, f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({operands})")


def incref(reference: Val) -> Val:
    reference.fn.call("Py_IncRef", VOID, reference)
    return reference


def decref(reference: Val) -> None:
    """Null is allowed."""
    reference.fn.call("Py_DecRef", VOID, reference)
