"""The way out for rare operands: a branch to shared scalar code, which recomputes only the lanes that need it."""

from collections.abc import Callable

from cotan._codegen.llvm.builder import F64, I8, Function, Val


def libm(name: str) -> Callable[..., Val]:
    return lambda *operands: operands[0].fn.call(name, F64, *operands)


def patch_lanes(result: Val, rare: Val, compute: Callable[..., Val], *operands: Val) -> Val:
    """`result`, with `compute` of the operands, as float64 scalars, in each lane where `rare` holds."""
    fn, lanes = result.fn, result.type.lanes
    helper = Function(fn.module, result.type)
    patched = helper.variable(helper.parameter(result.type))
    flags = helper.parameter(I8.times(lanes))
    inputs = [helper.parameter(x.type) for x in operands]
    with helper.loop(0, lanes) as lane, helper.when(flags.lane(lane).ne(0)):
        value = compute(*(x.lane(lane).convert("fpext", F64) for x in inputs))
        patched.set(patched.get().with_lane(lane, value.convert("fptrunc", result.type)))
    helper.ret(patched.get())
    name = fn.module.share("rare_lanes", helper, "cold noinline")

    outcome = fn.variable(result)
    with fn.when(rare.any(), rare=True):
        outcome.set(fn.call(name, result.type, result, rare.convert("sext", I8), *operands))
    return outcome.get()
