"""Kernels against plain Python loops, finite differences and their own printed gradients."""

import itertools
import math
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from cotan._kernels.expressions import function_names


def close(actual, expected, tolerance=1e-10):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def printed_gradients_agree(kernel, arguments, output, sizes=None):
    """Each `kernel.gradient`, and its text read back, gives what `ct.vjp` does."""
    floats = {name: x for name, x in arguments.items() if np.asarray(x).dtype.kind == "f"}

    def run(floats):
        y, pullback = ct.vjp(lambda floats: kernel(**arguments | floats, sizes=sizes), floats)
        given = arguments | floats | {f"d{output}": normal(*y.shape)}
        gradients = {name: kernel.gradient(name) for name in floats}
        found = [{name: gradient(**given, sizes=sizes) for name, gradient in gradients.items()}]
        if sizes is None and output not in arguments:
            found.append({name: ct.kernel(str(gradient))(**given) for name, gradient in gradients.items()})
        return pullback(given[f"d{output}"])[0], found

    expected, found = ct.jit(run)(floats)
    for gradients, name in itertools.product(found, floats):
        close(gradients[name], expected[name])


SIGNS = {"+=": (np.add, 0), "*=": (np.multiply, 1), "max=": (max, -math.inf), "min=": (min, math.inf)}
FORMS = ["{} + {}", "{} * {}", "tanh({}) - {}", "{} / (2 + sin({}))", "max({}, {})", "abs({} - 0.3) * {} ** 2"]
FORMS += ["{0} if {1} > 0 else 2 * {1}"]


class Outside:
    """An array with a value beyond its edges."""

    def __init__(self, array, fill):
        self.array, self.fill = array, fill

    def __getitem__(self, index):
        inside = all(0 <= i < size for i, size in zip(np.atleast_1d(index), self.array.shape))
        return self.array[index] if inside else self.fill


