"""Damaged, hostile and unsupported ONNX files, and wrong feeds."""

import contextlib
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import cotan as ct
from tests.support.memory_helpers import memory_below
from tests.support.onnx_helpers import build, load, noise
from tests.support.systems import symlink

WEIGHT = noise(3, 40)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0a1b\nsize 90387606\n"


def dense():
    return build("g (float[n, 3] pixels) => (float[n, 40] y) { hidden = MatMul(pixels, w) y = Relu(hidden) }", w=WEIGHT)


def external(location="weights.bin", **entries):
    proto = dense()
    (tensor,) = proto.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return proto


def test_unsupported_ops_are_listed_at_once_with_counts_and_names(tmp_path):
    proto = build(
        """g (float[1] x, bool c) => (float[1] y) {
        [first] a = local.Odd(x)
        [second] b = local.Odd(a)
        [narrow] small = Cast<to = 17>(b)
        y = If(c) <then_branch = t () => (float[1] p) { [inner] p = ImageDecoder(small) },
                   else_branch = e () => (float[1] q) { q = Identity(b) }>
    }""",
        19,
    )
    with pytest.raises(ct.UnsupportedError) as caught:
        load(tmp_path, proto)
    for line in "'local.Odd' x2: 'first', 'second'", "'ImageDecoder' x1: 'inner'", "FLOAT8E4M3FN' x1: 'narrow'":
        assert line in str(caught.value)


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    proto, path = dense(), tmp_path / "cut.onnx"
    del proto.opset_import[1:]
    whole = proto.SerializeToString()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ct.FormatError):
            ct.load(path)


def test_a_damaged_byte_gives_a_model_or_a_cotan_error(tmp_path, monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    proto = build(
        """g (float[n, 3] x) => (float[?, ?] y) {
        h = Gemm<transB = 1>(x, w) t = Transpose<perm = [1, 0]>(h) r = Reshape(t, s) y = Cast<to = 1>(r) }""",
        w=noise(1, 3),
        s=[-1, 2],
    )
    whole, path, rng, ran = proto.SerializeToString(), tmp_path / "damaged.onnx", np.random.default_rng(0), 0
    for at in [*range(len(whole))] * 3:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ (1 << rng.integers(8))]) + whole[at + 1 :])
        with contextlib.suppress(ct.Error):
            ct.load(path)({"x": noise(2, 3)})
            ran += 1
    assert 0 < ran < len(whole) * 3 / 2


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "pointer.onnx").write_bytes(LFS_POINTER)
    with pytest.raises(ct.FormatError, match="LFS"):
        ct.load(tmp_path / "pointer.onnx")
    (tmp_path / "weights.bin").write_bytes(LFS_POINTER.ljust(WEIGHT.nbytes))
    with pytest.raises(ct.FormatError, match="LFS"):
        load(tmp_path, external())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ a = Add(x, y) y = Neg(a) }", "cycle"),
        ("{ y = Add(x, ghost) }", "'ghost' is read, but nothing gives it"),
        ("{ y = Neg(x) y = Abs(x) }", "defined twice"),
        ("{ y = Add(x) }", "cannot have 1 inputs"),
        ("{ y = Add(x, ) }", "Add node 'y'"),
        ("{ y = Cast(x) }", "lacks the attribute 'to'"),
        ("{ y = Softmax<axes = [0]>(x) }", "'axes'"),
        (
            '{ y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }',
            "calls itself",
        ),
    ],
)
def test_a_malformed_graph_is_refused_with_the_cause(tmp_path, body, cause):
    with pytest.raises(ct.FormatError, match=cause):
        load(tmp_path, build(f"g (float[1] x) => (float[1] y) {body}"))


@pytest.mark.parametrize("dims", [[3, 41], [3, 39], [1 << 20, 1 << 20], [1 << 62, 1 << 62], [-1, 40]])
@pytest.mark.parametrize("make", [dense, external])
def test_bytes_that_do_not_match_the_shape_are_refused_without_a_large_allocation(tmp_path, make, dims):
    WEIGHT.tofile(tmp_path / "weights.bin")
    proto = external(length=WEIGHT.nbytes) if make is external else dense()
    proto.graph.initializer[0].dims[:] = dims
    with memory_below(50e6), pytest.raises(ct.FormatError, match="'w'"):
        load(tmp_path, proto)


def test_external_data_are_read_at_offsets_past_two_gigabytes(tmp_path):
    offset = 3 << 30
    with (tmp_path / "weights.bin").open("wb") as file:  # a sparse file
        file.seek(offset)
        file.write(WEIGHT.tobytes())
    np.testing.assert_array_equal(load(tmp_path, external(offset=offset)).params["w"], WEIGHT)


def test_missing_or_short_external_data_are_named(tmp_path):
    with pytest.raises(ct.FormatError, match="missing.*'weights.bin'"):
        load(tmp_path, external())
    WEIGHT[:2].tofile(tmp_path / "weights.bin")
    with pytest.raises(ct.FormatError, match="truncated"):
        load(tmp_path, external())


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_are_refused(way, tmp_path):
    (folder := tmp_path / "model").mkdir()
    WEIGHT.tofile(tmp_path / "other.bin")
    if way == "link":
        symlink(folder / "link.bin", tmp_path / "other.bin")
    location = {"relative": "../other.bin", "absolute": tmp_path / "other.bin", "link": "link.bin"}[way]
    with pytest.raises(ct.FormatError, match="outside the model's folder"):
        load(folder, external(location))


