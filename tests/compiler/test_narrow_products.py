"""Products of bytes, 16-bit integers and bfloat16: their exact values, and the instructions that give them."""

import dataclasses
import re

import numpy as np
import pytest

import cotan as ct
from cotan._codegen.llvm import lanes
from cotan._codegen.llvm.builder import Module
from cotan._codegen.llvm.dot_products import add_bfloat16_pairs
from cotan._codegen.llvm.program import Printed, print_program
from cotan._compiler.pipeline import build_program, optimise
from cotan._runtime.cpu import codegen, engine
from tests.support import c_harness
from tests.support.onnx_helpers import build, load

rng = np.random.default_rng(0)
needs_arm = pytest.mark.skipif(not c_harness.HAS_ARM, reason="needs qemu-user and gcc-aarch64-linux-gnu")
BFLOAT16 = np.dtype(ct.bfloat16)


def levels(dtype, *shape):
    """Half of them are at the ends of the range, where a saturating instruction goes wrong."""
    limits = np.iinfo(dtype)
    anywhere = rng.integers(limits.min, limits.max, shape, endpoint=True)
    return np.where(rng.random(shape) < 0.5, rng.choice([limits.min, limits.max], shape), anywhere).astype(dtype)


def product(a, b):
    return a @ b if a.dtype == BFLOAT16 else a.astype(np.int32) @ b.astype(np.int32)


def exact(a, b):
    return (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32)


def is_by_words(explanation):
    return any(name in str(explanation) for name in engine.host_target().dot_products)


@pytest.mark.parametrize(
    "left, right", [("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8"), ("int16", "int16"), ("uint16", "int8")]
)
def test_integer_products_are_exact_at_every_size(left, right):
    f = ct.jit(product, shapes={"a": "m k", "b": "k n"})
    for m, k, n in (37, 131, 53), (1, 2, 70), (20, 1, 3), (5, 0, 9), (0, 7, 4), (7, 4099, 17):
        a, b = levels(left, m, k), levels(right, k, n)
        np.testing.assert_array_equal(f(a, b), exact(a, b), strict=True)


@pytest.mark.skipif(not engine.host_target().dot_products, reason="this processor has no dot products")
@pytest.mark.parametrize("transposed", [False, True])
def test_weights_are_rearranged_once_and_for_all(transposed):
    a, w = levels("uint8", 50, 203), levels("int8", 203, 77)
    held = ct.asarray(w.T.copy() if transposed else w)
    f = ct.jit(lambda a: product(a, held.T if transposed else held))
    np.testing.assert_array_equal(f(a), exact(a, w))
    assert is_by_words(f.explain(a))
    assert len(f.explain(a).kernels) == 2  # the words of `a`, and the product


def test_a_loop_rearranges_again_what_it_changes():
    a, w = levels("uint8", 40, 66), levels("int8", 66, 66)
    ws = levels("int8", 3, 66, 66)

    def step(x, own):
        return (product(x, w) + product(x, own)).astype(np.uint8), None

    wanted = a
    for own in ws:
        wanted = step(wanted, own)[0]
    np.testing.assert_array_equal(ct.jit(lambda a, ws: ct.scan(step, a, ws)[0])(a, ws), wanted)


def test_long_sums_with_few_results_and_batches():
    a, b = levels("uint8", 9, 20001), levels("int8", 20001, 10)
    np.testing.assert_array_equal(ct.jit(product)(a, b), exact(a, b))
    a, b = levels("uint8", 3, 30, 45), levels("int8", 3, 45, 34)
    np.testing.assert_array_equal(ct.jit(ct.vmap(product))(a, b), exact(a, b))


@pytest.mark.parametrize(
    "left, right, zero_shapes",
    [("uint8", "int8", ((), ())), ("int8", "uint8", ((), (40,))), ("int8", "int8", ((2, 33, 1), (40,)))],
)
def test_zero_points_of_an_onnx_product(left, right, zero_shapes, tmp_path):
    a, b = levels(left, 2, 33, 75), levels(right, 75, 40)
    u, v = levels(left, *zero_shapes[0]), levels(right, *zero_shapes[1])
    proto = build(f"g ({left}[n, 33, 75] a) => (int32[n, 33, 40] y) {{ y = MatMulInteger(a, b, u, v) }}", b=b, u=u, v=v)
    model = load(tmp_path, proto)
    np.testing.assert_array_equal(model({"a": a})["y"], exact(a.astype(int) - u, b.astype(int) - v), strict=True)
    held = model._folded_graph({"a": ct.asarray(a)}).constants
    assert sum(x.nbytes for x in held) < 2 * b.nbytes  # the weights stay bytes


