"""TensorFlow's ops for signals and for detectors."""

import numpy as np
import pytest
import scipy.fft
from scipy import ndimage

from tests.support.tensorflow_graphs import STRING, Graph, uniform

COMPLEX = 8


def results(tmp_path, op, x, *operands, count=1, **attributes):
    g = Graph()
    fed = g.input("x", (-1, *x.shape[1:]), COMPLEX if x.dtype.kind == "c" else 1)
    y = g.op(op, fed, *operands, **attributes)
    return [*map(np.asarray, g.load(tmp_path, *(f"{y}:{port}" for port in range(count)))({"x": x}).values())]


@pytest.mark.parametrize(
    ("op", "operands", "oracle"),
    [
        ("IFFT", (), np.fft.ifft),
        ("FFT3D", (), np.fft.fftn),
        ("FFTND", ([2, 3], [0, 1]), lambda z: np.fft.fftn(z, [2, 3], [0, 1])),
        ("RFFT2D", ([3, 5],), lambda x: np.fft.rfft2(x, [3, 5])),
        ("IRFFT2D", ([3, 7],), lambda z: np.fft.irfft2(z, [3, 7])),
    ],
)
def test_fourier_transforms(tmp_path, op, operands, oracle):
    x = uniform(2, 4, 6) if op.startswith("R") else uniform(2, 4, 12).view(np.complex64)
    np.testing.assert_allclose(results(tmp_path, op, x, *operands)[0], oracle(x), atol=1e-5, strict=True)


def test_a_speech_model_cut_after_its_decoder(tmp_path):
    g, audio = Graph(), uniform(700, 2)
    wav = g.DecodeWav(g.input("file", dtype=STRING), name="wav")
    power = g.AudioSpectrogram(wav, window_size=200, stride=90, magnitude_squared=True, name="power")
    g.Mfcc(power, "wav:1", filterbank_channel_count=10, dct_coefficient_count=4, name="cepstrum")
    found = g.load(tmp_path, "power", "cepstrum", inputs=["wav", "wav:1"])({"wav": audio, "wav:1": 16000})
    frames = np.lib.stride_tricks.sliding_window_view(audio.T, 200, 1)[:, ::90]
    magnitudes = abs(np.fft.rfft(frames * np.hanning(201)[:-1], 256))
    np.testing.assert_allclose(found["power"], magnitudes**2, rtol=1e-5)
    mels, peaks = np.log1p(np.arange(129) * 62.5 / 700), np.linspace(*np.log1p([20 / 700, 4000 / 700]), 12)
    filters = np.stack([np.interp(mels, peaks, row) for row in np.eye(12)[1:-1]], 1)
    want = scipy.fft.dct(np.log(magnitudes @ filters))[..., :4] / np.sqrt(20)
    np.testing.assert_allclose(found["cepstrum"], want, atol=1e-5)


@pytest.mark.parametrize(("method", "order"), [("bilinear", 1), ("nearest", 0)])
def test_crops_that_flip_and_leave_the_image(tmp_path, method, order):
    images, boxes = uniform(2, 7, 10, 1), np.float32([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.2], [-0.2, 0.1, 0.6, 1.3]])
    (found,) = results(
        tmp_path, "CropAndResize", images, boxes, [0, 1, 1], [4, 4], method=method, extrapolation_value=9.0
    )
    for crop, image, (top, left, bottom, right) in zip(found, images[[0, 1, 1]], boxes, strict=True):
        grid = np.meshgrid(np.linspace(top, bottom, 4) * 6, np.linspace(left, right, 4) * 9, indexing="ij")
        np.testing.assert_allclose(
            crop[..., 0], ndimage.map_coordinates(image[..., 0], grid, order=order, cval=9), atol=1e-5
        )
    with pytest.raises(IndexError, match="CropAndResize"):
        results(tmp_path, "CropAndResize", images, boxes, [0, 1, 2], [4, 4])


# The second has its corners the other way round, and overlaps the first by a third. The last is empty.
BOXES = np.float32([[0, 0, 2, 2], [2, 3, 0, 1], [5, 5, 6, 6], [1, 1, 1, 1]])
SCORES = np.float32([0.8, 0.9, 0.7, 0.7])


def test_suppression_hard_padded_and_soft(tmp_path):
    def picked(version, *operands, **options):
        return [
            y.tolist() for y in results(tmp_path, f"NonMaxSuppression{version}", BOXES, SCORES, *operands, **options)
        ]

    assert picked("", 9, iou_threshold=0.3) == [[1, 2, 3]]
    assert picked("V3", 9, 0.4, 0.7) == [[1, 0]]
    assert picked("V4", 5, 0.3, 0.0, count=2, pad_to_max_output_size=True) == [[1, 2, 3, 0, 0], 3]
    picks, scores, valid = picked("V5", 9, 0.3, 0.0, 0.25, count=3)
    assert (picks, valid) == ([1, 2, 3, 0], 4)
    np.testing.assert_allclose(scores, [0.9, 0.7, 0.7, 0.8 * np.exp(-2 / 9)], rtol=1e-6)


def test_suppression_within_each_class(tmp_path):
    scores = np.stack([SCORES, np.float32([0.95, 0.1, 0.1, 0.1])], 1)[None]
    operands = BOXES[None, :, None] / 5, scores, 2, 5, 0.3, 0.5
    boxes, found, classes, valid = results(tmp_path, "CombinedNonMaxSuppression", *operands, count=4)
    assert (classes.tolist(), valid.tolist()) == ([[1, 0, 0, 0, 0]], [3])
    np.testing.assert_allclose(found, [[0.95, 0.9, 0.7, 0, 0]], rtol=1e-6)
    np.testing.assert_allclose(boxes[0], np.vstack([np.minimum(BOXES[:3] / 5, 1), np.zeros((2, 4))]))
