"""Which names a piece of a tree binds and reads."""

import ast
from collections.abc import Iterable, Iterator

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_CONSUMERS = frozenset({"all", "any", "list", "max", "min", "sorted", "sum", "tuple"})


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that belong to one scope. A nested scope is given, but not entered."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _FUNCTIONS + COMPREHENSIONS):
            pending.extend(ast.iter_child_nodes(node))


def parameters(arguments: ast.arguments) -> list[str]:
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [parameter.arg for parameter in every if parameter]


def bound_names(roots: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def declared_names(roots: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in own_nodes(roots) if isinstance(node, kind) for name in node.names}


def local_names(function: ast.FunctionDef) -> set[str]:
    outside = declared_names(function.body, ast.Global) | declared_names(function.body, ast.Nonlocal)
    return {*parameters(function.args), *bound_names(function.body)} - outside


def read_names(*roots: ast.AST | None) -> set[str]:
    """The names that are read here, by nested scopes too."""
    names = set()
    for node in own_nodes(root for root in roots if root):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
        elif isinstance(node, ast.FunctionDef):
            names |= (read_names(*node.body) - local_names(node)) | read_names(node.args, *node.decorator_list)
        elif isinstance(node, ast.Lambda):
            names |= (read_names(node.body) - set(parameters(node.args))) | read_names(node.args)
        elif isinstance(node, COMPREHENSIONS):
            targets = bound_names(clause.target for clause in node.generators)
            names |= (read_names(*ast.iter_child_nodes(node)) - targets) | read_names(node.generators[0].iter)
    return names


def captured_names(roots: Iterable[ast.AST]) -> set[str]:
    """The names that a nested scope may read after the statement that made it."""
    names, nodes = set(), list(own_nodes(roots))
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _CONSUMERS]
    consumed = {argument for call in calls for argument in call.args}
    for node in nodes:
        if isinstance(node, _FUNCTIONS) or (isinstance(node, ast.GeneratorExp) and node not in consumed):
            names |= read_names(node)
        elif isinstance(node, COMPREHENSIONS):
            names |= captured_names(ast.iter_child_nodes(node))
    return names
