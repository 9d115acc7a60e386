"""Training data as users bring it: each layout, each problem, and what is held out."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from pitviper import InputError, InputWarning
from pitviper.cli import run
from pitviper.datasets.sources import hold_out, survey
from pitviper.errors import Problems
from pitviper.media.writer import VideoEncoder

SIZE = 160, 120
BOX = [40, 30, 32, 24]
SHARES = [0.35, 0.35, 0.2, 0.2]


def picture(frame=0):
    """A white box that moves a pixel a frame."""
    image = np.zeros((*SIZE[::-1], 3), np.uint8)
    image[30:54, 40 + frame : 72 + frame] = 255
    return image


def make(root, files):
    """A number is a video of so many frames, and None a picture."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.fromarray(picture()).save(root / name)
        elif isinstance(content, int):
            with VideoEncoder(root / name, 10) as film:
                for frame in range(content):
                    film.write(picture(frame), frame / 10)
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def labelled(root):
    """Each sequence's boxes by the frame of its footage."""
    found = {one.name: one.placed() for one in survey([root])[0].sequences}
    return {
        name: {
            one.first + int(frame): box.round(3).tolist()
            for frame, box in zip(one.frame_numbers[one.present], one.truth[one.present], strict=True)
        }
        for name, one in found.items()
    }


def at(frame):
    return [40 + frame, *BOX[1:]]


def coco(name, **changes):
    image, crowd = {"id": 7, "file_name": name, "width": 160, "height": 120}, {"iscrowd": 1, "bbox": [0, 0, 90, 90]}
    annotation = {"image_id": 7, "bbox": BOX, "segmentation": [[1, 2, 3]]}
    return {"images": [image], "annotations": [annotation | changes, annotation | crowd]}


def vid(*tracks):
    edges = "<xmax>72</xmax><xmin>40</xmin><ymax>54</ymax><ymin>30</ymin>"
    things = "".join(f"<object><trackid>{track}</trackid><bndbox>{edges}</bndbox></object>" for track in tracks)
    return f"<annotation>{things}</annotation>"


TRACKS = "frame,target,x,y,w,h,lost\n0,car,40,30,32,24,0\n1,car,9,9,9,9,1\n5,car,45,30,32,24,0\n2,../b,42,30,32,24,0\n"
SNIPPET = "VID/train/ILSVRC2015_VID_train_0000/s"
VID = {f"ILSVRC2015/Data/{SNIPPET}/{frame:06}.JPEG": None for frame in range(5)} | {
    f"ILSVRC2015/Annotations/{SNIPPET}/{frame:06}.xml": vid(*tracks)
    for frame, tracks in enumerate([(), (0,), (1,), (0, 1), ()])
}
YOUTUBE = {
    "videos/AAB6lO-XiKE.mp4": 40,
    "yt_bb_detection_train.csv": "gone,0,0,person,0,present,0.1,0.2,0.1,0.2\n"
    "AAB6lO-XiKE,1000,23,car,0,present,0.3125,0.5125,0.25,0.45\n"
    "AAB6lO-XiKE,2000,23,car,0,absent,-1,-1,-1,-1\n"
    "AAB6lO-XiKE,3003,23,car,0,present,0.4375,0.6375,0.25,0.45\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.MP4": 50, "A.csv": "Frame;X;Y;W;H\n45;85;30;32;24\n;;;;\n2;42;30;32;24\n"}, {"a": {2: at(2), 45: at(45)}}),
        ({"a.mp4": 9, "a.csv": "note,height,width,x,y,Frame ID\nok,24,32,42,30,2\ngone,,,,,3"}, {"a": {2: at(2)}}),
        ({"a.mp4": 2, "a.csv": "frame,x,y,w,h\n1,40,30,32,24\n2,41,30,32,24\n"}, {"a": {0: at(0), 1: at(1)}}),
        ({"a.mp4": 9, "a.tracks.csv": TRACKS}, {"a-car": {0: at(0), 5: at(5)}, "a-___b": {2: at(2)}}),
        (VID, {"s-0": {1: BOX, 3: BOX}, "s-1": {2: BOX, 3: BOX}}),
        (YOUTUBE, {"AAB6lO-XiKE-23-0": {10: at(10), 30: at(30)}}),
    ],
    ids=["sparse", "with notes", "counted from 1", "track file", "ImageNet VID", "YouTube-BB"],
)
@pytest.mark.slow
def test_labels_land_on_their_frames(tmp_path, files, expected):
    assert labelled(make(tmp_path, files)) == expected
    store = pytest.importorskip("pitviper.training.footage")
    for sequence in survey([tmp_path])[0].sequences:
        instances = store.Store(256, 1).frames(*store.clips_of(sequence, None), range)
        assert len(instances) == len(expected[sequence.name])
        for instance in instances:
            rows, columns = np.nonzero(instance.image[..., 1] > 128)
            assert (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1) == pytest.approx(
                instance.box, abs=1.1
            )


ROW = "3 0.35 0.35 0.2 0.2"