class RandomKernel:
    """One statement with random subscripts, whose tensors are just large enough unless they are filled."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.lengths = {index: int(rng.integers(1, 5)) for index in "ijk"}
        self.arguments, self.fill = {"scale": 0.7}, {}
        self.sign = list(SIGNS)[seed % 4]
        self.value = f"scale * {self.read('A')}"
        for name in "BC"[: rng.integers(1, 3)]:
            self.value = rng.choice(FORMS).format(f"({self.value})", self.read(name))
        self.value = f"({self.value}) + (i + 2 * j - k) / 7"
        self.subscripts, self.shape = self.access("Y", rng.integers(0, 3))
        if rng.random() < 0.3:
            self.arguments["Y"] = rng.normal(size=self.shape)
        self.text = f"Y{self.subscripts} {self.sign} {self.value}"
        self.kernel = ct.kernel(self.text, sizes=self.lengths | {"Y": self.shape}, fill=self.fill)

    def access(self, name, rank):
        rng, subscripts, shape, filled = self.rng, [], [], name != "Y" and self.rng.random() < 0.3
        for axis in range(rank):
            (a, b), kind = rng.permutation(list("ijk"))[:2], rng.random()
            n, m = self.lengths[a], self.lengths[b]
            if kind < 0.5:
                subscripts.append(a), shape.append(n)
            elif kind < 0.7:
                subscripts.append(f"2 * {a} + {b} - {int(filled)}"), shape.append(max(2 * n + m - 2 - 2 * filled, 1))
            elif kind < 0.85:
                subscripts.append(f"{m} + {a} - {b}"), shape.append(n + m)
            else:
                self.arguments[f"ids{name}{axis}"] = rng.integers(-filled, 3 + filled, n)
                subscripts.append(f"ids{name}{axis}[{a}]"), shape.append(3)
        if filled:
            self.fill[name] = 0.5 * int(rng.integers(0, 2))
        return f"[{', '.join(subscripts)}]" if rank else "", tuple(shape)

    def read(self, name):
        subscripts, shape = self.access(name, self.rng.integers(1, 4))
        self.arguments[name] = self.rng.normal(size=shape)
        return name + subscripts

    def by_loops(self, arguments):
        combine, start = SIGNS[self.sign]
        out = np.array(arguments.get("Y", np.full(self.shape, start)), float)
        names = arguments | {name: Outside(arguments[name], value) for name, value in self.fill.items()}
        code = compile(f"tuple({self.subscripts}), {self.value}", "<kernel>", "eval")
        for index in np.ndindex(*self.lengths.values()):
            at, value = eval(code, {"tanh": math.tanh, "sin": math.sin}, names | dict(zip("ijk", index)))
            out[at] = combine(out[at], value)
        return out


@pytest.mark.parametrize("seed", range(32))
def test_random_kernel_matches_loops_and_finite_differences(seed):
    case = RandomKernel(seed)
    arguments, rng = case.arguments, case.rng
    floats = {name: x for name, x in arguments.items() if not name.startswith("ids")}
    direction = {name: rng.normal(size=np.shape(x)) for name, x in floats.items()}
    expected = case.by_loops(arguments)
    weights = np.where(np.isfinite(expected), rng.normal(size=case.shape), 0)

    def moved(step):
        y = case.by_loops(arguments | {name: x + step * direction[name] for name, x in floats.items()})
        return np.sum(np.where(weights != 0, y, 0) * weights)

    @ct.jit
    def run(floats):
        y, pullback = ct.vjp(lambda floats: case.kernel(**arguments | floats), floats)
        tangent = ct.jvp(lambda floats: case.kernel(**arguments | floats), (floats,), (direction,))[1]
        printed = {name: case.kernel.gradient(name)(**arguments | floats, dY=weights) for name in floats}
        return y, pullback(weights)[0], tangent, printed

    y, gradients, tangent, printed = run(floats)
    close(y, expected)
    slope = (moved(1e-6) - moved(-1e-6)) / 2e-6
    close(sum(np.sum(gradients[name] * direction[name]) for name in floats), slope, 1e-5)
    close(np.sum(tangent * weights), slope, 1e-5)
    for name in floats:
        close(printed[name], gradients[name], 1e-9)


A, B, V, W = normal(4, 3), normal(5, 3), normal(9), normal(3)
IDS, TIED = np.array([3, 0, 3, 1]), np.array([[1.0, 2, 2], [0, 0, 0], [0, 3, 5]])

FORMULAS = [
    ("Y[j, i] = X[i, j]", {}, {"X": A}, A.T),
    ("Y[i, j] += abs(A[i, k] - B[j, k])", {}, {"A": A, "B": B}, np.abs(A[:, None] - B).sum(-1)),
    ("Y[i, j] += A[i, k] * B[j, k]", {}, {"A": A, "B": B}, A @ B.T),
    ("Y[i] += A[i, k]", {}, {"A": A, "Y": np.arange(4.0)}, A.sum(1) + np.arange(4)),
    ("Y += X[i] * scale", {}, {"X": V, "scale": 2.0}, 2 * V.sum()),
    ("Y += A[i, i]", {}, {"A": TIED}, 6.0),
    ("Y[i] += X[i + r] * W[r]", {}, {"X": V, "W": W}, np.correlate(V, W)),
    ("Y[i] += X[2*i + r] + W[r]", {}, {"X": V[:8], "W": W}, np.correlate(V[:8], np.ones(3))[::2] + W.sum()),
    ("Y[i + r] += X[i] * W[r]", {}, {"X": V, "W": W}, np.convolve(V, W)),
    ("Y[i] max= X[2*i + r]", {"sizes": {"r": 2}}, {"X": V}, V[:8].reshape(4, 2).max(1)),
    ("Y[i] = X[8 - i]", {}, {"X": V}, V[::-1]),
    ("Y[i] = X[i] - X[i - 1]", {"fill": {"X": 2}}, {"X": V}, np.diff(V, prepend=2)),
    ("Y[i] = X[i + 1] - X[i + 0]", {}, {"X": V}, np.diff(V)),
    ("Y[i] = X[i // 2]", {"sizes": {"i": 6}}, {"X": W}, np.repeat(W, 2)),
    ("Y[i, d] = T[ids[i], d]", {}, {"T": A, "ids": IDS}, A[IDS]),
    ("Y[i] = T[i, ids[i] % 3]", {}, {"T": A, "ids": IDS}, A[range(4), IDS % 3]),
    ("Y[ids[i]] += w[i]", {"sizes": {"Y": (5,)}}, {"w": V[:4], "ids": IDS}, np.bincount(IDS, V[:4], 5)),
    ("Y[i] max= X[i, k]", {}, {"X": TIED}, [2, 0, 5]),
    ("Y[i] *= X[i, k]", {}, {"X": TIED}, [4, 0, 0]),
    ("Y[i] = log(X[i]) if X[i] > 0 else pi * i", {}, {"X": np.array([-1.0, 0, 1])}, [0, np.pi, 0]),
    ("Y[i] = X[i] * (0 < i <= 1 or not X[i] < 9) + ((i > 0) + (i > 1))", {}, {"X": np.array([9.0, 2, 3])}, [9, 3, 2]),
    ("Y[i] = X[i]; Y[i] += Y[i] ** 2; Y[i] max= -X[i]", {}, {"X": V}, np.maximum(V + V * V, -V)),
    (
        "m[i] max= X[i, j]\n e[i, j] = exp(X[i, j] - m[i])\n s[j] += e[j, i]\n Y[i, j] = e[i, j] / s[i]",
        {},
        {"X": A},
        np.exp(A) / np.exp(A).sum(1, keepdims=True),
    ),
]


@pytest.mark.parametrize(("text", "options", "arguments", "expected"), FORMULAS, ids=[row[0] for row in FORMULAS])
def test_formula(text, options, arguments, expected):
    kernel = ct.kernel(text, **options)
    close(kernel(**arguments), expected)
    printed_gradients_agree(kernel, arguments, "Y")


def test_gradient_prints_as_the_textbook_formula():
    distance = ct.kernel("D[i, j] += abs(A[i, k] - B[j, k])")
    assert str(distance.gradient("A")) == "dA[i, k] += dD[i, j] * sign(A[i, k] - B[j, k])"


def test_the_printed_gradient_of_every_function_is_right(monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    operands, checked = {"A": np.array([0.3, 0.7]), "B": np.array([0.6, 0.45]), "C": np.array([0.8, 0.55])}, set()
    for function, count in itertools.product(function_names(), (1, 2, 3)):
        arguments = dict(list(operands.items())[:count])
        try:
            kernel = ct.kernel(f"Y[i] = {function}({', '.join(name + '[i]' for name in arguments)})")
            y, pullback = ct.vjp(lambda given, kernel=kernel: kernel(**given), arguments)
        except ct.Error:  # it takes other operands
            continue
        if y.dtype.kind == "f":
            checked.add(function)
            for name, expected in pullback(np.ones(2))[0].items():
                assert_allclose(kernel.gradient(name)(**arguments, dY=np.ones(2)), expected, 1e-12, err_msg=function)
    assert checked >= {"digamma", "gelu", "betaln", "clip"}


def test_printed_gradients_of_gammaln_to_the_third_order():
    kernel, x = ct.kernel("Y[i] = gammaln(X[i])"), np.array([0.4, 3.0])
    third = kernel.gradient("X").gradient("X").gradient("X")
    seeds = dict.fromkeys(["dY", "ddX", "ddX_2"], np.ones(2))
    close(ct.kernel(str(third))(X=x, **seeds), scipy.special.polygamma(2, x))


@pytest.mark.parametrize(
    "text",
    ["Y[i] = abs(X[i] + 1j)", "Y[i] = imag(X[i] * exp(1j * i))", "T[i] = complex(1, i); Y[i] = real(T[i] * X[i])"],
)
def test_no_gradient_is_printed_through_complex_numbers(text):
    with pytest.raises(ct.UnsupportedError, match="for real tensors"):
        ct.kernel(text).gradient("X")


def test_complex_numbers_beside_a_printed_gradient_do_no_harm():
    close(ct.kernel("Y[i] = X[i] * abs(3 + 4j)").gradient("X")(X=W, dY=W), 5 * W)


def test_a_kernel_pickles():
    gradient = ct.kernel("Y[i] += X[2*i + r]", sizes={"r": 2}).gradient("X")
    close(pickle.loads(pickle.dumps(gradient))(X=W, dY=[3.0]), [3, 3, 0])


def test_gradient_follows_sizes_and_scalars_given_at_the_call():
    kernel = ct.kernel("Y[i] += X[i] * W[r + shift]")
    close(kernel(X=V, W=W, shift=1, sizes={"i": 4, "r": 2}), V[:4] * W[1:].sum())
    printed_gradients_agree(kernel, {"X": V, "W": W, "shift": 1}, "Y", sizes={"i": 4, "r": 2})


def test_gradient_of_a_gradient():
    first = ct.kernel("Y[i] += sin(X[i + r]) * W[r]").gradient("X")
    printed_gradients_agree(first, {"X": V, "W": W, "dY": normal(7)}, "dX")


def test_gradient_of_deep_nesting_stays_small():
    kernel = ct.kernel("Y[i] = " + "max(0.5 * X[i], sin(" * 12 + "X[i]" + "))" * 12)
    assert len(str(kernel.gradient("X"))) < 20_000
    printed_gradients_agree(kernel, {"X": V}, "Y")


def test_several_outputs():
    kernel = ct.kernel("s += X[i]\nY[i] = X[i] / s", outputs=("Y", "s"))
    y, total = kernel(X=W)
    close(y, W / W.sum())
    close(total, W.sum())
    close(kernel.gradient("X")(X=W, dY=V[:3], ds=2.0), V[:3] / W.sum() - V[:3] @ W / W.sum() ** 2 + 2)


def test_dtypes():
    @ct.jit
    def run(x):
        halves = ct.kernel("Y[i] = X[i] * (i / 2) + sqrt(2) * s")(X=x, s=1.0)
        counts = ct.kernel("H[ids[i]] += X[i] > -9")(X=x, ids=IDS, sizes={"H": (4,)})
        return halves, counts, ct.kernel("Y max= X[i] ** 2").gradient("X")(X=x, dY=np.float32(1))

    halves, counts, gradient = run(V[:4].astype(np.float32))
    assert halves.dtype == gradient.dtype == np.float32
    assert_array_equal(counts, np.array([1, 1, 0, 2]), strict=True)


def test_transforms_nest_around_an_eager_call():
    kernel = ct.kernel("Y[i] += tanh(X[2*i + r] * W[r])")
    ct.check_grads(lambda x, w: kernel(X=x, W=w), (V, W), order=2)
    rows = normal(2, 9)
    close(ct.vmap(lambda x: kernel(X=x, W=W))(rows), [kernel(X=row, W=W) for row in rows])


def test_one_compilation_serves_every_size():
    kernel = ct.kernel("Y[i] += X[2*i + r] * W[r] + Z[r - 1]", fill={"Z": 1})
    run = ct.value_and_grad(lambda x, w: ct.sum(kernel(X=x, W=w, Z=w) ** 2))
    compiled = ct.jit(lambda x, w: run(x, w), shapes={"x": "n", "w": "k"})
    for n, k in [(9, 3), (8, 1), (2, 3), (0, 2), (17, 4)]:
        x, w, expected = normal(n), normal(k), np.zeros(n)
        ys = [x[i : i + k] @ w + 1 + w[:-1].sum() for i in range(0, n - k + 1, 2)]
        for i, y in enumerate(ys):
            expected[2 * i : 2 * i + k] += 2 * y * w
        value, gradient = compiled(x, w)
        close(value, np.sum(np.square(ys)))
        close(gradient, expected)
    assert compiled.cache_info().traces == 1


def test_symbolic_sizes_are_checked_when_the_code_runs():
    kernel = ct.kernel("Y[i] = X[i] * W[i] + Z[i + 1]")
    compiled = ct.jit(lambda x, w, z: kernel(X=x, W=w, Z=z), shapes={"x": "a", "w": "b", "z": "c"})
    close(compiled(W, W, V), W * W + V[1:4])
    with pytest.raises(ct.ShapeError, match=r"i has length 3 in X\[i\], but 9 in W\[i\]"):
        compiled(W, V, V)
    with pytest.raises(ct.ShapeError, match=r"Z\[i \+ 1\] is out of bounds: i \+ 1 reaches 3"):
        compiled(W, W, W)


@pytest.mark.parametrize("text", ["Y[i, j] += abs(A[i, k] - B[j, k])", "Y[i, j] max= A[i, k] + B[j, k]"])
def test_the_index_space_is_never_in_memory(text):
    kernel, a = ct.kernel(text), normal(128, 64)
    step = ct.jit(ct.value_and_grad(lambda a, b: ct.sum(kernel(A=a, B=b) ** 2), (0, 1)))
    assert step.explain(a, a).peak_bytes < 128 * 128 * 64 * 8 / 8


def test_layout_of_the_text_is_free():
    text = "\ufeff\r\n\t# rows\r\n\t  θ [ i ]\tmax =X[i,j] # a note; not code\r\n\r\n"
    text += "    Y[i] = (θ[i]\r\n + 1) \\\n * 2\n  "
    close(ct.kernel(text)(X=A), 2 * A.max(1) + 2)


@pytest.mark.parametrize(
    ("text", "marked", "cause"),
    [
        ("Y[i] = X[i] + * 2", "*", "syntax error"),
        ("Y[i] = (X[i]", "(", "never closed"),
        ("Y[i] -= X[i]", "-", "-= is not one of"),
        ("Y[i] = X[i] $ 2", "$", "has no meaning"),
        ("Y[i] = X[1:]", "1:", "not part of the notation"),
        ("Y[i] = X[i].real", "X[i].real", "not part of the notation"),
        ("Y[θ] = X[θ] + sinn(X[θ])", "sinn", "unknown function 'sinn'"),
        ("Y[i] = exit(1)", "exit", "unknown function"),
        ("Y[i] = __import__('os')", "'", "has no meaning"),
        ("Y[i] = sin(X[i], 2)", "sin(X[i], 2)", "does not take 2 arguments"),
        ("Y[i] = X[i] + X[j]", "j", "on the right of = but not on the left"),
        ("Y[2 * i] = X[i]", "Y[2 * i]", "must be distinct indices"),
        ("Y[i] += X[i + r]", "i", "the range of the index i cannot be inferred"),
        ("Y[i] = X[i] * X[i, i]", "X[i, i]", "2 subscripts here, and 1 elsewhere"),
        ("Y[i, j] = X[i, j]", "X[i, j]", r"shape \[9\], but 2 subscripts"),
        ("Y[i] = X[i] + V[i]", "V[i]", "V was not passed"),
        ("T[i] = X[2 * i]\nY[j] = X[j] * T[j]", "j", r"line 2: the index j has length 9 in X\[j\], but 5 in T\[j\]"),
        ("Y[i] = X[i - 1]", "X[i - 1]", "reaches -1"),
        ("Y[i] = X[i] if i == 8 else X[i + 1]", "X[i + 1]", "reaches 9 on an axis of length 9"),
        ("Y[i] = X[X[i]]", "X[i]", "must be an integer"),
        ("Y[i] = X[i] << 1", "X[i] << 1", "not defined for float64"),
        ("Y[i % 2] += X[i]", "i % 2", "the shape of Y cannot be inferred"),
        ("Y[i] = X[i] + X[i % 4 - 1]", "i % 4 - 1", "reaches -1"),
    ],
)
def test_mistake_gets_its_line_a_caret_and_the_cause(text, marked, cause):
    with pytest.raises(ct.Error, match=cause) as caught:
        ct.kernel(text)(X=V)
    quoted, carets = str(caught.value).splitlines()[1:3]
    assert quoted.strip() == text.splitlines()[-1]
    assert quoted[carets.index("^") : len(carets)] == marked


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("1 + " * 30_000 + "1", "the limit is 100000"),
        ("1 + " * 20_000 + "1", "nests more than"),
        ("1 + " * 150 + "1", "nests more than"),
        ("(" * 5000 + "1" + ")" * 5000, "nests more than"),
        ("-" * 50_000 + "1", "nests more than"),
    ],
    ids=range(5),
)
def test_limits(value, cause):
    with pytest.raises(ValueError, match=cause):
        ct.kernel(f"Y = {value}")


def test_a_kernel_at_the_limit_of_nesting_runs():
    kernel = ct.kernel("Y[i] = " + " + ".join(["X[i]"] * 148))
    close(kernel(X=W), 148 * W)
    close(kernel.gradient("X")(X=W, dY=W), 148 * W)


def test_bad_arguments():
    kernel = ct.kernel("Y[i] = T[ids[i]]")
    for ids in ([0, 3], [-1]):
        with pytest.raises(IndexError, match=r"T\[ids\[i\]\] is out of bounds"):
            kernel(T=W, ids=ids)
    with pytest.raises(TypeError, match="has no input 'Y'"):
        kernel(T=W, ids=[0], Y=W)
    with pytest.raises(TypeError, match="by name"):
        kernel(W, [0])
    with pytest.raises(TypeError, match="no gradient"):
        kernel.gradient("ids")(T=W, ids=[0], dY=[1.0])
    with pytest.raises(ValueError, match="has no input 'i'"):
        kernel.gradient("i")
    for options in ({"sizes": {"r": 2}}, {"sizes": {"i": -1}}, {"fill": {"Z": 0}}, {"outputs": ["X"]}):
        with pytest.raises(ValueError, match="sizes|fill|outputs"):
            ct.kernel("Y[i] = X[i]", **options)


@pytest.mark.parametrize(("window", "strides"), [((2, 3), (2, 1)), ((5, 4), None)])
def test_reduce_window_folds_in_row_major_order(window, strides):
    x, padding = normal(6, 5), [(1, 0), (1, 2)]

    def fold(x, init, decay):
        return ct.reduce_window(x, init, lambda acc, item: decay * acc + item * item, window, strides, padding)

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding, constant_values=0.3), window)
    windows = windows[:: 2 if strides else 1]
    expected = np.full(windows.shape[:2], 0.3)
    for tap in np.ndindex(window):
        expected = 0.9 * expected + windows[..., *tap] ** 2
    close(fold(x, 0.3, 0.9), expected)
    close(ct.jit(fold)(x, 0.3, 0.9), expected)
    ct.check_grads(ct.jit(fold), (x, 0.3, 0.9))


def test_reduce_window_with_a_branch_and_a_wrong_dtype():
    def largest(acc, item):
        return ct.cond(item > acc, lambda: item, lambda: acc)

    assert_array_equal(ct.reduce_window(np.array([[1, 5, 2, 0]]), -9, largest, [2], padding="same"), [[5, 5, 2, 0]])
    with pytest.raises(TypeError, match="takes int64.. but returns float64"):
        ct.reduce_window(np.arange(4), 0, lambda acc, item: acc + item / 2, 2)
