"""Indexing and item assignment against NumPy, and the assignments that cotan refuses."""

import itertools

import numpy as np
import pytest

import cotan as ct
from tests.support.op_table import Updates


def same(got, want, note=""):
    np.testing.assert_array_equal(np.asarray(got), np.asarray(want), str(note), strict=True)


def random_key(rng, shape):
    """An index of any kind, which is now and then out of range or malformed."""
    block = [(), (2,), (2,), (1,), (3, 1), (3, 2), (0,)]
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.choice(7, p=[0.15, 0.3, 0.27, 0.1, 0.07, 0.08, 0.03])
        if kind == 0:
            key.append(int(rng.integers(-size, size + 1)))
        elif kind == 1:
            start, stop = (None if rng.random() < 0.4 else int(rng.integers(-6, 7)) for _ in range(2))
            key.append(slice(start, stop, [None, None, 1, 2, -1, -3][rng.integers(6)]))
        elif kind == 2:
            key.append(np.asarray(rng.integers(-size, max(size, 1), block[rng.integers(len(block))])))
        elif kind == 3:
            key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.5)
            axis += key[-1].ndim - 1
        else:
            key.append([..., None, bool(rng.integers(2))][kind - 4])
            axis += int(rng.integers(2)) - 1 if kind == 4 else -1
        axis += 1
    return key[0] if len(key) == 1 and rng.random() < 0.5 else tuple(key)


def cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = tuple(rng.choice(5, rng.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]).tolist())
        yield np.asarray(rng.integers(1, 9, shape), float), random_key(rng, shape), rng


def updates(at, values):
    return [getattr(at, name)(values) for name in ("set", "add", "multiply", "max")]


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_random_indices_read_and_write_as_in_numpy():
    refused = 0
    for x, key, rng in cases(0, 1500):
        try:
            want = np.asarray(x[key])
        except DeprecationWarning:
            continue
        except IndexError:
            refused += 1
            with pytest.raises(IndexError):
                ct.asarray(x)[key]
            continue
        if not x.size and any(isinstance(item, np.ndarray) for item in (key if type(key) is tuple else [key])):
            continue  # NumPy checks no index if the result is empty, and cotan does
        values = np.asarray(rng.integers(1, 9, want.shape[rng.integers(want.ndim + 1) :]), float)
        spread = np.broadcast_to(values, want.shape)
        same(ct.asarray(x)[key], want, key)
        for got, expected in zip(updates(ct.asarray(x).at[key], values), updates(Updates(x)[key], spread)):
            same(got, expected, key)
        # Under a tape nothing is left to NumPy, and the transpose of reading is adding.
        got, pull_back = ct.vjp(lambda x, key=key: x[key], x)
        same(got, want, key)
        same(pull_back(spread)[0], Updates(0 * x)[key].add(spread), key)
        got, pull_back = ct.vjp(lambda x, v, key=key: x.at[key].set(v), x, values)
        same(got, Updates(x)[key].set(spread), key)
        kept, stored = pull_back(x)
        assert float(ct.sum(kept * x) + ct.sum(stored * values)) == np.sum(np.asarray(got) * x), key
    assert refused > 60


def test_random_indices_that_are_traced():
    chosen = []
    for x, key, _ in cases(1, 90):
        key = key if type(key) is tuple else (key,)
        try:
            if x.size and x[key].size:
                chosen.append((x, key))
        except IndexError:
            pass

    def run(arrays):
        results = []
        for (x, *parts), (_, key) in zip(arrays, chosen):
            key = tuple(parts.pop(0) if isinstance(item, (int, np.ndarray)) else item for item in key)
            results.append((x[key], x.at[key].set(-x[key]), x.at[key].add(1)))
        return results

    arrays = [[x, *(item for item in key if isinstance(item, (int, np.ndarray)))] for x, key in chosen]
    assert len(chosen) > 30
    for (x, key), (read, written, counted) in zip(chosen, ct.jit(run)(arrays)):
        same(read, x[key], key)
        same(written, Updates(x)[key].set(-x[key]), key)
        same(counted, Updates(x)[key].add(1), key)