@pytest.mark.parametrize(
    "files",
    [
        {"images/a.jpg": None, "images/empty.jpg": None, "labels/a.txt": ROW, "labels/classes.txt": "car"},
        {
            "images/train/a.jpg": None,
            "labels/train/a.txt": ROW + " 0.9",
            "images/val/b.jpg": None,
            "labels/val/b.txt": ROW,
        },
        {"train/images/a.jpg": None, "train/labels/a.txt": "0 0.25 0.25 0.45 0.3 0.3 0.45"},
        {"a.PNG": None, "a.txt": ROW},
        {"obj_train_data/a.png": None, "obj_train_data/a.txt": ROW, "obj.names": "car", "train.txt": "a.png"},
        {
            "train2017/a.jpg": None,
            "annotations/instances_train2017.json": coco("a.jpg"),
            "annotations/captions.json": "[",
        },
        {"train/a.jpg": None, "train/_annotations.coco.json": coco("a.jpg")},
        {"images/a.jpg": None, "result.json": coco("images\\a.jpg")},
    ],
    ids=["YOLO", "Ultralytics", "polygons", "Darknet", "CVAT", "COCO", "Roboflow", "Label Studio"],
)
def test_stills_as_tools_export_them(tmp_path, files):
    (still,) = survey([make(tmp_path, files)])[0].stills
    assert still.image.stem == "a" and still.boxes.tolist() == [pytest.approx(SHARES)]


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_our_own_exports_are_training_data(tmp_path, kind):
    root = make(tmp_path, {"a.mp4": 9, "a.tracks.csv": TRACKS})
    assert run(f"convert {root}/a.tracks.csv --to {kind} --source {root}/a.mp4 --out {root}/out".split()) == 0
    assert survey([root / "out"])[0].stills[0].boxes.tolist() == [pytest.approx(SHARES)]


BAD = {
    "own/good.mp4": 2,
    "own/good.txt": "40,30,32,24\n41,30,32,24",
    "own/typos.mp4": 3,
    "own/typos.txt": "40,30,32,24\n4O,30,32,24\n\n1,2,3",
    "own/negative.mp4": 1,
    "own/negative.txt": "40,30,-32,24",
    "own/short.mp4": 3,
    "own/short.txt": "40,30,32,24",
    "own/outside.mp4": 3,
    "own/outside.txt": "x,y,w,h\n40,30,32,24\n400,30,32,24\n400,30,32,24",
    "own/late.mp4": 3,
    "own/late.csv": "frame,x,y,w,h\n3,40,30,32,24\n0,40,30,32,24",
    "own/twice.mp4": 3,
    "own/twice.csv": "frame,x,y,w,h\n0,40,30,32,24\n0,40,30,32,24\n1.5,40,30,32,24",
    "own/holed.mp4": 3,
    "own/holed.csv": "frame,x,y,w,h\n0,,30,32,24\n1,40,30,32,24\n2,400,30,32,24",
    "own/narrow.mp4": 1,
    "own/narrow.csv": "frame,x,y,w\n0,40,30,32",
    "own/broken.mp4": "not a video",
    "own/broken.txt": "40,30,32,24",
    "own/frames/1.jpg": None,
    "own/frames/2.jpg": "not a picture",
    "own/frames/groundtruth.txt": "40,30,32,24\n" * 2,
    "yolo/images/a.jpg": None,
    "yolo/labels/a.txt": f"0 56 42 32 24\n{ROW}\n0 0.5 0.5 -0.2 0.2",
    "yolo/labels/stray.txt": ROW,
    "coco/sizes.json": coco("a.jpg", bbox=[1, 2, 3]),
    "coco/ids.json": coco("a.jpg", image_id=8),
    "coco/missing.json": coco("b.jpg"),
    "coco/cut.json": '{\n"images": [',
}
TOLD = [
    "typos.txt, line 2: expected 4 numbers",
    "typos.txt, line 4: expected 4 numbers",
    "negative.txt, line 1: a box needs",
    "short.txt has 1 rows for 3 frames",
    "outside.txt, lines 3 to 4: outside the 160x120 picture",
    "late.csv, line 2: there is no frame 3",
    "twice.csv, line 3: frame 0 has a box already",
    "twice.csv, line 4: a frame is a whole number",
    "holed.csv, line 2: expected 5 numbers",
    "holed.csv, line 4: outside",
    "narrow.csv, line 1: the columns must be frame, x, y, w, h, and h is not there",
    "broken.mp4 as a video",
    "2.jpg as an image",
    "a.txt, line 1: YOLO boxes are shares",
    "a.txt, line 3: YOLO boxes are shares",
    "stray.txt has no picture",
    "sizes.json, annotations[0]: bbox",
    "ids.json, annotations[0]: no image has the id 8",
    "missing.json: the picture b.jpg",
    "cut.json, line 2: not valid JSON",
]


