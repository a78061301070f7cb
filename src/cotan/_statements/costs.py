"""Rough costs of elementwise functions, in vector instructions. They steer speed, never results."""

from cotan._statements.tree import Apply, Expr, walk

TRANSCENDENTAL = 16

_CHEAP = {
    *(
        "add",
        "subtract",
        "multiply",
        "multiply_add",
        "masked_multiply",
        "masked_factor",
        "negative",
        "absolute",
        "sign",
        "conj",
    ),
    *("maximum", "minimum", "where", "floor", "ceil", "trunc", "rint", "copysign", "signbit", "cast", "bitcast"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "below", "real", "imag", "complex"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
}
_MIDDLING = {"from_front": 3, "divide": 8, "sqrt": 8}


def cost_of(function: str) -> int:
    return 1 if function in _CHEAP else _MIDDLING.get(function, TRANSCENDENTAL)


def arithmetic(*roots: Expr) -> int:
    return sum(cost_of(expr.function) for expr in walk(*roots) if isinstance(expr, Apply))
