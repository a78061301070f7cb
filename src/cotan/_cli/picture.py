"""`cotan show -o`: a model as a picture, with loops and branches as nested boxes.

To stay readable, weights are named inside the boxes that use them, and a run of cheap ops shares one box.
"""

import itertools
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cotan._cli.terminal import printable
from cotan._formats.atomic import replacing
from cotan._formats.importing.faults import MissingExtraError, import_extra
from cotan._formats.importing.outline import FileNode, Outline
from cotan._formats.standalone import standalone
from cotan._ir.errors import ArgumentError
from cotan._ir.graph import Graph, Node, TensorType, Value, show_shape
from cotan._model.model import Model
from cotan._model_ir.definition import Definition
from cotan._ops.checks import Assert, Expect
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.movement import Concat, Pad, View
from cotan._ops.reduction import Reduce
from cotan._transforms.control.branch import Branch
from cotan._transforms.control.loop import Loop

FORMATS = ".svg", ".png", ".pdf", ".dot"
_MOVES = View, Pad, Cast, Expect, Assert
_CHEAP = *_MOVES, Elementwise, Reduce, Concat
_END, _EXPENSIVE, _LIGHT, _PORT, _LACKING = "#cfe8d5", "#cfe0f5", "#f4f4f4", "#fff3cf", "#f5c6c6"
_WIDTH, _MOST_LINES = 44, 5
_REDUCTIONS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


class Origin(NamedTuple):
    """Where a value is in the picture. One that no input reaches has no box, only the weights that it is made of."""

    box: str | None
    weights: tuple[str, ...] = ()


def draw_model(model: Model, path: Path) -> None:
    _draw(lambda picture: picture.of(model._definition), path)


def draw_outline(outline: Outline, lacking: Sequence[FileNode], path: Path) -> None:
    _draw(lambda picture: picture.of_file(outline, {node.name for node in lacking}), path)


def _draw(paint: Callable[["_Picture"], Any], path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise ArgumentError(f"cannot draw to {path}", f"use {', '.join(FORMATS)}")
    graphviz = import_extra("graphviz", "plot", "drawing a model")
    canvas = paint(_Picture(graphviz))
    try:
        content = canvas.source.encode() if suffix == ".dot" else canvas.pipe(suffix[1:], quiet=True)
    except graphviz.ExecutableNotFound:
        hint = "install it, as with `apt install graphviz`, or write a .dot file"
        raise MissingExtraError("drawing needs Graphviz's `dot` program", hint) from None
    with replacing(path) as file:
        file.write(content)


def _short(text: object) -> str:
    shown = printable(text)
    return shown if len(shown) <= _WIDTH else f"{shown[: _WIDTH // 3]}…{shown[-2 * _WIDTH // 3 :]}"


def _brief(type: TensorType) -> str:
    """The type, with ? for each size that is a long formula."""
    axes = ["?" if "(" in str(size) else size for size in type.shape]
    return type.dtype.name + show_shape(axes)


def _at_most(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], "…"]


def _groups(graph: Graph) -> dict[Node, Node]:
    """For each node, the last node of its box: a cheap op joins the box that alone reads it."""
    readers: dict[Value, set[Node | None]] = defaultdict(set, {value: {None} for value in graph.outputs})
    last: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        boxes = {box for value in node.outputs for box in readers[value]}
        box = boxes.pop() if len(boxes) == 1 else None
        joins = box and not box.op.graphs and isinstance(node.op, _CHEAP if isinstance(box.op, _CHEAP) else _MOVES)
        last[node] = box if box and joins else node
        for value in node.inputs:
            readers[value].add(last[node])
    return last


def _caption(nodes: Sequence[Node]) -> list[str]:
    ops = [node.op for node in nodes if not isinstance(node.op, _MOVES)] or [node.op for node in nodes]
    counts = Counter(_REDUCTIONS[op.combiner] if isinstance(op, Reduce) else op.name for op in ops)
    words = [name if count == 1 else f"{count}\N{MULTIPLICATION SIGN}{name}" for name, count in counts.items()]
    return _at_most(textwrap.wrap(", ".join(words), _WIDTH))


