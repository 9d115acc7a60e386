"""The got10k toolkit, and the VOT toolkit's protocol library, driving the tracker."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pitviper
from pitviper.cli import run
from pitviper.media.images import list_images, load_thermal


def own_results(folder, thermal=False, guide=False):
    truth, tracker, paths = (
        np.loadtxt(folder / "groundtruth.txt", delimiter=","),
        pitviper.Tracker(guide=guide),
        list_images(folder),
    )
    frames = [
        (one.image, load_thermal(path) if thermal else None)
        for one, path in zip(pitviper.read(folder), paths, strict=True)
    ]
    first = tracker.init(frames[0][0], truth[0].round(), thermal=frames[0][1])
    return [first, *(tracker.update(image, thermal=heat) for image, heat in frames[1:])]


@pytest.fixture
def got10k_root(folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = np.loadtxt(folders[2] / "car/groundtruth.txt", delimiter=",").round()
    for split, lengths in (("val", (6, 4)), ("test", (6,))):
        names = [f"GOT-10k_{split.title()}_{index:06}" for index in range(len(lengths))]
        for name, length in zip(names, lengths, strict=True):
            (folder := Path("data", split, name)).mkdir(parents=True)
            for index, image in enumerate(list_images(folders[2] / "car")[:length]):
                shutil.copy(image, folder / f"{index:08}.jpg")
            np.savetxt(folder / "groundtruth.txt", truth[: length if split == "val" else 1], delimiter=",")
            (folder / "meta_info.ini").write_text("[METAINFO]\nresolution: (215, 360)")  # it cuts the car
            for label in ("cover", "absence", "cut_by_image"):
                np.savetxt(folder / f"{label}.label", np.arange(length) != 2, "%d")
        Path("data", split, "list.txt").write_text("\n".join(names))
    return Path("data")


@pytest.mark.slow
def test_got10k_drives_the_tracker_and_scores_as_eval_does(got10k_root, folders, monkeypatch):
    experiments = pytest.importorskip("got10k.experiments")
    from pitviper.adapters.got10k import Got10kTracker

    experiment, tracker = experiments.ExperimentGOT10k("data", "val"), Got10kTracker()
    experiment.run(tracker)
    first = Path("results/GOT-10k/pitviper-adtrack/GOT-10k_Val_000000/GOT-10k_Val_000000_001.txt")
    boxes = np.loadtxt(first, delimiter=",")
    np.testing.assert_allclose(boxes, [one.box for one in own_results(folders[2] / "car")], atol=1e-3)

    for repeat in first.parents[1].glob("*/*_001.txt"):
        moved = np.loadtxt(repeat, delimiter=",")
        moved[1:, 0] -= [9, 0, 170, 0, 3][: len(moved) - 1]
        np.savetxt(str(repeat).replace("_001.txt", "_002.txt"), moved, delimiter=",")
    monkeypatch.setattr(experiment, "plot_curves", lambda *_: None)
    theirs = experiment.report([tracker.name])[tracker.name]["overall"]
    assert (
        run(["eval", "data", "--model", "adtrack", "--workers", "1", "--compare", "results/GOT-10k", "--report", "out"])
        == 0
    )
    ours = json.loads(Path("out/scores.json").read_text())["overall"]["trackers"][tracker.name]["measures"]
    assert [ours["success"]["value"], ours["success_50"]["value"]] == pytest.approx(
        [theirs["ao"], theirs["sr"]], abs=1e-6
    )
    assert next(Path("pitviper-results").glob(f"GOT-10k/*/*/{first.name}")).read_text() == first.read_text()


@pytest.mark.slow
def test_got10ks_test_split_is_run_for_its_server(got10k_root, capsys):
    assert run(["eval", "data/test", "--results", "out"]) == 0
    assert "server" in capsys.readouterr().err
    assert np.loadtxt(next(Path("out").glob("*/*/GOT-10k_Test_000000_001.txt")), delimiter=",").shape == (6, 4)
    assert run(["eval", "data/test", "--compare", "out"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("camera", "guided"), [("visible", False), ("both", False), ("visible", True)])
def test_trax_drives_the_tracker(folders, camera, guided, request):
    guide = guided and request.getfixturevalue("guide_weights")
    trax, client = pytest.importorskip("trax"), pytest.importorskip("trax.client")
    expected, found = own_results(folders[2] / "car", camera == "both", guide), []
    command = [sys.executable, "-m", "pitviper", "vot", "--camera", camera, "--guide" if guided else "--no-guide"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        toolkit = client.Client((process.stdin.fileno(), process.stdout.fileno()), log=lambda _: None)
        for path in list_images(folders[2] / "car"):
            images = {channel: trax.FileImage.create(str(path)) for channel in toolkit.channels}
            start = [] if found else [(trax.Rectangle.create(*expected[0].box), {})]
            ((region, properties),), _ = (toolkit.frame if found else toolkit.initialize)(
                images, objects=start, properties={}
            )
            found.append([*region.bounds(), float(properties["confidence"])])
        toolkit.quit()
    assert process.returncode == 0
    np.testing.assert_allclose(found, [[*one.box, one.score] for one in expected], atol=1e-3)
