import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitviper.geometry import GREY, Box, Region, iou, side

places, lengths = st.floats(-500, 500), st.floats(1, 500)
boxes = st.builds(Box, places, places, lengths, lengths)


def test_worked_values():
    assert iou((0, 0, 4, 4), (2, 2, 4, 4)) == pytest.approx(4 / 28)
    assert iou((0, 0, 4, 4), (5, 5, 4, 4)) == 0
    assert side(10, 10) == 10
    assert side(10, 30) == pytest.approx(1500**0.5 / 2)


@given(boxes, places, places, lengths)
def test_a_box_comes_back_from_a_crop(box, x, y, span):
    window = Region(x, y, span, 128)
    assert window.to_frame(window.to_crop(box)) == pytest.approx(box, abs=1e-6)


def test_a_crop_at_full_size_is_the_pixels_themselves():
    image = np.random.default_rng(0).integers(0, 256, (90, 100, 3), np.uint8)
    np.testing.assert_array_equal(Region(50, 40, 64, 64).crop(image), image[8:72, 18:82])


@given(st.floats(-0.3, 0.3), st.floats(-0.3, 0.3), st.floats(40, 1500))
def test_a_spot_lands_where_the_window_says(dx, dy, span):
    x, y = np.meshgrid(np.arange(500) + 0.5, np.arange(400) + 0.5)
    spot = GREY + 140 * np.exp(-((x - 260.3) ** 2 + (y - 190.8) ** 2) / (2 * (span / 30) ** 2))
    window = Region(260.3 + dx * span, 190.8 + dy * span, span, 128)
    weights = window.crop(np.dstack([spot.round().astype(np.uint8)] * 3))[..., 0] - float(GREY)
    found = [np.average(np.arange(128) + 0.5, weights=weights.sum(axis)) for axis in (0, 1)]
    assert found == pytest.approx(window.to_crop(Box(260.3, 190.8, 0, 0))[:2], abs=0.1)


@given(places, places, st.floats(1, 5000))
def test_beyond_the_picture_is_grey(x, y, span):
    window = Region(x, y, span, 64)
    crop = window.crop(np.zeros((60, 80, 3), np.uint8))[..., 0]
    left, top, w, h = window.to_crop(Box(0, 0, 80, 60))
    cells, margin = np.arange(64) + 0.5, 2 + 64 / span
    columns, rows = (np.maximum(low - cells, cells - low - size) for low, size in ((left, w), (top, h)))
    beyond = np.maximum.outer(rows, columns)
    assert (crop[beyond > margin] == GREY).all()
    assert (crop[beyond < -margin] == 0).all()
