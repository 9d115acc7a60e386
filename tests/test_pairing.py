import json

"""Reading thermal streams, and pairing them with visible ones."""

import csv
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import pitviper
from pitviper.cli import run
from pitviper.geometry import iou
from pitviper.media.writer import VideoEncoder


def numbered(count):
    return [np.full((24, 32), 7000 + number, np.uint16) for number in range(count)]


def ffv1(path, pictures, fps):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", Fraction(fps), width=32, height=24, pix_fmt="gray16le")
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray16le")))
        container.mux(stream.encode(None))
    return path


def folder(path, pictures, suffix="png"):
    path.mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(path / f"{number}.{suffix}")
    return path


def film(path, images, fps=30):
    with VideoEncoder(path, fps) as writer:
        for index, image in enumerate(images):
            writer.write(image, index / fps)
    return path


@pytest.fixture
def visible(tmp_path):
    return film(tmp_path / "visible.mp4", [np.zeros((48, 64, 3), np.uint8)] * 30)


def partners(frames):
    return [None if frame.thermal is None else int(frame.thermal[0, 0]) - 7000 for frame in frames]


def test_raw_counts_given_as_visible_or_cut_short_are_named(tmp_path):
    first, *rest = map(Image.fromarray, numbered(3))
    first.save(stack := tmp_path / "stack.tif", save_all=True, append_images=rest)
    for source in (stack, folder(tmp_path / "a", numbered(1)), ffv1(tmp_path / "raw.mkv", numbered(1), 9)):
        with pytest.warns(pitviper.InputWarning, match="give it as thermal"):
            next(pitviper.read(source))
    stack.write_bytes(stack.read_bytes()[:2500])
    with pytest.raises(pitviper.InputError, match="cannot read"), warnings.catch_warnings(action="ignore"):
        list(pitviper.read(thermal=stack))


def test_a_split_view_with_unequal_bars_gets_a_warning(tmp_path, capsys):
    image = np.full((96, 256, 3), 90, np.uint8)
    image[:20, :128] = 0
    command = ["track", str(film(tmp_path / "s.mp4", [image])), "--split", "thermal-left", "--box", "9,30,9,9"]
    assert run([*command, "--out", "-"]) == 0
    assert "different black bars" in capsys.readouterr().err


def test_raw_counts_survive_every_container(tmp_path):
    pictures = [np.random.default_rng(seed).integers(0, 65536, (24, 32), np.uint16) for seed in range(3)]
    first, *rest = map(Image.fromarray, pictures)
    first.save(tmp_path / "stack.TIF", save_all=True, append_images=rest)
    sources = [folder(tmp_path / suffix, pictures, suffix) for suffix in ("png", "tiff")]
    for source in (*sources, tmp_path / "stack.TIF", ffv1(tmp_path / "raw.mkv", pictures, 9)):
        frames = list(pitviper.read(thermal=source))
        assert np.array_equal([frame.thermal for frame in frames], pictures)
        assert frames[0].image is None


@pytest.mark.parametrize("fps", [9, 30, 61])
def test_each_frame_gets_the_nearest_thermal_picture(visible, tmp_path, fps):
    frames = pitviper.read(visible, thermal=ffv1(tmp_path / "t.mkv", numbered(fps), fps))
    found = partners(frames)
    assert found[:27] == pytest.approx([index * fps / 30 for index in range(27)], abs=0.53)
    frames.seek(20)
    assert partners(frames) == found[20:]


def test_an_offset_and_the_stretches_without_a_partner(visible, tmp_path):
    thermal = ffv1(tmp_path / "t.mkv", numbered(12), 30)
    with pytest.warns(pitviper.InputWarning) as caught:
        found = partners(pitviper.read(visible, thermal=thermal, thermal_offset=0.2))
    assert found == [None] * 5 + [0, *range(12), 11] + [None] * 11
    assert [str(one.message).split(";")[0] for one in caught] == [
        "at 0.00 s the thermal stream has not started",
        "at 0.63 s the thermal stream has ended",
    ]
    longer = ffv1(tmp_path / "u.mkv", numbered(60), 30)
    assert partners(pitviper.read(visible, thermal=longer, thermal_offset=-0.5)) == list(range(15, 45))
    with pytest.warns(pitviper.InputWarning, match="lasts 1.00 s and the thermal one 2.00 s"):
        pitviper.read(visible, thermal=longer)


def test_images_pair_in_order_or_by_a_given_rate(visible, tmp_path):
    assert partners(pitviper.read(visible, thermal=folder(tmp_path / "a", numbered(30)))) == list(range(30))
    slow = pitviper.read(visible, thermal=folder(tmp_path / "b", numbered(10)), thermal_fps=10)
    assert partners(slow)[:7] == [0, 0, 1, 1, 1, 2, 2]