def test_slices_of_a_symbolic_axis():
    def slices(x):
        n = x.shape[0]
        bounds = [None, 2, -2, n - 1, n - 3, 4 - n]
        return [x[a:b:step] for a, b in itertools.product(bounds, bounds) for step in (1, -2)]

    compiled = ct.jit(slices, shapes={"x": "n"})
    for n in range(8):
        for got, want in zip(compiled(np.arange(n)), slices(np.arange(n)), strict=True):
            same(got, want, n)


def test_shifted_slices_have_provably_equal_lengths():
    def f(x):
        assert x[1:].shape == x[:-1].shape == x[: x.shape[0] - 1].shape
        return x[2:] - x[1:-1]

    same(ct.jit(f, shapes={"x": "n"})(np.arange(4) ** 2), [3, 5])


def test_slices_with_traced_bounds():
    compiled = ct.jit(lambda x, a, b: (x[a:b], x[a:b:-2], x[a:], x[:b:-1], x.at[a:b].add(10)))
    x = np.arange(5)
    for a, b in itertools.product(range(-7, 7), repeat=2):
        for got, want in zip(compiled(x, a, b), (x[a:b], x[a:b:-2], x[a:], x[:b:-1], Updates(x)[a:b].add(10))):
            same(got, want, (a, b))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[:, i],
        lambda x, i: x.at[:, i].set(0),
        lambda x, i: x.at[0, i].add(1),
        lambda x, i: ct.take(x, i, axis=1),
        lambda x, i: ct.take_along_axis(x, i[None, None], axis=1),
        lambda x, i: ct.segment_sum(x[0, :1], i[None], 3),
    ],
)
def test_an_index_out_of_range_raises(use):
    for f in (use, ct.jit(use)):
        f(ct.ones((2, 3)), ct.asarray(2))
        for bad in (3, -4):
            with pytest.raises(IndexError, match=f"{bad} is out of range"):
                f(ct.ones((2, 3)), ct.asarray(bad))


@pytest.mark.parametrize("key", [1.0, np.ones(2), "a", (0, 0, 0), (..., ...), np.ones(3, bool), ([0, 1], [0, 1, 0])])
def test_a_malformed_index_names_the_users_line(key):
    with pytest.raises(IndexError, match=r"test_indexing\.py") as caught:
        ct.ones((2, 2))[key]
    assert isinstance(caught.value, ct.Error)


@pytest.mark.filterwarnings("ignore::cotan.AliasWarning")
def test_assignment_changes_that_one_object():
    source = np.zeros(3)
    x = ct.asarray(source)
    alias, others = x, [x[:], ct.asarray(x), x.copy(), +x, x.astype(float), np.asarray(x)]
    x[1] = 5
    same(alias, [0.0, 5.0, 0.0])
    for other in (source, *others):
        same(other, np.zeros(3))


def test_assignment_differentiates():
    def fibonacci(w):
        out = ct.zeros(5)
        out[:2] = w
        for i in range(2, 5):
            out[i] = out[i - 1] * out[i - 2]
        out[-1] += out[0]
        return out[-1]  # a**2 * b**3 + a

    for f in (ct.grad(fibonacci), ct.jit(ct.grad(fibonacci)), ct.grad(ct.jit(fibonacci))):
        same(f(np.array([2.0, 3.0])), [109.0, 108.0])


@pytest.mark.filterwarnings("ignore::cotan.AliasWarning")
def test_in_place_operators_rebind_and_keep_the_type():
    x = before = ct.ones(2, ct.float32)
    x += np.array([1.0, 2.0])
    same(x, np.float32([2, 3]))
    same(before, np.float32([1, 1]))
    with pytest.raises(ct.ShapeError, match="in place"):
        x *= ct.ones((2, 2))
    counts = ct.arange(2)
    with pytest.raises(TypeError, match="cannot hold float64"):
        counts /= 2


