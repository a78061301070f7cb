"""Walking a file's graph: what some nodes lead to, and an order in which they can run."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import TypeVar

from cotan._ir.errors import FormatError

NodeT = TypeVar("NodeT")


def reachable(starts: Iterable[NodeT], neighbours: Callable[[NodeT], Iterable[NodeT]]) -> set[NodeT]:
    """`starts`, their neighbours, and so on."""
    found: set[NodeT] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def ordered_nodes(
    outputs: Iterable[str],
    given: Container[str],
    producers: Mapping[str, NodeT],
    reads: Callable[[NodeT], Iterable[str]],
) -> list[NodeT]:
    """The nodes that `outputs` need beyond the `given` tensors, each after those that it reads from."""
    finished: dict[int, NodeT] = {}
    opened: set[int] = set()
    stack: list[tuple[NodeT | None, Iterator[str]]] = [(None, iter(outputs))]
    while stack:
        reader, names = stack[-1]
        for name in names:
            if name in given:
                continue
            if name not in producers:
                raise FormatError(f"the tensor {name!r} is read, but nothing gives it")
            node = producers[name]
            if id(node) in finished:
                continue
            if id(node) in opened:
                raise FormatError(f"the graph has a cycle: the tensor {name!r} depends on itself")
            opened.add(id(node))
            stack.append((node, iter(reads(node))))
            break
        else:
            stack.pop()
            if reader is not None:
                finished[id(reader)] = reader
    return list(finished.values())