@pytest.mark.filterwarnings("ignore:.*deep grey")
def test_streams_that_cannot_be_paired_are_told_why(visible, tmp_path):
    images, slow = folder(tmp_path / "a", numbered(10)), ffv1(tmp_path / "t.mkv", numbered(30), 25)
    for options, message in (
        ({"thermal": images}, "30 and 10 frames, and the thermal images have no times"),
        ({"thermal": images, "thermal_offset": 0.1}, "an offset is in seconds"),
        ({"thermal": slow}, "would drift apart"),
        ({"thermal": slow, "thermal_offset": 5}, "do not overlap"),
        ({"thermal": slow, "thermal_offset": float("nan")}, "finite number"),
        ({"thermal": slow, "split": "thermal-left"}, "split takes one source"),
        ({"thermal_fps": 9}, "needs a thermal source"),
        ({"thermal": tmp_path / "none.mp4"}, "none.mp4 does not exist"),
    ):
        with pytest.raises(pitviper.InputError, match=message):
            pitviper.read(visible, **options)
    assert partners(pitviper.read(visible, thermal=slow, thermal_fps=30)) == list(range(30))
    with pytest.raises(pitviper.InputError, match="the thermal one has more frames"):
        list(pitviper.read(images, thermal=ffv1(tmp_path / "u.mkv", numbered(12), 30)))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["two files", "thermal-left", "thermal-right", "thermal alone"])
def test_the_command_tracks_through_a_blackout_and_shows_each_view(flown, tmp_path, layout):
    images = [image[300:660, 100:580] for image in flown[0][:12]]
    heats = [image[..., [2, 2, 2]] for image in images]
    images[4:] = [images[0] * 0] * 8
    if layout.startswith("thermal-"):
        halves = (heats, images) if layout == "thermal-left" else (images, heats)
        sources = [film(tmp_path / "split.mp4", map(np.hstack, zip(*halves, strict=True))), "--split", layout]
    elif layout == "two files":
        small = film(tmp_path / "t.mp4", [heat[::2, ::2].copy() for heat in heats])
        sources = [film(tmp_path / "v.mp4", images), "--thermal", small]
    else:
        sources = ["--thermal", film(tmp_path / "t.mp4", heats)]
    outputs = ["--out", tmp_path / "rows.csv", "--video", tmp_path / "out.mp4"]
    assert run(["track", *map(str, sources + outputs), "--box", "151,170,73,59"]) == 0
    *_, last = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert iou([float(last[key]) for key in "xywh"], np.subtract(flown[1][11], (100, 300, 0, 0))) > 0.7
    *_, shown = pitviper.read(tmp_path / "out.mp4")
    assert shown.image.shape == (360, 480 if layout == "thermal alone" else 960, 3)
    rows, columns = np.nonzero(np.ptp(shown.image[:, -480:], axis=2) > 150)  # the marks, on the grey view
    # The trail lies below and to the left. The label is 20 pixels high.
    assert columns.max() == pytest.approx(float(last["x"]) + float(last["w"]), abs=5)
    assert rows.min() == pytest.approx(float(last["y"]) - 20, abs=5)


def test_the_command_warns_in_one_line_and_refuses_before_it_writes(visible, tmp_path, capsys):
    thermal, out = ffv1(tmp_path / "t.mkv", numbered(30), 30), tmp_path / "rows.csv"
    wide = film(tmp_path / "wide.mp4", [np.zeros((24, 64, 3), np.uint8)] * 30)
    command = ["track", str(visible), "--box", "9,9,9,9", "--quiet", "--out", str(out), "--thermal-offset", "0.5"]
    assert run([*command, "--thermal", str(wide)]) == 2
    assert "differ in shape" in capsys.readouterr().err
    assert not out.exists()
    assert run([*command, "--thermal", str(thermal), "--video", str(thermal)]) == 2
    assert "would overwrite the input" in capsys.readouterr().err
    assert run([*command, "--thermal", str(thermal), "--video", str(tmp_path / "out.mp4")]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("pitviper: warning: at 0.00 s the thermal stream has not started")
    assert {frame.image.shape for frame in pitviper.read(tmp_path / "out.mp4")} == {(48, 128, 3)}


def test_a_box_read_off_a_late_thermal_picture_is_moved_to_the_visible_one(visible, tmp_path, capsys):
    (rig := tmp_path / "rig.txt").write_text("1.5 0 10\n0 1.5 4\n")
    cameras = [str(visible), "--thermal", str(ffv1(tmp_path / "ir.mkv", numbered(15), 30)), "--alignment", str(rig)]
    options = "--thermal-offset 0,5s --thermal-boxes --box 4,6,8,10@15 --end 15 --out -"
    assert run(["track", *cameras, *options.split()]) == 0
    row = json.loads(capsys.readouterr().out)
    assert [row[name] for name in "xywh"] == [16, 13, 12, 15]


def test_stills_of_two_cameras_in_one_folder_get_one_warning(tmp_path):
    pictures = [np.zeros(shape, np.uint8) for shape in [(24, 32), (48, 80)] * 3]
    with pytest.warns(pitviper.InputWarning, match="alternate in size") as told:
        assert len(list(pitviper.read(folder(tmp_path / "mixed", pictures)))) == 6
    assert len(told) == 1


def test_a_model_for_one_camera_refuses_a_late_second_one_before_it_writes(visible, tmp_path):
    (out := tmp_path / "kept.csv").write_text("kept")
    cameras = [str(visible), "--thermal", str(ffv1(tmp_path / "ir.mkv", numbered(15), 30)), "--thermal-offset", "0.3"]
    assert run(["track", *cameras, "--model", "hift", "--box", "4,6,8,10", "--out", str(out)]) == 2
    assert out.read_text() == "kept"
