"""Each benchmark's layout in miniature. An image's grey level is its number, which shows the frames that are read."""

import shutil

import numpy as np
import pytest
from PIL import Image

from pitviper import InputError, InputWarning
from pitviper.datasets.benchmarks import open_benchmark, training_split

ROWS = "5,6,7,8\n" * 3


def make(root, files):
    """A text, or a range of images, for each path."""
    for name, content in files.items():
        path = root / name
        (path.parent if isinstance(content, str) else path).mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        for number in () if isinstance(content, str) else content:
            Image.new("L", (16, 16), number % 256).save(path / f"{number:06}.png")
    return root


def flags(count, *set_at):
    return ",".join(str(int(place in set_at)) for place in range(count))


def paired(folder, *truths):
    return {f"{folder}/visible": range(3), f"{folder}/infrared": range(3)} | {f"{folder}/{one}": ROWS for one in truths}


def got10k(folder):
    labels = {f"{folder}/cover.label": "8\n0\n3\n", f"{folder}/meta_info.ini": "[METAINFO]\nresolution: (16, 16)"}
    return labels | {folder: range(3), f"{folder}/groundtruth.txt": ROWS}


def lasot(folder):
    labels = {f"{folder}/full_occlusion.txt": "0,1,0", f"{folder}/out_of_view.txt": "0,0,0"}
    return labels | {f"{folder}/img": range(3), f"{folder}/groundtruth.txt": ROWS}


def vtuav(folder):
    truths = {f"{folder}/{camera}.txt": "5 6 7 8\n" * 3 for camera in ("rgb", "ir")}
    return truths | {f"{folder}/rgb": range(23), f"{folder}/ir": range(23)}


UAV = {
    "UAV123/anno/UAV123/car16_2.txt": ROWS,
    "UAV123/anno/UAV123/att/car16_2.txt": flags(12, 2),
    "UAV123/anno/UAV20L/car16.txt": ROWS,
    "UAV123/data_seq/UAV123/car16": range(1, 420),
}
GOT = got10k("val/GOT-10k_Val_000001") | got10k("train/GOT-10k_Train_000001")
LASOT = lasot("cat/cat-1") | lasot("train/train-2") | {"testing_set.txt": "cat-1\n"}
THREE_TRUTHS = "init.txt", "visible.txt", "infrared.txt"
LASHER = paired("testingset/blackboy", *THREE_TRUTHS) | paired("trainingset/girl", *THREE_TRUTHS)
VTUAV = vtuav("test_ST/test_ST_001/bus_001") | vtuav("test_LT/car_001") | vtuav("train_ST/bike_002")
LAYOUTS = [
    ("UAV123", UAV, "car16_2", 415, "LR"),
    (
        "UAV123@10fps",
        {"anno/UAV123_10fps/car16_2.txt": ROWS, "data_seq/UAV123_10fps/car16": range(1, 150)},
        "car16_2",
        139,
        "",
    ),
    (
        "DTB70",
        {"Gull1/groundtruth_rect.txt": ROWS, "Gull1/img": range(3), "att/gull1.txt": flags(11, 10)},
        "Gull1",
        0,
        "MB",
    ),
    (
        "UAVDT",
        {"kit/anno/S0101_gt.txt": ROWS, "kit/anno/att/S0101_att.txt": flags(9, 3), "UAV-benchmark-S/S0101": range(3)},
        "S0101",
        0,
        "SO",
    ),
    ("OTB", {"David/groundtruth_rect.txt": ROWS, "David/img": range(1, 305)}, "David", 300, ""),
    ("GOT-10k", GOT, "GOT-10k_Val_000001", 0, ""),
    ("LaSOT", LASOT | {"att/cat-1.txt": flags(14, 5)}, "cat-1", 0, "ROT"),
    (
        "GTOT",
        {"a/v": range(3), "a/i": range(3)} | {f"a/groundTruth_{camera}.txt": "5 6 12 14\n" * 3 for camera in "vi"},
        "a",
        0,
        "",
    ),
    ("RGBT210", paired("afterrain", "init.txt"), "afterrain", 0, ""),
    (
        "RGBT234",
        paired("kite4", *THREE_TRUTHS)
        | {"attr_txt/SequencesName.txt": "baby\nkite4", "attr_txt/TC.txt": "0\n1", "attr_txt/BC.txt": "1\n0"},
        "kite4",
        0,
        "TC",
    ),
    ("LasHeR", LASHER | {"AttriSeqsTxt/blackboy.txt": flags(19, 3)}, "blackboy", 0, "HO"),
    ("VTUAV", VTUAV, "bus_001", 0, ""),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "files", "sequence", "first", "attribute"), LAYOUTS, ids=[one[0] for one in LAYOUTS])
