import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitviper import InputError, InputWarning
from pitviper.evaluation.results import find_result_sets, read_track
from pitviper.tables import read_table

SEQUENCES = ["car1", "car1_s", "Jogging-1"]


def make(root, *patterns, names=SEQUENCES):
    for path in (root / pattern.replace("*", name) for pattern in patterns for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("0.5\n0.5\n" if "time" in path.name or "score" in path.name else "1,2,3,4\n5,6,7,8\n")
    return root


def found(root, names=SEQUENCES):
    return {one.name: [path.name for path in one.files["car1"]] for one in find_result_sets(root, names)}


def test_files_are_found_whatever_surrounds_the_names(tmp_path):
    make(tmp_path, "a/*.txt", "a/*_time.txt", "b/SCA_*.TXT", "c/small/*_c.csv", "c/large/*_c.csv", "a/._*.txt")
    make(tmp_path, "g/*/*_001.txt", "g/*/*_002.txt", "g/*/*_time.txt", "all/*_ECO.txt", "all/*_ECO_HC.txt")
    assert found(tmp_path) == {
        "a": ["car1.txt"],
        "b": ["SCA_car1.TXT"],
        "c/small": ["car1_c.csv"],
        "c/large": ["car1_c.csv"],
        "g": ["car1_001.txt", "car1_002.txt"],
        "all/ECO": ["car1_ECO.txt"],
        "all/ECO_HC": ["car1_ECO_HC.txt"],
    }
    assert found(tmp_path / "b") == {"b": ["SCA_car1.TXT"]}
    assert found(tmp_path / "all", ["car1"]) == {"ECO": ["car1_ECO.txt"], "ECO_HC": ["car1_ECO_HC.txt"]}


def test_trackers_and_sequences_whose_names_hold_each_other(tmp_path):
    make(tmp_path, "flat/*.txt", "flat/*_time.txt", "flat/*_DCF.txt", "flat/*_CSR-DCF.txt")
    result_sets = find_result_sets(tmp_path / "flat", SEQUENCES)
    assert {one.name: one.tracks("car1")[0].fps for one in result_sets} == {"flat": 2, "DCF": None, "CSR-DCF": None}
    make(tmp_path, "a/*.txt", names=["car1_s"])
    with pytest.raises(InputError, match=r"for car1;"):
        find_result_sets(tmp_path / "a", ["car1"], SEQUENCES)


def test_results_of_another_benchmark_are_left_out_with_a_warning(tmp_path):
    names = ["car1", *"abcdefg"]
    make(make(tmp_path, "ours/T/*.txt", names=names), "other/T/*.txt", names=["car1", *"mnopqrs"])
    with pytest.warns(InputWarning, match="other/T is left out"):
        assert found(tmp_path, names) == {"ours/T": ["car1.txt"]}


def test_our_own_track_files_are_results_too(tmp_path):
    (tmp_path / "a.csv").write_text(
        "frame,time,target,x,y,w,h,score,lost,depth\n1,0,a,1,2,3,4,0.5,0,1\n2,0,a,1,2,3,4,0,1,1"
    )
    track = read_track(tmp_path / "a.csv")
    np.testing.assert_array_equal(np.c_[track.boxes, track.scores], [[1, 2, 3, 4, 0.5], [np.nan] * 5])
    assert track.frames.tolist() == [1, 2]


@pytest.mark.parametrize(
    "patterns",
    [
        ("*.txt", "times/*_time.txt", "scores/*_score.txt"),
        ("*.txt", "*_time.txt", "*_object_presence_scores.txt"),
        ("*/*_001.txt", "*/*_time.txt", "scores/*_score.txt"),
    ],
)
def test_times_and_scores_beside_the_boxes(tmp_path, patterns):
    (result_set,) = find_result_sets(make(tmp_path, *patterns, names=["CAR1", "car1_s", "jogging.1"]), SEQUENCES)
    (track,) = result_set.tracks("Jogging-1")
    assert (track.boxes.tolist(), track.scores.tolist(), track.fps) == ([[1, 2, 3, 4], [5, 6, 7, 8]], [0.5, 0.5], 2)


def test_missing_and_doubled_files_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"holds no results: .* car1\.txt"):
        found(tmp_path)
    make(tmp_path, "a/*.txt", names=["car1_s", "Jogging-1"])
    with pytest.raises(InputError, match=r"no result of a for car1;"):
        found(tmp_path)
    make(tmp_path, "a/*.txt", "a/*.csv")
    with pytest.raises(InputError, match="for the same sequence"):
        found(tmp_path)


def test_matlab_files(tmp_path):
    io, path, boxes = pytest.importorskip("scipy.io"), tmp_path / "a.mat", np.array([[1, 2, 3, 4], [5, 6, 7, 8]])
    cell = np.array([{"res": boxes.astype(np.uint8), "type": "rect", "fps": 25.0}], object)
    for stored, fps in (({"results": cell}, 25), ({"results": cell[0]}, 25), ({"anything": boxes}, None)):
        io.savemat(path, stored)
        assert (read_track(path).boxes.tolist(), read_track(path).fps) == (boxes.tolist(), fps)
    io.savemat(path, {"results": {"res": boxes + np.array([[0], [1j]])}})
    np.testing.assert_array_equal(read_track(path).boxes, [boxes[0], [np.nan] * 4])
    for stored, message in (
        ({"res": boxes, "type": "ivtAff"}, "ivtAff"),
        (np.tile(cell, 2), "one run"),
        ("x", "one run"),
    ):
        io.savemat(path, {"results": stored})
        with pytest.raises(InputError, match=message):
            read_track(path)
    path.write_bytes(path.read_bytes()[:140])
    with pytest.raises(InputError, match="is damaged"):
        read_track(path)


@given(st.text("019-+.,eEna N\t\n", max_size=24))
def test_the_fast_reader_agrees_with_the_careful_one(tmp_path_factory, text):
    def outcome(content):
        path.write_text(content)
        try:
            return repr(read_table(path, 1, 2, 3))
        except InputError as error:
            return str(error)

    path = tmp_path_factory.getbasetemp() / "table.txt"
    assert outcome(f"1,2\n{text}\n") == outcome(f"1,2\n{text}\n;")
