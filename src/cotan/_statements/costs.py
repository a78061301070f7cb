"""Rough costs of elementwise functions, in vector instructions. They steer speed, never results."""

from typing import NamedTuple

from cotan._statements.tree import Apply, Expr, walk

TRANSCENDENTAL = 16

_CHEAP = {
    *("add", "subtract", "multiply", "multiply_add", "masked_multiply", "masked_factor"),
    *("negative", "absolute", "sign", "conj"),
    *("maximum", "minimum", "where", "floor", "ceil", "trunc", "rint", "copysign", "signbit", "cast", "bitcast"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "below", "real", "imag", "complex"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
}


class DotProduct(NamedTuple):
    """A function of two 32-bit words: the sum of the products of the numbers in them. It is only ever summed."""

    operands: tuple[str, str]  # the dtypes of those numbers
    instructions: int = 1  # with the addition to the total
    largest: int | None = None  # the magnitude in the second operand past which it may saturate


DOT_PRODUCTS = {
    "pmaddwd": DotProduct(("int16", "int16"), 2),
    "pmaddubsw": DotProduct(("uint8", "int8"), 3, largest=64),  # 16 bits hold 2 * 255 * 64
    "vpdpbusd": DotProduct(("uint8", "int8")),
    "vdpbf16ps": DotProduct(("bfloat16", "bfloat16")),
    "sdot": DotProduct(("int8", "int8")),
    "udot": DotProduct(("uint8", "uint8")),
    "usdot": DotProduct(("uint8", "int8")),
    "usdot_by_sdot": DotProduct(("uint8", "int8"), 2),
    "bfdot": DotProduct(("bfloat16", "bfloat16")),
}
_MIDDLING = {"from_front": 3, "divide": 8, "sqrt": 8} | {name: x.instructions for name, x in DOT_PRODUCTS.items()}


def cost_of(function: str) -> int:
    return 1 if function in _CHEAP else _MIDDLING.get(function, TRANSCENDENTAL)


def arithmetic(*roots: Expr) -> int:
    return sum(cost_of(expr.function) for expr in walk(*roots) if isinstance(expr, Apply))