def test_a_download_is_recognised_and_read(tmp_path_factory, name, files, sequence, first, attribute):
    benchmark = open_benchmark(make(tmp_path_factory.mktemp("download"), files))
    (found,) = benchmark.sequences
    assert (benchmark.name, found.name, benchmark.attributes) == (name, sequence, attribute.split())
    assert found.truth.tolist() == [[5, 6, 7, 8]] * 3
    assert found.present.tolist() == [True, name not in ("GOT-10k", "LaSOT"), True]
    frames, count = list(found.frames()), 23 if name == "VTUAV" else 3
    assert [(one.index, one.image[0, 0, 0]) for one in frames] == [(i, (first + i) % 256) for i in range(count)]
    assert (frames[0].thermal is not None) == (name in ("GTOT", "RGBT210", "RGBT234", "LasHeR", "VTUAV"))
    assert next(found.frames_at([2])).image[0, 0, 0] == (first + 2) % 256


@pytest.mark.parametrize(("files", "name", "sequence"), [(UAV, "uav20l", "car16"), (VTUAV, "VTUAV_LT", "car_001")])
def test_a_download_with_two_benchmarks_gives_the_one_named(tmp_path, files, name, sequence):
    assert [one.name for one in open_benchmark(make(tmp_path, files), name).sequences] == [sequence]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("files", "sequence"), [(GOT, "GOT-10k_Train_000001"), (LASOT, "train-2"), (LASHER, "girl"), (VTUAV, "bike_002")]
)
def test_training_gets_the_training_split(tmp_path_factory, files, sequence):
    assert [one.name for one in training_split(make(tmp_path_factory.mktemp("download"), files)).sequences] == [
        sequence
    ]


def test_training_on_a_test_benchmark_is_warned_of_and_gets_its_labelled_frames(tmp_path_factory):
    store = pytest.importorskip("pitviper.training.footage")
    root = make(tmp_path_factory.mktemp("download"), vtuav("test_ST/bus_001"))
    with pytest.warns(InputWarning, match="must not be scored"):
        (sequence,) = training_split(root).sequences
    shots = store.Store(256, 1).frames(*store.clips_of(sequence, None), range)
    assert [np.median(shot.image[..., 0]) for shot in shots] == [0, 10, 20]


def test_otbs_folders_with_two_targets(tmp_path):
    names = "Jogging/groundtruth_rect.1.txt", "Jogging/groundtruth_rect.2.txt", "Human4/groundtruth_rect.2.txt"
    root = make(tmp_path / "OTB100", dict.fromkeys(names, ROWS) | {"Human4/groundtruth_rect.1.txt": ""})
    assert [one.name for one in open_benchmark(root).sequences] == ["Human4", "Jogging-1", "Jogging-2"]


def test_own_footage_as_people_lay_it_out(tmp_path, clip):
    files = {"a/img": range(3), "a/groundtruth_rect.txt": ROWS, "a/Attributes.txt": "Night, small\n"}
    files |= {"b": range(3), "b/labels.CSV": "frame;x;y;w;h\n1;5;6;7;8\n2;5;6;7;8\n3;5;6;7;8", "notes/readme.txt": "hi"}
    make(tmp_path, files | {"c.txt": ROWS, "d/GroundTruth.txt": "5,6,12,6,12,14,5,14\n" * 3})
    for name in ("C.MP4", "d/DJI_0001.MOV"):
        shutil.copy(clip, tmp_path / name)
    benchmark = open_benchmark(tmp_path)
    assert {one.name: one.source.name for one in benchmark.sequences} == {
        "C": "C.MP4",
        "a": "img",
        "b": "b",
        "d": "DJI_0001.MOV",
    }
    assert all(one.truth.tolist() == [[5, 6, 7, 8]] * 3 for one in benchmark.sequences)
    assert (benchmark.convention, benchmark.attributes) == ("drop-absent", ["night", "small"])


