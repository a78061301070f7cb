"""Exported models, linked into C programs and run."""

import ctypes
import importlib.util
import shutil
import subprocess

import numpy as np
import pytest

import cotan as ct
from cotan._formats import c_export
from cotan._formats.c_interface import STATUSES
from cotan._ir.errors import RUN_TIME_ERRORS
from cotan._model_ir.definition import Definition
from tests.generators.check_exported_programs import check
from tests.generators.random_programs import generate
from tests.support import c_harness
from tests.support.c_harness import Failed, build, export
from tests.support.paths import ROOT

pytestmark = pytest.mark.skipif(not c_harness.HAS_CC, reason="needs a C compiler")
needs_arm = pytest.mark.skipif(not c_harness.HAS_ARM, reason="needs qemu-user and gcc-aarch64-linux-gnu")
ON_BOTH = pytest.mark.parametrize("arm", [False, pytest.param(True, marks=needs_arm)], ids=["here", "aarch64"])

KALMAN = r"""
#define __USE_MINGW_ANSI_STDIO 1
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include "filter.h"
#include "slope.h"

static const double log_params[4] = {-0.1, -0.9, -1.2, -0.7};
static double observations[300][2];
typedef struct { int64_t time; double cost, gradient[4]; int status; } job;

static void *work(void *given) {
    job *j = given;
    filter_inputs in = {.log_params = log_params, .observations = *observations, .time = j->time};
    slope_inputs same = {.log_params = log_params, .observations = *observations, .time = j->time};
    filter_outputs cost = {.cost = &j->cost};
    slope_outputs gradient = {.gradient = j->gradient};
    void *workspace = malloc(filter_workspace_bytes(&in) + slope_workspace_bytes(&same));
    for (int repeat = 0; repeat < 50; repeat++)
        j->status |= filter_run(&in, &cost, workspace) | slope_run(&same, &gradient, workspace);
    free(workspace);
    return NULL;
}

int main(void) {
    job jobs[4] = {{.time = 0}, {.time = 1}, {.time = 299}, {.time = 300}};
    pthread_t threads[4];
    for (int i = 0; i < 600; i++) observations[i / 2][i % 2] = sin(0.37 * i);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, &jobs[i]);
    for (job *j = jobs; j < jobs + 4; j++) {
        pthread_join(threads[j - jobs], NULL);
        if (j->status != filter_OK) return 1;
        printf("%a %a %a %a %a\n", j->cost, j->gradient[0], j->gradient[1], j->gradient[2], j->gradient[3]);
    }
    return 0;
}
"""


