"""Counting what compiled code does, where timing it would be noisy."""

import cotan as ct
from cotan._compiler.pipeline import build_program, optimise
from cotan._compiler.program import LoopStep, Nest, Rows, all_steps
from cotan._core.tensor import type_of
from cotan._core.trace import trace_function
from cotan._ir import sizes
from cotan._runtime.cpu.engine import host_target
from cotan._statements.tree import Statement


def step_work(f, *arrays):
    """The elements that the largest statement inside a loop touches. A loop over two lanes of `vmap` is left out."""
    graph, _ = trace_function(lambda *xs: ct.tree.leaves(f(*xs)), [type_of(ct.asarray(x)) for x in arrays])
    program = build_program(optimise(graph, host_target()), host_target())
    loops = [step for step in all_steps(program.steps) if isinstance(step, LoopStep) and step.length != 2]
    kernels = [step for loop in loops for step in all_steps(loop.body) if isinstance(step, (Nest, Rows, Statement))]
    statements = [x for step in kernels for x in ([step] if isinstance(step, Statement) else step.statements)]
    return max((sizes.estimate(statement.work, unknown=8) for statement in statements), default=0)