def test_own_footage_that_could_be_misread(tmp_path, clip):
    files = {"a": range(3), "a/thermal": range(3), "a/groundtruth.txt": "id,x,y,w,h\n" + "9,5,6,7,8\n" * 3}
    make(tmp_path, files | {"b/video.txt": ROWS, "c/rgb.txt": ROWS, "c/ir.txt": ROWS, "d/img": range(3)})
    for name in ("b/video.mp4", "c/rgb.mp4", "c/ir.mp4"):
        shutil.copy(clip, tmp_path / name)
    with pytest.warns(InputWarning, match="left out: d$"):
        sequences = open_benchmark(tmp_path).sequences
    found = [(one.name, one.source.name, one.thermal and one.thermal.name) for one in sequences]
    assert found == [("a", "a", "thermal"), ("b", "video.mp4", None), ("c", "rgb.mp4", "ir.mp4")]
    assert sequences[0].truth[0].tolist() == [5, 6, 7, 8]


def test_contents_outrank_the_name_of_a_folder_above(tmp_path):
    assert open_benchmark(make(tmp_path / "lasher/data", paired("kite4", *THREE_TRUTHS))).name == "RGBT234"
    assert open_benchmark(make(tmp_path / "lasher/own", paired("girl", *THREE_TRUTHS))).name == "LasHeR"


def test_a_missing_image_of_a_shared_folder_is_noticed(tmp_path):
    (make(tmp_path, UAV) / "UAV123/data_seq/UAV123/car16/000007.png").unlink()
    with pytest.raises(InputError, match="lacks some of its images 1 to 417"):
        next(open_benchmark(tmp_path).sequences[0].frames())


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"a": range(2)}, None, "groundtruth.txt .* or one of UAV123"),
        ({"a/groundtruth.txt": ROWS}, "gtot", "not GTOT: expected files like groundTruth_v.txt"),
        ({"a/groundtruth.txt": ROWS}, "vot", "must be one of"),
        ({"a/groundtruth.txt": "x1,y1,x2,y2\n" + ROWS}, None, "line 1: the columns must be x, y, w, h"),
        ({"a/groundtruth.txt": "cx,cy,w,h\n" + ROWS}, None, "line 1: the columns must be x, y, w, h"),
        ({"a/groundtruth.txt": "7,5,6,7,8\n" * 2}, None, "five numbers a row"),
        ({"a/groundtruth.txt": ""}, None, "holds no boxes"),
        ({"a-b/groundtruth.txt": ROWS, "A_b/groundtruth.txt": ROWS}, None, "the same name"),
        ({"Gull1/groundtruth_rect.txt": ROWS, "att/Gull1.txt": "0,1"}, None, "Gull1.txt has 2 flags, not 11"),
        ({"Gull1/groundtruth_rect.txt": ROWS, "att/Gull2.txt": "0,1"}, None, "cannot read .*Gull1.txt"),
    ],
)
def test_a_wrong_folder_is_told_what_was_expected(tmp_path, files, name, message):
    with pytest.raises(InputError, match=message):
        open_benchmark(make(tmp_path, files), name)


def test_two_downloads_in_one_folder_are_named(tmp_path):
    root = make(tmp_path, UAV | {f"LaSOT/{name}": content for name, content in LASOT.items()})
    with pytest.raises(InputError, match=r"holds LaSOT and UAV123: .*--benchmark"):
        open_benchmark(root)
    assert open_benchmark(root, "lasot").name == "LaSOT"
