"""Making models of functions, and running them from files."""

import numpy as np
import onnx
import onnxruntime

import cotan as ct
from tests.generators.check_random_programs import TOLERANCE, compare, functions
from tests.generators.random_programs import generate

onnxruntime.set_default_logger_severity(4)


def model_of(function, *operands):
    """An operand is a shape, or a shape and a dtype. The model takes x0, x1, ... and gives y0, y1, ..."""
    specs = [x if isinstance(x, list) else [x] for x in operands]
    inputs = [ct.placeholder(f"x{at}", *spec) for at, spec in enumerate(specs)]
    results = {f"y{at}": y for at, y in enumerate(ct.tree.leaves(ct.jit(function)(*inputs)))}
    return ct.Model(results | {f"given{at}": x for at, x in enumerate(inputs)})


def feeds_of(*arrays):
    return {f"x{at}": np.asarray(array) for at, array in enumerate(arrays)}


def onnx_runner(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: dict(zip([y.name for y in session.get_outputs()], session.run(None, feeds)))


def check_random_program(seed, path):
    """Save a random program with its derivatives, and compare what the file computes."""
    program = generate(seed)
    shapes = list(program.shapes.values()) if program.shapes else program.cases[0]
    model = model_of(functions(program)[-1], *([shape, program.dtype] for shape in shapes))
    model.save(path)
    run = ct.load(path) if path.suffix == ".cotan" else onnx_runner(path)
    for case in program.cases:
        random = np.random.default_rng(0)
        feeds = feeds_of(*(random.uniform(-1.2, 1.2, shape).astype(program.dtype) for shape in case))
        compare(run(feeds), model(feeds), TOLERANCE[program.dtype], f"seed {seed}")