def test_a_download_cache_of_links_loads(tmp_path):
    for name in "blobs", "snapshot":
        (tmp_path / name).mkdir()
    for name, content in ("model.onnx", external().SerializeToString()), ("weights.bin", WEIGHT.tobytes()):
        (tmp_path / "blobs" / name[:3]).write_bytes(content)
        symlink(tmp_path / "snapshot" / name, tmp_path / "blobs" / name[:3])
    np.testing.assert_array_equal(ct.load(tmp_path / "snapshot" / "model.onnx").params["w"], WEIGHT)


def nested_functions(depth, calls):
    proto = build("g (float[1] x) => (float[1] y) { y = local.F0(x) }")
    for level in range(depth):
        op, domain = (f"F{level + 1}", "local") if level + 1 < depth else ("Neg", "")
        nodes = [helper.make_node(op, [f"v{at}"], [f"v{at + 1}"], domain=domain) for at in range(calls)]
        proto.functions.append(
            helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], nodes, proto.opset_import)
        )
    return proto


def test_nesting_and_expansion_have_stated_limits(tmp_path):
    assert load(tmp_path, nested_functions(24, 1))({"x": [2.0]})["y"][0] == -2
    with pytest.raises(ct.UnsupportedError, match="more than 24 deep"):
        load(tmp_path, nested_functions(2000, 1))
    with pytest.raises(ct.UnsupportedError, match="more than 2,000,000 nodes"):
        load(tmp_path, nested_functions(20, 10))


def test_an_opset_from_the_future_is_refused(tmp_path):
    proto = dense()
    proto.opset_import[0].version = 1000
    with pytest.raises(ct.UnsupportedError, match="opset 1000"):
        load(tmp_path, proto)


def test_wrong_feeds_and_names_say_what_was_expected(tmp_path):
    model = load(tmp_path, dense())
    for feeds in {}, {"pixel": noise(2, 3)}:
        with pytest.raises(ct.Error, match="'pixels'"):
            model(feeds)
    for shape in (2, 4), (3,):
        with pytest.raises(ct.ShapeError, match=r"'pixels' takes float32\[n, 3\]"):
            model({"pixels": noise(*shape)})
    with pytest.raises(ct.Error, match="did you mean 'hidden'"):
        load(tmp_path, dense(), outputs=["hiden"])


def test_an_index_out_of_range_raises(tmp_path):
    model = load(tmp_path, build("g (int64[n] ids) => (float[n, 40] y) { y = Gather(w, ids) }", w=WEIGHT))
    with pytest.raises(IndexError, match="3 is out of range"):
        model({"ids": [0, 3]})


@pytest.mark.parametrize("call", ["GatherND(w, ids)", "ScatterND(w, ids, w)"])
def test_index_tuples_longer_than_the_rank_are_refused_at_once(tmp_path, call):
    proto = build(f"g (int64[2, 2147483647] ids) => (float[2] y) {{ y = {call} }}", w=WEIGHT)
    with pytest.raises(ct.Error, match=r"2147483647 indices do not fit the shape \(3, 40\)"):
        load(tmp_path, proto).save(tmp_path / "model.cotan")


def test_a_missing_extra_gives_its_install_line(tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(dense().SerializeToString())
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install .?cotan\[onnx\]"):
        ct.load(tmp_path / "model.onnx")


def nested_graphs(op, depth):
    """Each level passes `x` through an If or a Loop of one step, and the innermost negates it."""
    proto = build("g (float[1] x, bool c) => (float[1] y0) { y0 = Neg(x) }", one=np.int64(1))
    graph = proto.graph
    for level in range(depth):
        del graph.node[:]
        inner, inputs = f"y{level + 1}", ["c"] if op == "If" else ["one", "", "x"]
        node = graph.node.add(op_type=op, input=inputs, output=[f"y{level}"])
        if op == "If":
            other = helper.make_graph([], "other", [], [onnx.ValueInfoProto(name="x")])
            node.attribute.append(helper.make_attribute("else_branch", other))
        graph = node.attribute.add(name="then_branch" if op == "If" else "body", type=onnx.AttributeProto.GRAPH).g
        if op == "Loop":
            graph.input.extend(onnx.ValueInfoProto(name=name) for name in (f"i{level}", f"c{level}", f"x{level}"))
            graph.output.add(name=f"c{level}")
        graph.output.add(name=inner)
        graph.node.add(op_type="Neg", input=["x"], output=[inner])
    return proto


@pytest.mark.parametrize("op", ["If", "Loop"])
def test_graphs_nest_up_to_the_limit_and_are_refused_past_it(tmp_path, op):
    assert load(tmp_path, nested_graphs(op, 24))({"x": [2.0], "c": True})["y0"][0] == -2
    for depth in 25, 40, 1000:
        with pytest.raises(ct.Error, match="more than 24 deep|nests too deep"):
            load(tmp_path, nested_graphs(op, depth), outputs=["y0"])
        with pytest.raises(ct.UnsupportedError, match="more than 24 deep"):
            ct.onnx.prepare(nested_graphs(op, depth))
