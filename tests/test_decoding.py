import math

import numpy as np
import pytest

from pitviper.backends.siamese.config import Config
from pitviper.backends.siamese.decoding import change_penalty, decode_with_penalty
from pitviper.geometry import Box, Region, box_around
from pitviper.runtime.graphs import Exit
from pitviper.runtime.manifest import Penalty

PAPER = Penalty(strength=0.08, least_size=10), Config(window=0.42, size_rate=0.3)
WINDOW, LAST, FRAME = Region(500, 400, 574, 287), box_around(500, 400, 128, 128), (1000, 800)


def found(*peaks):
    """Each peak is a row, a column, a score, and a width and height in the crop."""
    scores, boxes = np.zeros((11, 11)), np.full((4, 11, 11), 64.0)
    boxes[:2] = np.meshgrid(*[63.5 + 16 * np.arange(11)] * 2)
    for row, column, score, *size in peaks:
        scores[row, column], boxes[2:, row, column] = score, size
    return Exit(scores, boxes, 1)


def test_the_penalty_against_worked_values():
    """From 40x40, the padded side is 80. It is 160 for 80x80, and sqrt(130 * 70) for 80x20."""
    penalties = change_penalty(np.array([[40.0, 80, 20, 80], [40, 80, 20, 20]]), Box(0, 0, 40, 40), 0.08)
    changes = [1, 2, 2, 4 * math.sqrt(130 * 70) / 80]
    assert penalties == pytest.approx([math.exp(-0.08 * (change - 1)) for change in changes])


def test_the_centre_moves_fully_and_the_size_by_penalty_and_score():
    box, score, *_ = decode_with_penalty(found((5, 7, 0.9, 128, 128)), WINDOW, LAST, FRAME, *PAPER)
    side = 128 + 0.3 * math.exp(-0.08) * 0.9 * 128
    assert (*box, score) == pytest.approx((*box_around(564, 400, side, side), 0.9))


@pytest.mark.parametrize(("far", "x"), [(1.2, 500), (1.25, 660)])
def test_the_window_is_added_to_the_scores(far, x):
    """At the edge, a peak must be higher than the centre's 0.5 by 0.42 / 0.58 = 0.724."""
    box, *_ = decode_with_penalty(found((5, 5, 0.5, 64, 64), (5, 10, far, 64, 64)), WINDOW, LAST, FRAME, *PAPER)
    assert box == pytest.approx(box_around(x, 400, 128, 128))


def test_a_change_of_shape_loses_to_a_slightly_lower_peak():
    box, *_ = decode_with_penalty(found((5, 4, 0.9, 128, 32), (5, 6, 0.8, 64, 64)), WINDOW, LAST, FRAME, *PAPER)
    assert box == pytest.approx(box_around(532, 400, 128, 128))


def test_unbounded_scores_keep_the_size_between_ten_pixels_and_the_frame():
    box, score, *_ = decode_with_penalty(found((5, 5, 90, 60, 68)), WINDOW, LAST, (1000, 300), *PAPER)
    assert (box.w, box.h, score) == (10, 300, 1)
