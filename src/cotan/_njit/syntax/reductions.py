"""The variables that a loop only accumulates into."""

import ast
from collections.abc import Sequence

from cotan._njit.syntax.scopes import own_nodes

_OPERATORS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "mul"}


def reductions_in(body: Sequence[ast.stmt]) -> dict[str, str]:
    """For each, "add", "mul", or the name of the function in `x = max(x, ...)`, which the caller has to look up."""
    updates: dict[str, list[tuple[str, ast.expr, ast.expr]]] = {}
    for node in own_nodes(body):
        if (update := _update(node)) is not None:
            updates.setdefault(update[0], []).append(update[1:])
    found = {}
    for name, own in updates.items():
        mentions = [x for root in body for x in ast.walk(root) if isinstance(x, ast.Name) and x.id == name]
        allowed = {x for _, target, operand in own for x in (target, operand)}
        if len({kind for kind, _, _ in own}) == 1 and allowed.issuperset(mentions):
            found[name] = own[0][0]
    return found


def _update(node: ast.AST) -> tuple[str, str, ast.expr, ast.expr] | None:
    """The variable, the kind of update, and its two mentions."""
    match node:
        case ast.AugAssign(ast.Name(name) as target, op) if type(op) in _OPERATORS:
            return name, _OPERATORS[type(op)], target, target
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(same) as operand, op)) if type(op) in _OPERATORS:
            return (name, _OPERATORS[type(op)], target, operand) if same == name else None
        case ast.Assign(
            [ast.Name(name) as target], ast.Call(ast.Name("max" | "min" as kind), [ast.Name(same) as operand, _], [])
        ):
            return (name, kind, target, operand) if same == name else None
    return None
