"""A file's graph by its own names, which can be read even if cotan cannot run it."""

from typing import NamedTuple


class FileNode(NamedTuple):
    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    is_nested: bool = False  # in a subgraph or a function, where the graph cannot be cut


class Outline(NamedTuple):
    """The inputs, outputs and weights each have their type, as text."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    weights: dict[str, str]
    nodes: list[FileNode]
