"""Writing TensorFlow graphs without TensorFlow, with loops and conds wired as TensorFlow 1 wires them."""

import random

import numpy as np
from tensorboard.compat.proto import graph_pb2
from tensorboard.util.tensor_util import make_tensor_proto

import cotan as ct

FLOAT, DOUBLE, INT, STRING, BOOL = 1, 2, 3, 7, 10
_DTYPE_ATTRIBUTES = ("dtype", "element_dtype", "DstT", "T")
_FUNCTION_ATTRIBUTES = ("f", "cond", "body", "then_branch", "else_branch")


def set_attribute(attribute, name, value):
    if name in _DTYPE_ATTRIBUTES:
        attribute.type = value
    elif name in _FUNCTION_ATTRIBUTES:
        attribute.func.name = value
    elif name == "branches":
        for function in value:
            attribute.list.func.add(name=function)
    elif name == "value":
        attribute.tensor.CopyFrom(make_tensor_proto(value))
    elif name == "shape":
        attribute.shape.SetInParent()
        for size in value:
            attribute.shape.dim.add(size=size)
    elif isinstance(value, list):
        attribute.list.i.extend(value)
    else:
        field = {bool: "b", int: "i", float: "f", str: "s"}[type(value)]
        setattr(attribute, field, value.encode() if field == "s" else value)


class Context:
    """A loop or a branch: how a tensor from outside comes in, and what a node with no inputs waits for."""

    def __init__(self, admit, pivot=None):
        self.admit, self.pivot, self.admitted = admit, pivot, {}


class Graph:
    """`g.Add(a, b)` adds a node and gives its name. Operands that are not names become constants."""

    def __init__(self):
        self.proto = graph_pb2.GraphDef()
        self.nodes, self.contexts, self.depths = self.proto.node, [], {}

    def __getattr__(self, op):
        return lambda *operands, **attributes: self.op(op, *operands, **attributes)

    def __getitem__(self, name):
        return next(node for node in self.nodes if node.name == name)

    def raw(self, op, *inputs, name=None, **attributes):
        node = self.nodes.add(name=name or f"n{len(self.nodes)}", op=op, input=inputs)
        for key, value in attributes.items():
            set_attribute(node.attr[key], key, value)
        self.depths[node.name] = len(self.contexts)
        return node.name

    def op(self, op, *operands, after=(), **attributes):
        inputs = [self.here(x) for x in operands] + [f"^{name}" for name in after]
        if self.contexts and not operands:
            inputs.append(f"^{self.contexts[-1].pivot}")
        return self.raw(op, *inputs, **attributes)

    def constant(self, value, name=None):
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic):
            array = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
        dtype = make_tensor_proto(array).dtype
        return self.op("Const", value=array, dtype=dtype, name=name)

    def input(self, name, shape=(), dtype=FLOAT):
        return self.raw("Placeholder", name=name, dtype=dtype, shape=shape)

    def here(self, x):
        if not isinstance(x, str):
            return self.constant(x)
        for depth, context in list(enumerate(self.contexts))[self.depths.get(x.split(":")[0], 0) :]:
            if x not in context.admitted:
                context.admitted[x] = context.admit(x)
                self.depths[context.admitted[x].split(":")[0]] = depth + 1
            x = context.admitted[x]
        return x

    def loop(self, cond, body, start):
        start, frame = [self.here(x) for x in start], f"frame{len(self.contexts)}"  # siblings share a name
        context = Context(lambda x: self.raw("Enter", x, frame_name=frame, is_constant=True))
        self.contexts.append(context)
        merges = [self.raw("Merge", self.raw("Enter", x, frame_name=frame)) for x in start]
        context.pivot = merges[0]
        condition = self.LoopCond(cond(*merges))
        switches = [self.raw("Switch", merge, condition) for merge in merges]
        carries = [self.raw("Identity", f"{switch}:1") for switch in switches]
        context.pivot = carries[0]
        for merge, x in zip(merges, body(*carries), strict=True):
            self[merge].input.append(self.NextIteration(x))
        self.contexts.pop()
        return [self.raw("Exit", switch) for switch in switches]

    def repeat(self, count, body, *start):
        """The carries after `body(i, *carries)` for each `i` below `count`."""
        return self.loop(
            lambda i, *_: self.Less(i, count), lambda i, *xs: [self.AddV2(i, 1), *body(i, *xs)], [0, *start]
        )[1:]

    def cond(self, predicate, on_true, on_false):
        predicate, ends = self.here(predicate), []
        for side, function in enumerate([on_false, on_true]):
            context = Context(lambda x, side=side: f"{self.raw('Switch', x, predicate)}:{side}")
            self.contexts.append(context)
            context.pivot = self.Identity(predicate)
            ends.append(self.here(function()))
            self.contexts.pop()
        return self.raw("Merge", *ends)

    def function(self, name, arity, body):
        """Add `body(graph, *arguments) -> results` to the library."""
        inner, function = Graph(), self.proto.library.function.add()
        function.signature.name, inner.nodes = name, function.node_def
        arguments = [function.signature.input_arg.add(name=f"arg{at}").name for at in range(arity)]
        for at, result in enumerate(body(inner, *arguments)):
            function.ret[function.signature.output_arg.add(name=f"result{at}").name] = inner.here(result)
        function.control_ret.update({node.name: node.name for node in inner.nodes if node.op == "Assert"})
        return name

    def save(self, folder):
        """With the nodes shuffled, as their order means nothing."""
        nodes = list(self.proto.node)
        random.Random(0).shuffle(nodes)
        path = folder / "graph.pb"
        path.write_bytes(graph_pb2.GraphDef(node=nodes, library=self.proto.library).SerializeToString())
        return path

    def load(self, folder, *outputs, inputs=None):
        return ct.load(self.save(folder), inputs=inputs, outputs=list(outputs) or None)


def uniform(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype(np.float32)
