"""An ONNX graph as plain objects, and the table of ops."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from cotan._core.tensor import Tensor
from cotan._formats.importing.table import OpTable
from cotan._random.samplers import fold_in

OPS = OpTable()
ML = "ai.onnx.ml"
WEIGHTS: dict[str, tuple[str, ...]] = {}  # the attributes of an op that are params, and so its further operands


def full_op_name(proto: onnx.NodeProto) -> str:
    return proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"


def node_name(proto: onnx.NodeProto) -> str:
    return proto.name or next(filter(None, proto.output), "")


class Noise(NamedTuple):
    """What random ops draw from."""

    key: Tensor
    is_given: Tensor  # did the call have a key?

    def folded_in(self, data: Tensor | int) -> "Noise":
        return Noise(fold_in(self.key, data), self.is_given)


@dataclass
class Node:
    op: str
    name: str
    inputs: list[str]  # one that is left out is ""
    outputs: list[str]
    attributes: dict[str, Any]  # with the schema's defaults
    opset: int
    proto: onnx.NodeProto
    given: dict[str, onnx.AttributeProto] = field(default_factory=dict)  # the attributes that the file sets
    inlined: "Graph | None" = None  # the body of one of the model's own functions
    notes: dict[Any, Any] = field(default_factory=dict)  # what one trace learns for the next
    draws: bool = False  # may it, or a graph inside it, draw random numbers?
    noise: Noise | None = None  # set while such a node runs

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def gives(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


@dataclass
class Graph:
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node] = field(default_factory=list)  # in an order in which they can run
    constants: dict[str, Tensor] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)  # the model's name for each, which is unique
    ranks: list[int | None] = field(default_factory=list)  # of the inputs, as declared
    size: int = 0  # its nodes and those inside them, once functions are inlined
    draws: bool = False
