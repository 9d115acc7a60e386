import numpy as np
import pytest

from pitviper import InputError
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.datasets.boxfiles import read_truth
from pitviper.datasets.sources import find_source
from pitviper.errors import STRICT
from pitviper.evaluation.metrics import accuracy
from pitviper.evaluation.passes import start_frames

NAN = [np.nan] * 4


def test_worked_values():
    truth = np.array([[0, 0, 30, 30], [0, 0, 30, 30], NAN, [0, 0, 30, 30], [0, 0, 30, 30]])
    boxes = np.array([[0, 0, 30, 30], [12, 16, 30, 30], [5, 5, 5, 5], [40, 0, 30, 30], NAN])
    # Overlaps 1, 252/1548 = 0.163, 0 and a miss pass 20, 4, 0 and 0 thresholds. Errors are 0, 20 and 40.
    assert accuracy(boxes, truth) == pytest.approx((2 / 4, 24 / 84))


def test_starts_are_spread_over_labelled_frames():
    truth = np.ones((13, 4))
    truth[3:6] = np.nan
    assert start_frames(truth, 1) == [0]
    assert start_frames(truth, 3) == [0, 6, 9]
    assert start_frames(truth[:2], 5) == [0]


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3.5,4\nNaN,nan,NAN,nan\n",
        "\ufeff1;2;3,5;4\r\n;;;\r\nnan;nan;nan;nan",
        'Flight 7\n\nx\ty\tw\th\n"1"\t2\t3.5\t4\nnan nan nan nan\n\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(read_truth(tmp_path / "t.txt"), [[1, 2, 3.5, 4], NAN])


@pytest.mark.parametrize("row", ["1,2,3,5,4", "1,2,3", "1,2,x,4", "l,2,3,4", "1,5;2;3"])
def test_a_bad_row_is_named_and_never_skipped(tmp_path, row):
    (tmp_path / "t.txt").write_text(f"x,y,w,h\n{row}\n1,2,3,4\n")
    with pytest.raises(InputError, match="line 2"):
        read_truth(tmp_path / "t.txt")


def test_stills_are_matched_to_their_labels_in_any_letter_case(tmp_path):
    for name in ("Images/a.JPG", "Images/b.jpg", "Labels/a.TXT", "image_masks/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("0 0.5 0.5 1 1")
    masked, boxed = find_source(tmp_path, STRICT).stills
    assert (boxed.image, boxed.boxes.tolist()) == (tmp_path / "Images/a.JPG", [[0.5, 0.5, 1, 1]])
    assert (masked.image, masked.mask) == (tmp_path / "Images/b.jpg", tmp_path / "image_masks/b.png")


def test_a_box_without_size_is_absent(tmp_path):
    (tmp_path / "GroundTruth.TXT").write_text("1,2,3,4\n0,0,0,0\n")
    (sequence,) = open_benchmark(tmp_path).sequences
    np.testing.assert_array_equal(sequence.boxes, [[1, 2, 3, 4], NAN])
