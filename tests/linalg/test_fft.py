import numpy as np
import pytest
from numpy.testing import assert_allclose

import cotan as ct
from tests.support.matrices import calls_python, use_processor

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"]


def signal(name, *shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)
    return real if name.startswith(("rfft", "ihfft")) else real + 1j * imaginary


def assert_same(got, expected, tolerance=1e-12):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_allclose(got, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize(("n", "axis", "norm"), [(None, -1, None), (3, 0, "ortho"), (8, 1, "forward"), (9, 1, None)])
def test_one_axis(name, n, axis, norm):
    x = signal(name, 4, 5)
    assert_same(getattr(ct.fft, name)(x, n, axis, norm), getattr(np.fft, name)(x, n, axis, norm))
    ct.check_grads(lambda x: getattr(ct.fft, name)(x, n, axis, norm), (x,), order=2)


@pytest.mark.parametrize("name", SEVERAL_AXES)
@pytest.mark.parametrize(
    "options", [{}, {"s": (3, 6), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, np.int64(-1)), "axes": (0, 1)}]
)
def test_several_axes(name, options):
    x = signal(name, 4, 3, 5, dtype=np.float32)
    assert_same(getattr(ct.fft, name)(x, **options), getattr(np.fft, name)(x, **options), 1e-5)


def test_symbolic_sizes_lanes_and_gradients():
    def spectra(fft, x):
        n = x.shape[0]
        filtered = fft.irfft(fft.rfft(x) * fft.rfftfreq(n, 0.5), n)
        return filtered, fft.fftshift(fft.fft(x) * fft.fftfreq(n)), fft.ifftshift(x), fft.ifft(x, 4)

    def loss(x):
        return sum(ct.sum(abs(y) ** 2) for y in spectra(ct.fft, x))

    compiled = ct.jit(lambda x: ct.vmap(lambda x: (*spectra(ct.fft, x), ct.grad(loss)(x)))(x), shapes={"x": "b n"})
    for n in (1, 2, 7, 10):
        x = signal("rfft", 3, n)
        for got, expected in zip(compiled(x), [*spectra(np.fft, x[1]), ct.grad(loss)(x[1])], strict=True):
            assert_same(got[1], expected)
    assert compiled.cache_info().traces == 1
    with pytest.raises(ct.ShapeError, match="cannot transform 0 points"):
        compiled(np.ones((3, 0)))


def test_bad_arguments():
    with pytest.raises(ValueError, match="norm"):
        ct.fft.fft(np.ones(4), norm="unit")
    with pytest.raises(TypeError, match="real signal"):
        ct.fft.rfft(np.ones(4, complex))
    with pytest.raises(ValueError, match="2 lengths"):
        ct.fft.fftn(np.ones((4, 4)), s=(2, 2), axes=(0,))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((2,), 0, "d"),
        ((3, 77, 19), 1, "d"),
        ((9, 60), 1, "f"),
        ((2, 1024), 1, "d"),
        ((13 * 13 * 6, 3), 0, "d"),
        ((1,), 0, "d"),
        ((3, 97, 2), 1, "f"),
        ((2, 1009, 3), 1, "f"),
        ((20_000,), 0, "d"),
    ],
)
def test_fixed_lengths_need_no_python(shape, axis, dtype, monkeypatch):
    monkeypatch.setenv("COTAN_DEBUG", "verify,guard")

    def transforms(fft, x, z):
        forth = fft.fft(z, axis=axis), fft.rfft(x, axis=axis, norm="ortho")
        return *forth, fft.ifft(z, axis=axis, norm="forward"), fft.irfft(z, shape[axis], axis=axis)

    x, y = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)
    compiled = ct.jit(lambda x, z: transforms(ct.fft, x, z))
    for found, expected in zip(compiled(x, x + 1j * y), transforms(np.fft, x, x + 1j * y), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert np.linalg.norm(np.asarray(found) - expected) < 4 * np.finfo(dtype).eps * np.linalg.norm(expected)
    assert not calls_python(compiled, x, x + 1j * y)


def test_a_symbolic_length_is_not_compared_with_minus_one():
    x = signal("fftn", 6)
    shorter = ct.jit(lambda x: ct.fft.fftn(x, s=(x.shape[0] - 1,)), shapes={"x": "n"})
    assert_same(shorter(x), np.fft.fft(x, 5))


@pytest.mark.parametrize("cpu", ["", "haswell", "x86-64"])
def test_one_compilation_serves_every_length(cpu, monkeypatch):
    use_processor(cpu, monkeypatch)
    compiled = ct.jit(lambda z: ct.fft.fft(z), shapes={"z": "rows n"})
    for n in [*range(1, 300), 8 * 61, 61 * 61, 61**3, 59 * 64, 1025, 2049, 3073, 4096, 6145, 65_537, 98_305]:
        z = signal("fft", 2, n)
        expected = np.fft.fft(z)
        assert np.linalg.norm(np.asarray(compiled(z)) - expected) < 6 * np.finfo(float).eps * np.linalg.norm(
            expected
        ), n
    assert not calls_python(compiled, z)
