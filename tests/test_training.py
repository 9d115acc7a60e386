import os
import shutil
import subprocess
import sys
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")

import pitviper
from pitviper.cli import run
from pitviper.geometry import Box, overlap
from pitviper.nets import weights
from pitviper.nets.adtrack.network import ADTrack
from pitviper.nets.adtrack.settings import ADTrackSettings
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import ExitRule, read_manifest
from pitviper.training import loop, packaging, warps
from pitviper.training.batches import Batches, recordings
from pitviper.training.cameras import record
from pitviper.training.checkpoints import Plan
from pitviper.training.footage import Footage
from pitviper.training.muon import orthogonalise
from pitviper.training.staging import Stager

torch.set_num_threads(1)  # threads that spin for each other crawl on a busy machine
SMALL = ADTrackSettings(width=32, hidden=32, head_channels=16)
SOURCE = weights.load_network(locate("adtrack") / weights.FILE_NAME)


def start(path, steps, **changes):
    return loop.Run(SMALL, SOURCE, Plan(steps, 2, 3e-3, **changes), path, torch.device("cpu"))


@pytest.mark.parametrize("seed", range(8))
def test_a_warped_object_fills_its_box(seed):
    rng, image = np.random.default_rng(seed), np.zeros((300, 400, 3), np.uint8)
    image[100:220, 150:210] = image[180:220, 150:290] = 255
    pose = warps.Pose(*rng.uniform(50, 78, 2), rng.uniform(25, 45), rng.normal(), rng.uniform(0.6, 1.6), 0.1, seed % 2)
    crop, box = warps.view(warps.Shot(image, Box(150, 100, 140, 120), image[..., 0].copy()), pose, 128)
    rows, columns = np.nonzero(crop[..., 0] > 127)
    assert overlap(box, (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)) > 0.88


@pytest.mark.parametrize("chosen", [[0], [1], [2], [0, 1, 2]])
def test_any_mix_of_data_gives_sound_pairs(folders, chosen):
    footage, rng = Footage(folders[index] for index in chosen), np.random.default_rng(0)
    for cameras in (1, 2):
        for pair in recordings(footage, SMALL, 50, cameras == 2, rng):
            assert [crops.shape for crops in pair.templates] == [(cameras, 64, 64, 3)] * 2
            assert (pair.search.shape, len(pair.matchable)) == ((cameras, 128, 128, 3), cameras)
            assert [box.x + box.w / 2 for box in pair.template_boxes] == pytest.approx([32, 32])
            assert min(pair.box[2:]) > 2
            assert 0 < pair.box.x + pair.box.w / 2 < 128


def test_real_thermal_pictures_are_used_in_stills_and_sequences(folders, tmp_path):
    for source, name in ((folders[1], "stills"), (folders[2] / "car", "clip")):
        root = shutil.copytree(source, tmp_path / name)
        (root / "thermal").mkdir()
        if name == "clip":
            (root / "visible").mkdir()
            for image in root.glob("*.jpg"):
                image.rename(root / "visible" / image.name)
        for index in range(6):
            ramp = np.tile(np.linspace(7000, 7300, 240), (180, 1)).astype(np.uint16)
            Image.fromarray(ramp).save(root / f"thermal/{index}.png")
    footage, rng = Footage([tmp_path / "stills", tmp_path / "clip"]), np.random.default_rng(0)
    assert (len(footage.paired), len(footage.boxed)) == (6, 0)
    for pool in (footage.paired, footage.clips):
        heat = pool.draw(rng)[0].image[2:-2, 2:-2, 3].astype(int)
        assert np.ptp(heat, axis=0).max() <= 1
        assert heat[0, -1] - heat[0, 0] > 100


def test_about_half_of_the_paired_recordings_have_a_failing_camera(folders):
    pair = Stager(Footage(folders), 64, 128, np.random.default_rng(0)).pair()._replace(rigid=True)
    rng = np.random.default_rng(0)
    seen = Counter(tuple(record(pair, "both", rng).matchable) for _ in range(150))
    assert set(seen) == {(True, True), (False, True), (True, False)}
    assert 55 < seen[True, True] < 95


def test_the_papers_size_trains_exports_and_tracks(folders, flown, tmp_path):
    """Four of its twelve layers: the export is what takes the time."""
    options = "--network adtrack-paper --set exits=4 --set interactions=3 --steps 2 --batch 1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packaging, "CALIBRATION_PAIRS", 2)
        assert run(["train", str(folders[0]), "--out", str(tmp_path), *options.split()]) == 0
    assert read_manifest(tmp_path).exit == ExitRule(tau=0.75, radius=0, least_score=0)
    tracker, (first, second, *_) = pitviper.Tracker(tmp_path), flown[0]
    tracker.init(first, flown[1][0], thermal=first[..., 2])
    assert tracker.update(second, thermal=second[..., 2]).depth == 4
    assert tracker.update(second).depth == 4
    assert [crop.shape for crop in tracker.templates] == [(128, 128, 3)] * 4
    assert tracker.score_map.shape == (16, 16)