def test_a_store_never_drops_a_gradient_or_an_imaginary_part():
    with pytest.raises(ct.TraceError, match="drop its gradient"):
        ct.grad(lambda x: ct.sum(ct.arange(2).at[0].set(x) * 1.0))(1.5)
    with pytest.raises(TypeError, match="cannot hold complex128"):
        ct.ones(2)[0] = ct.asarray(1j)
    with pytest.raises(TypeError, match="cannot hold"):
        ct.arange(2).at[0].multiply(0.5)


@pytest.mark.parametrize(
    "view",
    [
        lambda p: p[0],
        lambda p: p[ct.asarray(0)],
        lambda p: p[:][::-1][0],
        lambda p: p.T,
        lambda p: p.reshape(4),
        lambda p: np.ravel(p),
        lambda p: next(iter(p)),
        lambda p: ct.split(p, 2)[0],
        lambda p: ct.atleast_2d(p),
        lambda p: ct.real(p),
    ],
)
def test_a_write_through_a_view_raises(view):
    def write(p):
        view(p)[0] = 1

    for f in (write, ct.jit(write)):
        with pytest.raises(ct.TraceError, match=r"P\[i, j\] = v"):
            f(ct.zeros((2, 2)))


def test_what_numpy_would_not_share_may_be_assigned_into():
    def f(p):
        results = [p[0].copy(), p[[0]][0], p.flatten()[:2], p[0] + 0, ct.zeros(4).reshape(2, 2)[0], p.at[0].get()]
        for x in results:
            x[0] = 1
        return p, ct.stack(results)

    for p, results in (f(ct.zeros((2, 2))), ct.jit(f)(ct.zeros((2, 2)))):
        same(p, np.zeros((2, 2)))
        same(results, [[1.0, 0.0]] * 6)


def test_a_body_cannot_assign_into_what_it_captured():
    def fill(out):
        def body(i, total):
            out[i] = total
            return total + 1

        return ct.fori_loop(0, 3, body, 0.0)

    for f in (fill, ct.jit(fill)):
        with pytest.raises(ct.TraceError, match="captured"):
            f(ct.zeros(3))


def test_a_body_may_assign_into_its_carry_and_its_own_tensors():
    outside, table = ct.ones(3), np.ones(3)

    def body(i, out):
        for own in (outside.copy(), ct.asarray(table), ct.zeros(3), outside.astype(float)):
            own[i] = 2
            out[i] += own.sum()
        return out

    start = ct.zeros(3)
    same(ct.fori_loop(0, 3, body, start), np.full(3, 14.0))
    same(start, np.zeros(3))
    same(outside, table)


def test_nonzero_of_a_fixed_size_under_vmap():
    masks = np.array([[0, 1, 1, 1], [0, 0, 1, 0]], bool)
    same(ct.vmap(lambda m: ct.nonzero(m, size=2, fill_value=-1)[0])(masks), [[1, 2], [2, -1]])
    same(ct.vmap(lambda c: ct.repeat(ct.arange(4), c, total_repeat_length=3))(1 * masks), [[1, 2, 3], [2, 3, 3]])
    with pytest.raises(ct.ShapeError):
        ct.vmap(lambda m: ct.nonzero(m)[0])(masks)


def test_a_slice_of_one_element_broadcasts_along_a_named_axis():
    def f(x):
        return (x - x[:, :1]) * x[-1:] + x[:, 1:2] * x

    both = ct.jit(lambda x: (f(x), ct.grad(lambda x: f(x).sum())(x)), shapes={"x": "n m"})
    for shape in ((3, 4), (1, 2), (0, 3), (2, 0)):
        x = np.arange(np.prod(shape), dtype=float).reshape(shape)
        same(both(x)[0], f(x))
        same(both(x)[1], ct.grad(lambda x: f(x).sum())(x))
    with pytest.raises(ct.ShapeError):
        ct.jit(lambda x: x[:1] + np.ones(3), shapes={"x": "n"})(np.ones(0))
