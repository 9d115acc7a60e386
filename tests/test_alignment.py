"""Alignments as users give them, and as `pitviper align` finds them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pitviper
from pitviper import homography
from pitviper.cli import run
from pitviper.media.alignment import as_alignment

MATRIX = np.array([[2.0, 0, 10.5], [0, 2, 20], [0, 0, 1]])
SIZES = (320, 256), (1280, 720)


@given(st.lists(st.floats(-1, 1), min_size=8, max_size=8))
def test_a_fit_recovers_a_homography(terms):
    matrix = np.eye(3) + np.reshape([*terms, 0], (3, 3)) * [[0.3, 0.3, 90], [0.3, 0.3, 90], [2e-4, 2e-4, 0]]
    points = homography.corners((640, 512))
    found = homography.fit(points, homography.project(matrix, points), "homography")
    assert found == pytest.approx(matrix, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("h.txt", "2 0 10.5\n0 2 20\n0 0 1\n"),
        ("h.txt", "[[2.0e+00 0 10.5]\n [0 2 20]\n [0 0 1]]"),
        ("affine.csv", "Rig 2\n\n2;0;10,5\n0;2;20\n"),
        ("p.csv", "10.5,20,0,0\n210.5,120,100,50\n"),
        ("p.csv", "visible_x,visible_y,thermal_x,thermal_y\n10.5,20,0,0\n210.5,120,100,50\n30.5,420,10,200"),
        ("p.tsv", "Points\nThermal X\tThermal Y\tVisible X\tVisible Y\n0\t0\t10.5\t20\n100\t50\t210.5\t120\n"),
        ("p.csv", "x_ir,y_ir,x_rgb,y_rgb\n# by the door\n0,0,10.5,20\n100,50,210.5,120\n"),
        ("p.csv", "what;Visible Y (px);Visible X (px);IR Y;IR X\ndoor;20;10,5;0;0\n;;;;\nlamp post;120;210,5;50;100\n"),
        ("p.csv", "tx,ty,vx,vy\n0,0,10.5,20\n100,50,210.5,120\n"),
        ("p.txt", "(10.5, 20) -> (0, 0)\n(210.5, 120) -> (100, 50)\n"),
        ("h.txt", str(MATRIX.tolist())),
        ("a.JSON", json.dumps({"homography": MATRIX.tolist()})),
    ],
)
def test_every_way_to_write_an_alignment(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert as_alignment(tmp_path / name).between(*SIZES) == pytest.approx(MATRIX, abs=1e-6)


@pytest.mark.parametrize("count", [3, 4, 5, 8])
def test_the_error_of_a_click_is_not_amplified(count):
    rng, outline, errors = np.random.default_rng(count), homography.corners(SIZES[0]), []
    for _ in range(30):
        points = rng.uniform(0, 256, (count, 2))
        rows = np.hstack([homography.project(MATRIX, points), points]) + rng.normal(0, 1, (count, 4))
        errors.append(
            np.abs(homography.project(as_alignment(rows).matrix, outline) - homography.project(MATRIX, outline)).max()
        )
    assert np.median(errors) < 7


def test_six_points_give_a_slanted_view():
    slanted, points = (
        MATRIX + np.array([[0, 0, 0], [0, 0, 0], [6e-4, 3e-4, 0]]),
        np.mgrid[0:301:150, 0:251:250].reshape(2, -1).T,
    )
    assert as_alignment(np.hstack([homography.project(slanted, points), points])).matrix == pytest.approx(
        slanted, abs=1e-6
    )


def test_a_saved_alignment_follows_the_size_but_not_the_shape(tmp_path):
    saved = {"homography": MATRIX.tolist(), "thermal_size": SIZES[0], "visible_size": SIZES[1], "sure": False}
    (tmp_path / "a.json").write_text(json.dumps(saved))
    with pytest.warns(pitviper.InputWarning, match="was unsure"):
        alignment = as_alignment(tmp_path / "a.json")
    assert homography.project(alignment.between((640, 512), (3840, 2160)), [[20, 0]]).tolist() == [[91.5, 60]]
    with pytest.raises(pitviper.InputError, match="for a 1280x720 visible picture, not 640x480"):
        alignment.between(SIZES[0], (640, 480))
    (tmp_path / "a.json").write_text(json.dumps(saved | {"format": 2}))
    with pytest.raises(pitviper.InputError, match="newer pitviper"):
        as_alignment(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("missing.txt", "cannot read missing.txt"),
        ([[1, 2], [3]], "must be a file"),
        (np.eye(2), "3x3 homography"),
        (np.ones((3, 3)), "cannot be inverted"),
        (np.full((3, 3), np.nan), "finite"),
        (MATRIX.T, "transposed"),
        (homography.similarity(1, 0, 5000, 0), "outside the 1280x720"),
        ([[5, 5, 1, 1]] * 4, "coincide"),
        ([[x, y, x + 90 * (x == y == 100), y] for x in (0, 100, 200) for y in (0, 100, 200)], "point 5 is"),
    ],
)
def test_a_bad_alignment_is_named(given, message):
    with pytest.raises(pitviper.InputError, match=message):
        as_alignment(given).between(*SIZES)


def align(tmp_path, image, heat):
    Image.fromarray(image).save(tmp_path / "v.png")
    heat.save(tmp_path / "t.png")
    status = run(
        ["align", str(tmp_path / "v.png"), "--thermal", str(tmp_path / "t.png"), "--out", str(tmp_path / "a.json")]
    )
    assert Image.open(tmp_path / "a.overlay.png").size == (1920, 540)
    return status, json.loads((tmp_path / "a.json").read_text())


@pytest.mark.slow
def test_align_finds_a_narrow_turned_view_of_other_contrast(flown, tmp_path):
    image, truth = flown[0][0], homography.similarity(2.1, 0.06, 330, 60)
    heat = homography.resample(Image.fromarray(np.abs(image[..., 2] - np.float32(110))), truth, SIZES[0])
    status, saved = align(tmp_path, image, Image.fromarray((7000 + np.asarray(heat)).astype(np.uint16)))
    assert (status, saved["sure"]) == (0, True)
    outline = homography.corners(SIZES[0])
    found = homography.project(as_alignment(tmp_path / "a.json").between(*SIZES), outline)
    assert found == pytest.approx(homography.project(truth, outline), abs=2)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 200])
def test_align_is_unsure_of_a_blank_or_unrelated_picture(flown, tmp_path, capsys, spread):
    other = Image.fromarray(np.random.default_rng(0).integers(0, spread + 1, (40, 50), np.uint8)).resize(SIZES[0])
    status, saved = align(tmp_path, flown[0][0], other)
    assert (status, saved["sure"]) == (1, False)
    (line,) = capsys.readouterr().err.splitlines()
    assert "unsure: only" in line