def test_every_problem_is_listed_and_the_rest_is_kept(tmp_path):
    problems, folders = Problems(), [make(tmp_path, BAD) / name for name in ("own", "yolo", "coco")]
    own, *_ = survey(folders, problems)
    assert [sum(told in line for line in problems.lines) for told in TOLD] == [1] * len(TOLD)
    assert len(problems.lines) == len(TOLD)
    assert {one.name: int(one.present.sum()) for one in own.sequences} == {"good": 2, "frames": 2} | dict.fromkeys(
        ["outside", "typos", "twice", "holed"], 1
    )


@pytest.mark.filterwarnings("ignore::pitviper.InputWarning")
@pytest.mark.slow
def test_the_command_stops_at_problems_unless_told_to_skip_them(tmp_path, capsys):
    pytest.importorskip("torch")
    command = ["train", str(make(tmp_path, BAD) / "own"), "--from", "hift", "--out", str(tmp_path / "out"), "--check"]
    assert run(command) == 2
    *listed, last = capsys.readouterr().err.splitlines()
    assert len(listed) == 13 and "13 problems" in last and not (tmp_path / "out").exists()
    assert run([*command, "--skip-bad"]) == 0


def test_whole_videos_are_held_out_with_all_their_targets(tmp_path):
    two = TRACKS + "3,../b,43,30,32,24,0\n"
    make(tmp_path, {f"{name}.tracks.csv": two for name in range(10)} | {"0.mp4": 6})
    for name in range(1, 10):
        shutil.copy(tmp_path / "0.mp4", tmp_path / f"{name}.mp4")
    (trained,), (held,) = hold_out(survey([tmp_path]), 0.2)
    assert (len(trained.sequences), len(held.sequences)) == (16, 4)
    assert not {one.source for one in trained.sequences} & {one.source for one in held.sequences}
    assert hold_out([held], 0.2) == ([held], [])


@pytest.mark.slow
def test_a_thermal_camera_with_another_view_is_laid_on_the_visible_one(tmp_path):
    store = pytest.importorskip("pitviper.training.footage")
    make(tmp_path, {"visible/0.png": None, "thermal/0.png": None, "groundtruth.txt": "40,30,32,24"})
    Image.fromarray(picture()[20:70:2, 20:120:2, 0] * np.uint16(9) + 7000).save(tmp_path / "thermal/0.png")
    with pytest.raises(InputError, match="give an alignment"):
        survey([tmp_path])
    make(tmp_path, {"alignment.json": {"homography": [[2, 0, 20], [0, 2, 20], [0, 0, 1]]}})
    (instance,) = store.Store(256, 1).frames(*store.clips_of(*survey([tmp_path])[0].sequences, None), range)
    assert (
        (instance.image[..., 0] > 128) != (instance.image[..., 3] > 128)
    ).sum() < 0.1 * instance.box.w * instance.box.h


@pytest.mark.slow
def test_the_cache_is_bounded_and_a_picture_that_breaks_later_is_passed_over(tmp_path):
    store = pytest.importorskip("pitviper.training.footage")
    make(tmp_path, {f"{name}.{kind}": content for name in range(30) for kind, content in (("png", None), ("txt", ROW))})
    stills, kept = survey([tmp_path])[0].stills, store.Store(256, 0.0005)
    assert [len(kept.still(still)) for still in stills] == [1] * 30
    for still in stills:
        still.image.write_text("overwritten")
    with pytest.warns(InputWarning, match="training goes on without it"):
        assert [len(kept.still(still)) for still in stills[::-1]] == [1] * 6 + [0] * 24


@pytest.mark.slow
def test_long_videos_are_decoded_a_few_pieces_at_a_time(tmp_path, monkeypatch):
    footage = pytest.importorskip("pitviper.training.footage")
    monkeypatch.setattr("pitviper.training.footage.PIECE_LABELS", 2)
    monkeypatch.setattr(footage, "OPEN_PIECES", 3)
    make(tmp_path, {"a.mp4": 40, "a.txt": "\n".join(",".join(map(str, at(frame))) for frame in range(40))})
    pool, rng = footage.Footage(survey([tmp_path])).clips, np.random.default_rng(0)
    assert len({pool.draw(rng, 0)[0].frame // 2 for _ in range(50)}) == 3
    assert len({pool.draw(rng, serial)[0].frame // 2 for serial in range(0, 20 * footage.PIECE_PAIRS, 16)}) == 20


def test_of_the_studios_exports_only_each_videos_newest_is_taken(tmp_path):
    files = {"a.mp4": 3, "a-exports/a.yolo/images/0.jpg": None, "a-exports/a.yolo/labels/0.txt": "0 .5 .5 .2 .2"}
    for name in ("a-exports/a.training", "a-exports/a.training-2", "a-exports/a.training-10", "b-exports/b.training"):
        files |= {f"{name}/video.mp4": 3, f"{name}/groundtruth.csv": "40,30,32,24\n" * 3}
    make(tmp_path, files)
    found = [[one.name for one in source.sequences] for source in survey([tmp_path, tmp_path / "a-exports"])]
    assert found == [["a.training-10", "b.training"], ["a.training-10"]]
    with pytest.warns(InputWarning, match=r"exported again, as a\.training-10"):
        survey([tmp_path / "a-exports/a.training"])