def test_the_cut_off_reaches_every_exit_and_spares_later_blocks(folders):
    assert {loop.cut_off(step, 0, 3) for step in range(40)} == {1, 2, 3}
    network, batch = ADTrack(SMALL), Batches(Footage(folders), SMALL, 2, (0,))[0]
    network(*batch[:3], stages=2)[-1].logits.sum().backward()
    assert [block.norm1.weight.grad is not None for block in network.blocks] == [True, True, False, False]


def test_orthogonalise_evens_out_singular_values():
    matrix = torch.randn(40, 16, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1.5, 16)
    assert torch.linalg.svdvals(orthogonalise(matrix)).tolist() == pytest.approx([1] * 16, abs=0.35)


def test_a_network_learns_a_pair_seen_by_both_cameras(folders, tmp_path, monkeypatch):
    batch = Batches(Footage(folders), SMALL, 2, (0,))[1]
    monkeypatch.setattr(Batches, "__getitem__", lambda *_: batch)
    reports = list(start(tmp_path / "c.pt", 100).train(None))
    assert {len(report.overlaps) for report in reports} == {1, 2, 3}
    assert reports[0].overlaps[0] < 0.4
    assert reports[-1].overlaps[0] > 0.8


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(folders, tmp_path):
    whole, broken = start(tmp_path / "a.pt", 6), start(tmp_path / "b.pt", 6)
    list(whole.train(Footage(folders)))
    list(islice(broken.train(Footage(folders)), 3))
    broken.save()
    resumed = start(tmp_path / "b.pt", 6)
    assert [report.step for report in resumed.train(Footage(folders))] == [4, 5, 6]
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)
    for change, message in (({"seed": 1}, "--seed 0"), ({"start": "x"}, "--from"), ({"folders": ("x",)}, "the data")):
        with pytest.raises(pitviper.InputError, match=message):
            start(tmp_path / "b.pt", 6, **change)


def test_bfloat16_gives_about_the_same_loss(folders, tmp_path, monkeypatch):
    found = []
    for enabled in (False, True):
        monkeypatch.setattr(loop, "has_bfloat16", lambda _, enabled=enabled: enabled)
        found.append(next(start(tmp_path / f"{enabled}.pt", 1).train(Footage(folders))).loss)
    assert found[1] != found[0]
    assert found[1] == pytest.approx(found[0], rel=0.02)


def test_two_processes_pool_their_pairs_and_write_a_folder_that_tracks(folders, flown, tmp_path):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = "--local-addr 127.0.0.1 -m pitviper train --from adtrack --steps 2 --batch 2 --out model"
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    subprocess.run(
        [sys.executable, *launcher.split(), *command.split(), *folders], cwd=tmp_path, env=environment, check=True
    )
    shipped = locate("adtrack") / weights.FILE_NAME
    alone = loop.Run(SOURCE.settings, SOURCE, Plan(2, 2, 5e-4), tmp_path / "c.pt", torch.device("cpu"))
    list(alone.train(Footage(folders)))
    pooled = weights.load_network(tmp_path / "model" / weights.FILE_NAME).head.mix.weight
    moved = (pooled - weights.load_network(shipped).head.mix.weight).norm()
    assert (pooled - alone.network.head.mix.weight).norm() > 0.2 * moved > 0

    tracker = pitviper.Tracker(tmp_path / "model")
    tracker.init(flown[0][0], flown[1][0])
    assert overlap(tracker.update(flown[0][5]).box, flown[1][5]) > 0.7


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("clips/car/groundtruth.txt", "9,9,40,40\n" * 5, "5 rows for 6 frames"),
        ("clips/car/groundtruth.txt", "900,900,40,40\n" * 6, "inside its picture"),
        ("clips/car/masks.npz", "no archive", "an array called masks"),
        ("boxed/labels/0.txt", "0 200 100 40 40", "not pixels"),
    ],
)
def test_bad_footage_is_named_even_from_a_worker(folders, tmp_path, file, content, message):
    root = shutil.copytree(folders[0].parent, tmp_path / "data")
    (root / file).write_text(content)
    with pytest.raises(pitviper.InputError, match=message) as caught:
        list(start(tmp_path / "c.pt", 20).train(Footage([root / file.split("/")[0]]), workers=1))
    assert "\n" not in str(caught.value)


def test_bad_training_input_gets_one_line(folders, tmp_path, capsys):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/manifest.json").write_text("{}")
    for data, options, message in (
        (tmp_path, [], "holds no training data"),
        (folders[0], ["--network", "vit"], "one of adtrack, adtrack-paper"),
        (folders[0], ["--set", "colour=red"], "with a name from stem,"),
        (folders[0], ["--set", "templates=3"], "templates: Input should be less than or equal to 2"),
        (folders[0], ["--set", "interactions=9"], "within the 4 layers"),
        (folders[0], ["--device", "tpu"], "cpu or cuda"),
        (folders[0], ["--from", str(folders[0])], "not a model folder"),
        (folders[0], ["--out", str(tmp_path / "used")], "already holds a model"),
    ):
        assert run(["train", str(data), "--out", str(tmp_path / "new"), *options]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line
    assert not (tmp_path / "new").exists()