class _Picture:
    def __init__(self, graphviz: Any) -> None:
        self.graphviz, self.numbers = graphviz, itertools.count()
        font = {"fontname": "Helvetica", "fontsize": "11"}
        self.root = graphviz.Digraph(
            strict=True,
            graph_attr=font | {"ranksep": "0.25", "nodesep": "0.25", "labeljust": "l"},
            node_attr=font | {"shape": "box", "style": "filled,rounded", "color": "#888888", "height": "0.3"},
            edge_attr={"color": "#555555", "arrowsize": "0.6"},
        )

    def of(self, model: Definition) -> Any:
        graph, params, constants = standalone(model)
        fed = [Origin(self.box(self.root, [name], x.type, _END)) for name, x in zip(model.inputs, graph.inputs)]
        weights = [Origin(None, (name,)) for name in params] + [Origin(None)] * len(constants)
        for name, y, origin in zip(model.outputs, graph.outputs, self.graph(self.root, graph, fed + weights)):
            self.box(self.root, [name], y.type, _END, [origin])
        return self.root

    def of_file(self, outline: Outline, lacking: Container[str]) -> Any:
        """The main graph as the file has it, with the names of its tensors."""
        boxes = {name: self.box(self.root, [name, type], None, _END) for name, type in outline.inputs.items()}
        reads = []
        for node in (node for node in outline.nodes if not node.is_nested):
            colour = _LACKING if node.name in lacking else _END if outline.outputs.keys() & node.outputs else _LIGHT
            weights = Origin(None, tuple(name for name in node.inputs if name in outline.weights))
            box = self.box(self.root, [node.op, *_at_most(node.outputs)], None, colour, [weights])
            boxes |= dict.fromkeys(node.outputs, box)
            reads += [(name, box) for name in node.inputs]
        for name, box in reads:
            if source := boxes.get(name) or boxes.get(name.rpartition(":")[0]):  # TensorFlow's further results
                self.root.edge(source, box)
        return self.root

    def label(self, lines: Sequence[object]) -> str:
        # Graphviz reads escapes and entities in a label, and markup in one between angle brackets.
        escaped = [str(line).replace("\\", "\\\\").replace("&", "&amp;").replace('"', "&quot;") for line in lines]
        return self.graphviz.nohtml("\\n".join(escaped))

    def box(
        self, canvas: Any, lines: list[str], type: TensorType | None, colour: str, reads: Sequence[Origin] = ()
    ) -> str:
        name = f"n{next(self.numbers)}"
        weights = _at_most([f"◆ {_short(x)}" for x in dict.fromkeys(x for origin in reads for x in origin.weights)])
        canvas.node(
            name,
            self.label([*map(_short, lines), *weights, *([_short(_brief(type))] if type else [])]),
            fillcolor=colour,
        )
        for source in dict.fromkeys(origin.box for origin in reads if origin.box):
            self.root.edge(source, name)
        return name

    def frame(self, title: str, colour: str) -> Any:
        style = {"label": self.label([_short(title)]), "style": "rounded", "color": colour, "penwidth": "2"}
        return self.graphviz.Digraph(f"cluster{next(self.numbers)}", graph_attr=style)

    def graph(self, canvas: Any, graph: Graph, inputs: Sequence[Origin]) -> list[Origin]:
        graph = graph.pruned(keep_effects=False)
        origins, last, members = dict(zip(graph.inputs, inputs)), _groups(graph), defaultdict(list)
        for node in graph.nodes:
            reads = [origins.get(value, Origin("")) for value in node.inputs]
            if node.op.graphs:
                origins.update(zip(node.outputs, self.nested(canvas, node, reads)))
            elif all(origin.box is None for origin in reads):
                weights = tuple(dict.fromkeys(x for origin in reads for x in origin.weights))
                origins.update(dict.fromkeys(node.outputs, Origin(None, weights)))
            else:
                members[last[node]].append(node)
                if last[node] is node:
                    reads = [origins[x] for member in members[node] for x in member.inputs if x in origins]
                    colour = _LIGHT if isinstance(node.op, _CHEAP) else _EXPENSIVE
                    box = self.box(canvas, _caption(members[node]), node.outputs[0].type, colour, reads)
                    origins.update(dict.fromkeys(node.outputs, Origin(box)))
        return [origins[value] for value in graph.outputs]

    def nested(self, canvas: Any, node: Node, reads: list[Origin]) -> list[Origin]:
        op = node.op
        if isinstance(op, Loop):
            frame, results = self.loop(op, reads)
        elif isinstance(op, Branch):
            frame, results = self.branch(op, node, reads)
        else:
            frame = self.frame("checkpoint" if op.name == "call" else "custom derivative", "#999999")
            results = self.graph(frame, op.graphs[0], reads)
        canvas.subgraph(frame)
        return results

    def loop(self, op: Loop, reads: list[Origin]) -> tuple[Any, list[Origin]]:
        title = "while" if op.conditional else "loop of"
        if op.length is not None:
            title += f", up to {op.length} steps" if op.conditional else f" {op.length} steps"
        frame = self.frame(f"{title}, reversed" if op.reverse else title, "#d9822b")
        given, own, used = op.operands(reads), op.operands(op.body.inputs), op.body.used_values()

        def port(role: str, x: Value, origin: Origin) -> Origin:
            return Origin(self.box(frame, [role], x.type, _PORT, [origin]))

        carries = [port("carry", x, origin) for x, origin in zip(own.carries, given.carries)]
        rows = [
            port("row", x, origin) if x in used else Origin(None) for x, origin in zip(own.sequences, given.sequences)
        ]
        final, stacked = op.results(self.graph(frame, op.body, [*given.captures, *carries, *rows]))
        for start, end in zip(carries, final):
            if end.box and end.box != start.box:
                self.root.edge(end.box, start.box, style="dashed", color="#d9822b", constraint="false")
        stacks = [Origin(self.box(frame, ["stack"], None, _PORT, [y])) if y.box else y for y in stacked]
        return frame, [end if end.box else start for start, end in zip(carries, final)] + stacks

    def branch(self, op: Branch, node: Node, reads: list[Origin]) -> tuple[Any, list[Origin]]:
        frame, results = self.frame("branch", "#8a5fb0"), []
        for number, graph in enumerate(op.branches):
            case = self.frame(f"case {number}", "#c9b3dd")
            results += self.graph(case, graph, reads[1:])
            frame.subgraph(case)
        type = node.outputs[0].type if len(node.outputs) == 1 else None
        return frame, [Origin(self.box(frame, ["choose"], type, _PORT, [reads[0], *results]))] * len(node.outputs)