@pytest.mark.parametrize("size", ["18, 18", "h, w"])
def test_an_onnx_convolution_of_bytes(size, tmp_path):
    x, w, u, v = levels("uint8", 2, 15, 18, 18), levels("int8", 32, 15, 3, 3), np.uint8(131), np.int8(-3)
    node = "y = ConvInteger<pads = [1, 1, 1, 1]>(x, w, u, v)"
    model = load(tmp_path, build(f"g (uint8[2, 15, {size}] x) => (int32[2, 32, {size}] y) {{ {node} }}", w=w, u=u, v=v))
    padded = np.pad(x.astype(int) - u, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    np.testing.assert_array_equal(model({"x": x})["y"], np.einsum("nchwrs,ocrs->nohw", windows, w.astype(int) - v))
    if engine.host_target().dot_products == ("pmaddwd",):
        assert "pmadd" in model._folded_graph({"x": ct.asarray(x)}).executable.llvm


def halves(*shape, scale=1.0):
    """Small whole numbers times a power of two, so that no sum in float32 is rounded."""
    return (rng.integers(-8, 9, shape) * scale).astype(BFLOAT16)


def rounded_once(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(BFLOAT16)


# Ordinary numbers; subnormal operands; subnormal products.
SCALES = (1.0, 1.0), (2.0**-132, 2.0**100), (2.0**-64, 2.0**-68)


def test_bfloat16_products_and_their_gradients():
    f = ct.jit(lambda a, b, seed: (a @ b, *ct.vjp(product, a, b)[1](seed)))
    for scales in SCALES:
        a, b, seed = halves(48, 67, scale=scales[0]), halves(67, 50, scale=scales[1]), halves(48, 50)
        for found, operands in zip(f(a, b, seed), ((a, b), (seed, b.T), (a.T, seed))):
            np.testing.assert_array_equal(np.asarray(found).astype(float), rounded_once(*operands).astype(float))


@pytest.mark.parametrize(
    "cpu, left, right, instruction",
    [
        ("x86-64", "uint8", "int8", r"\tpmaddwd"),
        ("haswell", "uint8", "int8", "vpmaddwd.*ymm"),
        ("alderlake", "uint8", "int8", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("cascadelake", "int8", "uint8", "vpdpbusd.*zmm"),
        ("znver4", "int16", "int16", "vpdpwssd.*zmm"),
        ("znver4", BFLOAT16, BFLOAT16, "vdpbf16ps.*zmm"),
        ("sapphirerapids", BFLOAT16, BFLOAT16, "vfmadd231ps.*zmm"),
        ("neoverse-n1", "int8", "int8", r"\tsdot"),
        ("neoverse-n1", "uint8", "uint8", r"\tudot"),
        ("neoverse-v1", "uint8", "int8", r"\tusdot"),
        ("neoverse-v1", BFLOAT16, BFLOAT16, r"\tbfdot"),
    ],
)
def test_each_processor_gets_its_instruction(cpu, left, right, instruction):
    target = engine.target_for(cpu, f"{'aarch64' if 'neoverse' in cpu else 'x86_64'}-unknown-linux-gnu")
    model = ct.Model({"y": product(ct.placeholder("a", "96 128", left), ct.placeholder("b", "128 64", right))})
    program = build_program(optimise(model._definition.general_graph.graph, target), target)
    printed = Printed(Module(target.function_attributes), program, target, threaded=False)
    print_program(printed, [])
    assembly = codegen.assembly(str(printed.module), target)
    assert len(re.findall(instruction, assembly)) >= 8  # a tile of them
    assert not re.search("pmaddubsw|vpdpbusds|vpdpwssds", assembly)  # these saturate


@needs_arm
@pytest.mark.parametrize("cpu", ["aarch64", "neoverse-n1", "neoverse-v1"])
def test_arm_dot_products_under_an_emulator(cpu, tmp_path):
    signs = "uint8", "int8"
    rows = {name: ct.placeholder(f"a_{name}", "m 131", name) for name in signs}
    columns = {name: ct.placeholder(f"b_{name}", "131 50", name) for name in signs}
    model = ct.Model({f"{x}_{y}": product(rows[x], columns[y]) for x in signs for y in signs})
    feeds = {f"a_{x}": levels(x, 29, 131) for x in signs} | {f"b_{x}": levels(x, 131, 50) for x in signs}
    wanted = [exact(feeds[f"a_{x}"], feeds[f"b_{y}"]) for x in signs for y in signs]
    found = c_harness.export(model, tmp_path, cpu, arm=True)([feeds[name] for name in model.inputs], [29], wanted)
    np.testing.assert_array_equal(found, wanted)


@needs_arm
def test_arm_bfloat16_products_keep_subnormal_numbers(tmp_path):
    model = ct.Model({"y": ct.placeholder("a", "m 131", BFLOAT16) @ ct.placeholder("b", "131 50", BFLOAT16)})
    exported = c_harness.export(model, tmp_path, "neoverse-v1", arm=True)
    for scales in SCALES:
        a, b = halves(29, 131, scale=scales[0]), halves(131, 50, scale=scales[1])
        wanted = rounded_once(a, b)
        assert wanted.astype(float).any()
        np.testing.assert_array_equal(exported([a, b], [29], [wanted])[0].astype(float), wanted.astype(float))


@pytest.mark.parametrize("largest", [64, 65])
def test_only_weights_that_cannot_saturate_get_the_quicker_instruction(largest):
    a, w = levels("uint8", 40, 130), rng.choice([-largest, largest, 7], (130, 48)).astype(np.int8)
    held = ct.asarray(w)
    f = ct.jit(lambda a: product(a, held))
    np.testing.assert_array_equal(f(a), exact(a, w))
    assert ("pmaddubsw" in str(f.explain(a))) == (largest == 64 and "pmaddubsw" in engine.host_target().dot_products)


def test_bfloat16_words_of_weights_and_of_a_loops_invariants(monkeypatch):
    """The plan for a processor with the instruction, run here with plain multiply-adds in its place."""
    target = dataclasses.replace(engine.host_target(), dot_products=("vdpbf16ps",))
    monkeypatch.setattr(engine, "host_target", lambda: target)
    monkeypatch.setattr(lanes, "add_dot_product", lambda name, *operands: add_bfloat16_pairs(target, *operands))
    xs, w, v = halves(3, 70, 131), halves(131, 90), halves(131, 90)
    held = ct.asarray(w)
    f = ct.jit(
        lambda xs, v: ct.scan(lambda total, x: (total + (x @ held).max(), (x @ held, x @ v)), xs[0, 0, 0], xs)[1]
    )
    for found, weights in zip(f(xs, v), (w, v)):
        np.testing.assert_array_equal(np.asarray(found).astype(float), rounded_once(xs, weights).astype(float))
    assert str(f.explain(xs, v)).count("vdpbf16ps") == 2
