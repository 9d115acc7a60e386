"""Eq. 1 to 8 of HiFT's supplement, against values worked out on paper."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

torch = pytest.importorskip("torch")

from pitviper.analysis.label_figure import label_figure
from pitviper.cli import run
from pitviper.geometry import Box
from pitviper.nets import hift_labels as labels
from pitviper.nets.hift import PAPER
from pitviper.nets.hift_labels import IGNORED, NEGATIVE, POSITIVE, Grid, Prediction

pytestmark = pytest.mark.slow

GRID = Grid(11, 16, 287)
SQUARE = torch.tensor([[5.0, 5.0, 4.0, 4.0]])
"""In cells. R1 reaches 3 cells each way and R2 1. C1 holds D < 32 / 1.7^2 = 11.07, and C2 D < 32 / 2.1^2 = 7.26."""
PRESENT = torch.ones(1)


def test_eq_1_puts_cell_i_at_16_i_plus_63():
    assert GRID.to_pixels(torch.tensor([0, 5, 10])).tolist() == [63, 143, 223]
    assert GRID.to_cells(torch.tensor([[151.0, 63, 64, 24]])).tolist() == [[5.5, 0, 4, 1.5]]
    assert GRID.points("cpu")[:, 2, 7].tolist() == [175, 95]


def test_eq_2_grows_and_shrinks_by_a_quarter_on_each_side():
    box = torch.tensor([[5.0, 5, 4, 2]])
    assert [labels.rectangle_size(box, n).tolist() for n in (labels.N1, labels.N2)] == [[[6, 3]], [[2, 1]]]


def test_eq_3_ignores_the_ring_and_draws_two_and_a_half_negatives_for_each_positive():
    torch.manual_seed(0)
    drawn = labels.area_label(SQUARE.repeat(60, 1), 11, torch.ones(60))
    inside = torch.full((7, 7), IGNORED)
    inside[2:5, 2:5] = POSITIVE
    assert (drawn[:, 2:9, 2:9] == inside).all()
    assert (drawn == POSITIVE).sum((1, 2)).tolist() == [9] * 60
    assert (drawn == NEGATIVE).sum((1, 2)).tolist() == [22] * 60
    assert (drawn == NEGATIVE).any(0).sum() == 121 - 49


@pytest.mark.parametrize(
    ("row", "column", "expected"), [(5, 5, 1), (5, 6, 0.9), (6, 6, 0.8), (3, 4, 0.5), (5, 8, 0.1), (6, 8, 0), (7, 8, 0)]
)
def test_eq_4_falls_to_zero_at_the_last_cell_of_its_circle(row, column, expected):
    """The greatest D inside is 10."""
    assert labels.closeness(SQUARE, 11, labels.N3)[0, row, column].item() == pytest.approx(expected)


def test_eq_4_between_cells_for_an_oblong_box():
    """D < (9 + 1) / 1.7^2 = 3.46. From (5.25, 5), the least D is 1/16, and the greatest inside is 49/16."""
    found = labels.closeness(torch.tensor([[5.25, 5, 3, 1]]), 11, labels.N3)[0]
    assert found[5, 3:9].tolist() == pytest.approx([0, 1 / 2, 1, 5 / 6, 0, 0])
    assert found[4, 3:9].tolist() == pytest.approx([0, 1 / 6, 2 / 3, 1 / 2, 0, 0])
    assert found.count_nonzero() == 9


def test_eq_5_raises_a_random_quarter_of_the_core():
    """For a 6x6 box, C2 holds D up to 16, so C3 is the 9 cells with D < 3.2."""
    torch.manual_seed(0)
    masks = labels.regression_mask(torch.tensor([[5.0, 5, 6, 6]]).repeat(60, 1), 11)
    assert (masks == 1.5).sum((1, 2)).tolist() == [2] * 60
    assert (masks == 1.5).any(0).nonzero().tolist() == [[row, column] for row in (4, 5, 6) for column in (4, 5, 6)]
    assert masks.amin(0)[5, 5:].tolist() == pytest.approx([1, 15 / 16, 12 / 16, 7 / 16, 0, 0])


def test_rectangular_labels_have_the_boxes_proportions():
    """The half-sizes are sqrt(2) / 1.7 of 4 and of 2: 3.33 and 1.66 cells."""
    found = labels.closeness(torch.tensor([[5.0, 5, 4, 2]]), 11, labels.N3, "rectangle")[0]
    assert found[4, 2:9].tolist() == pytest.approx([0, 5 / 9, 5 / 9, 5 / 9, 5 / 9, 5 / 9, 0])
    assert found[5, 5:9].tolist() == pytest.approx([1, 8 / 9, 5 / 9, 0])
    assert not found[3].any()


def test_eq_6_is_the_papers_quotient():
    assert labels.transfer(torch.tensor(math.log(2))).item() == pytest.approx((2 - 0.5) / (2 + 0.5))


def test_eq_7_orders_left_right_top_bottom():
    """The box spans 110 to 190 and 120 to 160, and the cell lies at (159, 111), above it."""
    loc = labels.encode_boxes(torch.tensor([[150.0, 140, 80, 40]])[..., None, None], GRID)
    assert loc[0, :, 3, 6].tolist() == pytest.approx([math.tanh(pixels / 143) for pixels in (49, 31, -9, 49)])


def test_outputs_at_or_past_one_decode_as_099():
    loc = torch.tensor([1.0, 7, -1, 0.995])[None, :, None, None].expand(1, 4, 11, 11)
    far, farther = 143 * math.atanh(0.99), 143 * math.atanh(0.995)
    expected = [143, 143 + (far + farther) / 2, 2 * far, farther - far]
    assert labels.decode_boxes(loc, GRID)[0, :, 5, 5].tolist() == pytest.approx(expected, abs=0.01)


@given(
    st.floats(40, 250),
    st.floats(40, 250),
    st.floats(2, 150),
    st.floats(2, 150),
    st.sampled_from(["circle", "rectangle"]),
)
def test_any_box_has_a_positive_and_decodes_from_every_cell(x, y, w, h, shape):
    made = labels.make_labels(torch.tensor([[x, y, w, h]]), PRESENT, GRID, shape)
    assert (made.cls1 == POSITIVE).any()
    assert 0 <= made.cls2.min() <= made.cls2.max() == 1 <= made.mask.max()
    decoded = labels.decode_boxes(made.loc, GRID)[0].flatten(1).T
    assert decoded.numpy() == pytest.approx(np.tile([x - 0.5, y - 0.5, w, h], (121, 1)), abs=0.01)


def test_an_absent_target_has_only_negatives():
    made = labels.make_labels(torch.tensor([[143.5, 143.5, 64, 64]]), torch.zeros(1), GRID, "circle")
    assert ((made.cls1 == POSITIVE).sum(), (made.cls1 == NEGATIVE).sum()) == (0, 22)
    assert not made.cls2.any() and not made.mask.any()


def test_eq_8_on_four_cells():
    grid, truth = Grid(2, 16, 287), torch.tensor([[140.0, 140, 40, 40]])[..., None, None]
    made = labels.Labels(
        cls1=torch.tensor([[[POSITIVE, NEGATIVE], [NEGATIVE, IGNORED]]]),
        cls2=torch.tensor([[[1, 0.5], [0, 0]]]),
        mask=torch.tensor([[[1.5, 0.5], [0, 0]]]),
        loc=labels.encode_boxes(truth, grid),
    )
    target = torch.tensor([[0.8, 0.5], [0.1, 0.99]])
    boxes = truth.repeat(1, 1, 2, 2)
    boxes[0, 2, 0, 0], boxes[0, 0, 0, 1], boxes[0, 0, 1] = 20, 160, 30  # IoU 1/2, 1/3, and masked
    found = Prediction(
        torch.stack([1 - target, target]).log()[None], target.logit()[None, None], labels.encode_boxes(boxes, grid)
    )
    area = -math.log(0.8) / 2 - (math.log(0.5) + math.log(0.9)) / 4
    closeness = -(math.log(0.8) + math.log(0.5) + math.log(0.9) + math.log(0.01)) / 4
    box = (1.5 * 1 / 2 + 0.5 * 2 / 3) / 2
    assert labels.area_loss(found.cls1, made.cls1).item() == pytest.approx(area, rel=1e-4)
    assert labels.closeness_loss(found.cls2, made.cls2).item() == pytest.approx(closeness, rel=1e-4)
    assert labels.box_loss(found.loc, made.loc, made.mask, grid).item() == pytest.approx(box, rel=1e-4)
    assert labels.overall_loss(found, made, grid).item() == pytest.approx(area + closeness + 2.4 * box, rel=1e-4)


def test_the_figure_draws_each_outline_at_its_size():
    outlines = [axes.patches for axes in label_figure(Box(111.5, 111.5, 64, 64), PAPER).axes]
    drawn = {patch.get_label(): patch for patches in outlines for patch in patches}
    assert [drawn[name].get_bbox().bounds for name in ("R1", "R2")] == [(2, 2, 6, 6), (4, 4, 2, 2)]
    assert [drawn[name].radius ** 2 for name in ("C1", "C2")] == pytest.approx([32 / 1.7**2, 32 / 2.1**2])
    assert drawn["C1"].center == (5, 5)


def test_the_labels_command(tmp_path, capsys):
    out = tmp_path / "labels.PNG"
    assert (
        run(["hift-labels", "--out", str(out), "--network", "hift", "--set", "labels=rectangle", "--box", "40 30 9 40"])
        == 0
    )
    assert np.asarray(Image.open(out)).std() > 10
    capsys.readouterr()
    for options, message in (
        (["--box", "300,300,9,9"], "287x287"),
        (["--network", "adtrack"], "hift or hift-paper"),
        (["--out", str(tmp_path / "labels.txt")], ".png, .pdf, .svg"),
    ):
        assert run(["hift-labels", "--out", str(out), *options]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line
