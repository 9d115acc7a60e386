"""Masks: their encoding, their files, and the exports and videos that show them."""

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw

from pitviper.labels.masks import Mask

PIXELS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))


@given(PIXELS)
def test_a_mask_decodes_to_what_was_encoded(pixels):
    mask = Mask.encode(pixels)
    assert np.array_equal(mask.decode(), pixels) and mask.area == pixels.sum()


@given(PIXELS.filter(np.any))
def test_a_polygon_has_the_masks_bounds(pixels):
    points, (rows, columns) = Mask.encode(pixels).polygon(), np.nonzero(pixels)
    assert len(points) >= 3
    assert points.min(axis=0).tolist() == [columns.min(), rows.min()]
    assert points.max(axis=0).tolist() == [columns.max() + 1, rows.max() + 1]


def test_a_polygon_covers_every_part_and_not_the_gap():
    pixels = np.zeros((90, 160), bool)
    pixels[10:40, 20:60] = pixels[50:80, 100:130] = True
    drawn = Image.new("1", (1600, 900))
    ImageDraw.Draw(drawn).polygon((Mask.encode(pixels).polygon() * 10).ravel().tolist(), 1)
    assert (np.asarray(drawn)[5::10, 5::10] != pixels).sum() < 20
