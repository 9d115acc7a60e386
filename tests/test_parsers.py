"""Every parser, on good input with pieces swapped for odd ones: it gives a result or an `InputError`."""

import json
import re
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_training_data import ROW, TRACKS, VID, YOUTUBE, coco, make

from pitviper import InputError, Model
from pitviper.cli.evaluate import parse_shard
from pitviper.cli.prompts import parse_prompts, parse_timestamp
from pitviper.datasets.sources import survey
from pitviper.evaluation.results import read_track
from pitviper.labels.trackfile import read_tracks
from pitviper.media.alignment import as_alignment
from pitviper.media.live import live_address
from pitviper.runtime.graphs import locate

pytestmark = [pytest.mark.filterwarnings("ignore::pitviper.InputWarning", "error::RuntimeWarning")]

NUMBERS = ["0", "-1", "0.5", "1e-300", "1e300", "1e999", "9" * 30, "99999999999", "nan", "NaN", "-inf", "²", "٣", "1_0"]
OTHERS = ["", " ", ",", ";", "\n", "\r", "\t", '"', "\0", "=", "@", ":", "[", "[]", "{}", "null", "true", '"x"', "é"]
SWAPS = st.lists(st.tuples(st.integers(0, 499), st.sampled_from(NUMBERS + OTHERS)), min_size=1, max_size=3)


def swapped(text, swaps):
    pieces = re.findall(r"[\w.]+|\W", text)
    for place, new in swaps:
        pieces[place % len(pieces)] = new
    return "".join(pieces)


@pytest.mark.parametrize(
    ("parse", "good"),
    [
        (lambda text: parse_prompts([text]), "car=640,360,48.5,32@1:30"),
        (lambda text: parse_timestamp(text, "--start"), "1:02:30.5"),
        (parse_shard, "2/4"),
        (live_address, "rtsp://user:secret@[::1]:8554/live?token=1"),
        (live_address, "camera:0"),
    ],
)
@given(swaps=SWAPS)
def test_arguments(parse, good, swaps):
    assert parse(good)
    with suppress(InputError):
        parse(swapped(good, swaps))


def aligned(path):
    return as_alignment(path).between((640, 512), (1280, 720))


@pytest.mark.parametrize(
    ("parse", "good"),
    [
        (read_tracks, TRACKS),
        (read_tracks, '{"frame": 0, "target": "a", "x": 1, "y": 2, "w": 3, "h": 4, "score": 1, "lost": 0}\n'),
        (read_track, "1,2,3,4,0.5\n1,2,3,4,0.5\n"),
        (read_track, "1 2 3 2 3 4 1 4\n"),
        (aligned, "2 0 5\n0 2 -90\n0 0 1\n"),
        (aligned, "visible x,visible y,thermal x,thermal y\n10,10,5,50\n900,600,450,345\n500,100,250,95\n"),
        (aligned, '{"format": 1, "homography": [[2,0,5],[0,2,-90],[0,0,1]], "visible_size": [1280,720]}'),
    ],
    ids=["tracks", "JSON lines", "results", "corners", "matrix", "points", "alignment"],
)
@given(swaps=SWAPS)
def test_files(tmp_path_factory, parse, good, swaps):
    path = tmp_path_factory.getbasetemp() / ("swapped.json" if good.startswith("{") else "swapped.txt")
    path.write_text(good, encoding="utf-8")
    assert len(parse(path))
    path.write_text(swapped(good, swaps), encoding="utf-8")
    with suppress(InputError):
        parse(path)


@pytest.mark.parametrize(
    "files",
    [
        {"a/1.jpg": None, "a/2.jpg": None, "a/groundtruth.txt": "40,30,32,24\n41,30,32,24\n"},
        {"a.mp4": 3, "a.csv": "frame,x,y,w,h\n0,40,30,32,24\n2,41,30,32,24\n"},
        {"a.mp4": 6, "a.tracks.csv": TRACKS},
        {"images/a.jpg": None, "labels/a.txt": f"{ROW}\n0 0.25 0.25 0.45 0.3 0.3 0.45"},
        {"a.jpg": None, "result.json": json.dumps(coco("a.jpg"))},
        dict(list(VID.items())[:-1]),
        YOUTUBE,
    ],
    ids=["boxes", "sparse", "track file", "YOLO", "COCO", "ImageNet VID", "YouTube-BB"],
)
def test_training_labels(tmp_path, files):
    name, good = [*files.items()][-1]
    assert survey([make(tmp_path, files)])

    @given(SWAPS)
    def check(swaps):
        (tmp_path / name).write_text(swapped(good, swaps), encoding="utf-8")
        with suppress(InputError):
            survey([tmp_path])

    check()


def test_manifests(tmp_path):
    manifest = shutil.copytree(locate("hift"), tmp_path / "model") / "manifest.json"
    good = json.dumps(json.loads(manifest.read_text()), separators=(",", ":"))

    @settings(max_examples=30)
    @given(SWAPS)
    def check(swaps):
        manifest.write_text(swapped(good, swaps), encoding="utf-8")
        with suppress(InputError):
            Model(manifest.parent)

    assert Model(manifest.parent)
    check()