def run(command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@ON_BOTH
def test_kalman_filter_and_its_gradient_in_one_threaded_program(arm, tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("example", ROOT / "examples/state_space.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    log_params = ct.placeholder("log_params", "4", ct.float64)
    cost = example.negative_log_likelihood(log_params, ct.placeholder("observations", "time 2", ct.float64))
    cpu = "aarch64" if arm else None
    ct.Model({"cost": cost}).export_c(tmp_path, "filter", cpu)
    ct.Model({"gradient": ct.gradients(cost, [log_params])[0]}).export_c(tmp_path, "slope", cpu)
    printed = run(build(tmp_path, KALMAN, "filter.o", "slope.o", arm=arm, flags=["-pthread"]))

    objective = ct.jit(ct.value_and_grad(example.negative_log_likelihood), shapes={"observations": "time 2"})
    observations = np.sin(0.37 * np.arange(600)).reshape(300, 2)
    for line, time in zip(printed.splitlines(), (0, 1, 299, 300), strict=True):
        value, gradient = objective(np.array([-0.1, -0.9, -1.2, -0.7]), observations[:time])
        np.testing.assert_allclose([float.fromhex(x) for x in line.split()], [value, *gradient], rtol=1e-11)


@ON_BOTH
def test_weights_dtypes_and_mapped_loops(arm, tmp_path):
    random = np.random.default_rng(0)
    w, b = (random.normal(0, 0.1, shape).astype(np.float32) for shape in ((70, 130), (130,)))
    x, half = ct.placeholder("x", "batch 70", ct.float32), ct.placeholder("half", "batch", ct.float16)
    hidden = ct.nn.gelu(x @ ct.variable("w", w) + ct.variable("b", b))
    settled = ct.vmap(lambda row: ct.while_loop(lambda v: (v * v).sum() > 1, lambda v: ct.sin(v) * 0.7, row))(hidden)
    outputs = {
        "hidden": hidden,
        "settled": settled,
        "best": ct.argmax(hidden, axis=1),
        "positive": hidden > 0,
        "halved": half * 0.5,
        "turned": ct.exp(1j * x[:, :3]),
    }
    model = ct.Model(outputs).with_params({"b": b + 0.25})
    exported = export(model, tmp_path, "neoverse-n1" if arm else None, arm)
    for batch in 0, 37:
        feeds = {"x": random.normal(size=(batch, 70)).astype(np.float32), "half": np.arange(batch, dtype=np.float16)}
        expected = list(model(feeds).values())
        for found, wanted in zip(exported([feeds[name] for name in model.inputs], [batch], expected), expected):
            np.testing.assert_allclose(found, np.asarray(wanted), rtol=1e-4, atol=1e-5)


@needs_arm
@pytest.mark.parametrize("seed", range(3))
def test_random_programs_on_aarch64(seed, tmp_path):
    check(generate(seed), "aarch64", tmp_path)


def test_statuses(tmp_path):
    assert set(STATUSES) >= set(RUN_TIME_ERRORS)
    x, at = ct.placeholder("x", "n", ct.float64), ct.placeholder("at", (), ct.int64)
    count = ct.while_loop(lambda v: v < 5, lambda v: v + 1, x[at], max_steps=10)
    model = ct.Model({"y": count + x[2] + ct.sin(ct.zeros(x.shape[0] ** 3) + count).cumsum()[-1] * 0})
    exported = export(model, tmp_path)

    def call(at, n=3):
        feeds = {"x": np.array([1.0, -50.0, 0.5]), "at": np.int64(at)}
        return exported([feeds[name] for name in model.inputs], [n], [np.float64(0)])[0]

    assert call(0) == 5.5
    for arguments, key in ((0, -1), "shape"), ((3,), "index"), ((1,), "loop_limit"), ((0, 1 << 40), "memory"):
        with pytest.raises(Failed) as caught:
            call(*arguments)
        assert caught.value.args == (list(STATUSES).index(key),)


HISTORY = r"""
#define __USE_MINGW_ANSI_STDIO 1
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
void *__real_malloc(size_t), __real_free(void *);
static int taken, held, refused_at;
void *__wrap_malloc(size_t bytes) { return ++taken == refused_at ? NULL : (held++, __real_malloc(bytes)); }
void __wrap_free(void *block) { held -= block != NULL; __real_free(block); }

int main(void) {
    static char workspace[4096];
    double x = 1, gradient = 0;
    model_inputs in = {.x = &x};
    model_outputs out = {.gradient = &gradient};
    taken = held = 0;  // MinGW's start-up code allocates too
    if (model_workspace_bytes(&in) > sizeof workspace || model_run(&in, &out, workspace) || held || taken < 3) return 1;
    printf("%a", gradient);
    for (refused_at = taken; refused_at; refused_at--)
        if (taken = 0, model_run(&in, &out, workspace) != model_OUT_OF_MEMORY || held) return 2;
    return 0;
}
"""


@pytest.mark.skipif(not shutil.which("ld.bfd"), reason="needs the GNU linker's --wrap")
def test_history_is_freed_even_when_malloc_fails(tmp_path):
    def shrink(x):
        return ct.while_loop(lambda v: v > 0.05, ct.sin, x)

    ct.Model({"gradient": ct.grad(shrink)(ct.placeholder("x", (), ct.float64))}).export_c(tmp_path)
    printed = run(build(tmp_path, HISTORY, "model.o", flags=["-Wl,--wrap=malloc,--wrap=free"]))
    assert float.fromhex(printed) == pytest.approx(float(ct.grad(shrink)(1.0)), rel=1e-10)


def test_the_shared_library_has_two_functions_and_needs_only_libc_and_libm(tmp_path):
    x = ct.placeholder("x", "3", ct.float16)
    header, object_file, library = ct.Model({"y": x * x}).export_c(tmp_path / "new" / "Łódź 東京", "net")
    assert (header.name, object_file.name, library.stem) == ("net.h", "net.o", "libnet")
    symbols = [line.split()[-2:] for line in run(["nm", "-g", shutil.copy(object_file, tmp_path)]).splitlines()]
    assert {name.lstrip("_") for kind, name in symbols if kind != "U"} == {"net_run", "net_workspace_bytes"}
    assert not [name for kind, name in symbols if kind == "U" and ("hf" in name or "cotan" in name)]
    given, result, workspace = np.float16([1, 2, 3]), np.zeros(3, np.float16), ctypes.create_string_buffer(1024)
    structs = [ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in (given, result)]
    assert ctypes.CDLL(str(library)).net_run(*structs, workspace) == 0
    assert result.tolist() == [1, 4, 9]


def test_no_linker_leaves_no_stale_library(tmp_path, monkeypatch):
    model = ct.Model({"y": ct.variable("w", np.ones(2)) * 2})
    library = model.export_c(tmp_path)[-1]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [path.name for path in model.export_c(tmp_path)] == ["model.h", "model.o"]
    assert not library.exists()


@pytest.mark.parametrize("language", [["-std=c99", "-pedantic"], ["-xc++"]], ids=["c", "c++"])
def test_hostile_names_stay_text(language, tmp_path):
    if "-xc++" in language and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    names = ["a/b", "a_b", "int", "class", "NULL", '*/ "\n#error ??/', "end\\", "0", "é", "__asm__", "n", "int64_t"]
    inputs = [ct.placeholder(name, "n", ct.float32) for name in names]
    ct.Model({name: x + 1 for name, x in zip(names, inputs)}).export_c(tmp_path)
    header = (tmp_path / "model.h").read_text("ascii")
    for line in (
        'a_b_2;  // float32[n_2]; named "a/b"',
        "*a_b;",
        "*int_;",
        "*n;",
        'int64_t n_2;  // at least 0; named "n"',
    ):
        assert line in header
    (tmp_path / "use.c").write_text('#include "model.h"\nchar fits[sizeof(model_inputs) == 13 * 8 ? 1 : -1];\n')
    run([c_harness.CC, *language, "-Wall", "-Wextra", "-Werror", "-fsyntax-only", tmp_path / "use.c"])


def test_an_input_with_a_default_may_be_null(tmp_path):
    x, scale = ct.placeholder("x", "2", ct.float64), ct.placeholder("scale", "2", ct.float64)
    program = ct.Model({"y": x * scale})._definition.general_graph
    model = ct.Model._of(
        Definition.of_graph(program, ["x", "scale"], ["y"], {}, defaults={"scale": np.array([2.0, 3.0])})
    )
    exported, x = export(model, tmp_path), np.array([5.0, 7.0])
    assert exported([x, None], [], [x])[0].tolist() == [10, 21]
    assert exported([x, x], [], [x])[0].tolist() == [25, 49]


@ON_BOTH
def test_decompositions_sorts_and_transforms(arm, tmp_path):
    a, x = ct.placeholder("a", "n n", ct.float64), ct.placeholder("x", "time", ct.float32)
    (w, z), (u, s, vh), (q, r) = ct.linalg.eigh(a), ct.linalg.svd(a), ct.linalg.qr(a)
    factors = ct.scipy.linalg.lu_factor(a)
    outputs = {
        "values": ct.stack([w, s, ct.scipy.linalg.lu_solve(factors, w)]),
        "matrices": ct.stack([q, r, z * z, u @ vh, ct.linalg.pinv(a)]),
        "slope": ct.gradients(ct.sum(z**4), [a])[0],
        "sorted": ct.sort(x),
        "order": ct.argsort(x),
        "spectrum": ct.fft.rfft(x),
    }
    model, random = ct.Model(outputs), np.random.default_rng(0)
    exported = export(model, tmp_path, "aarch64" if arm else None, arm)
    for n, time in ((3, 7), (40, 1009)):
        feeds = {"a": random.normal(size=(n, n)), "x": random.normal(size=time).astype(np.float32)}
        expected = list(model(feeds).values())
        for name, found, y in zip(outputs, exported(feeds.values(), [n, time], expected), expected):
            np.testing.assert_allclose(found, y, rtol=1e-6 if name == "spectrum" else 1e-9, atol=1e-9, err_msg=name)


def test_a_frame_of_several_pages(tmp_path):
    """Small carries are on the stack. On Windows, a frame this large goes through the object's own stack probe."""

    def step(_, rows):
        return [a + b for a, b in zip(rows, [*rows[1:], rows[0]])]

    x, count = ct.placeholder("x", "12 64", ct.float64), ct.placeholder("count", (), ct.int64)
    model = ct.Model({"y": ct.stack(ct.fori_loop(0, count, step, list(x)))})
    feeds = {"x": np.arange(12 * 64.0).reshape(12, 64), "count": np.int64(2)}
    expected = np.stack(step(1, step(0, list(feeds["x"]))))
    (found,) = export(model, tmp_path)([feeds[name] for name in model.inputs], [], [expected])
    np.testing.assert_array_equal(found, expected)


def test_what_cannot_be_exported(tmp_path, monkeypatch):
    x, folder = ct.placeholder("x", "n", ct.float64), tmp_path / "out"
    looped = ct.fori_loop(0, 3, lambda _, v: ct.callback(np.sin, v, v), x)
    with pytest.raises(ct.UnsupportedError, match=r"need Python: callback\(float64\[n\]\), .*eig(.|\n)*test_c_export"):
        ct.Model({"y": ct.linalg.eigvals(ct.diag(looped))}).export_c(folder)
    with pytest.raises(ct.UnsupportedError, match=r"output 'kept'.*depends on data(.|\n)*x\[x > 0\]"):
        ct.Model({"kept": x[x > 0]}).export_c(folder)
    model = ct.Model({"y": x.sum() * ct.variable("w", np.ones(100))})
    with pytest.raises(ValueError, match="no C identifier"):
        model.export_c(folder, "../net")
    with pytest.raises(ValueError, match="knows no CPU 'z80'"):
        model.export_c(folder, cpu="z80")
    monkeypatch.setattr(c_export, "MOST_WEIGHT_BYTES", 512)
    with pytest.raises(ct.UnsupportedError, match="the weights take 896 bytes"):
        model.export_c(folder)
    assert not folder.exists()
