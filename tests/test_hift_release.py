"""`hift-paper` against the authors' network. Their real checkpoint is not used: the weights are seeded."""

import json
import zlib

import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

import onnx

import pitviper
from pitviper.cli import run
from pitviper.nets import weights
from pitviper.nets.pretrained import import_release
from pitviper.runtime.graphs import Graphs
from pitviper.runtime.manifest import read_manifest
from pitviper.training import packaging

pytestmark = pytest.mark.slow

SMALL_GAIN = ("backbone.layer1.0.weight", *(f"grader.conv{index}.0.weight" for index in (1, 2, 3)))
TEMPLATE, SEARCH = (
    np.random.RandomState(seed).uniform(0, 255, (1, 3, size, size)).transpose(0, 2, 3, 1).astype(np.float32)
    for seed, size in ((1, 127), (2, 287))
)


def seeded(name, shape):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    if len(shape) > 1:
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:])) / (128 if name in SMALL_GAIN else 1)
    elif name.endswith(("weight", "running_var", "gamma")):
        values = rng.uniform(0.5, 1.5, shape)
    else:
        values = 0.05 * rng.standard_normal(shape)
    return torch.tensor(values, dtype=torch.float32)


@pytest.fixture(scope="module")
def state(reference):
    return {name: seeded(name, shape) for name, shape in json.loads((reference / "keys.json").read_text()).items()}


@pytest.fixture(scope="module")
def checkpoint(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("release") / "general_model.pth"
    torch.save({"epoch": 70, "state_dict": {f"module.{name}": value for name, value in state.items()}}, path)
    return path


@pytest.fixture(scope="module")
def exported(checkpoint):
    folder = checkpoint.parent / "model"
    assert run(["export", "hift-paper", "--checkpoint", str(checkpoint), "--out", str(folder)]) == 0
    return folder


@torch.no_grad()
def predict(network, template, search):
    return network.predict(torch.tensor(search), network.embed_template(torch.tensor(template), None))[0]


def test_all_eight_arrays_match_the_authors(checkpoint, reference):
    network, found = import_release(checkpoint), {}
    for name, module in zip(("m3", "m4", "m5"), network.similarity.convs, strict=True):
        module.register_forward_hook(lambda _, __, value, name=name: found.update({name: value}))
    for name in ("encoder", "decoder"):
        module = getattr(network.transformer, name)
        module.register_forward_hook(lambda _, __, value, name=name: found.update({name: value.transpose(0, 1)}))
    heads = predict(network, TEMPLATE, SEARCH)._asdict()
    expected = np.load(reference / "expected.npz")
    assert set(found | heads) == set(expected)
    for name, value in (found | heads).items():
        np.testing.assert_allclose(value.numpy(), expected[name], rtol=0, atol=1e-4, err_msg=name)


def test_a_batch_gives_what_its_samples_give_alone(checkpoint):
    network = import_release(checkpoint)
    templates, searches = (np.concatenate([crop, 0.7 * crop[:, ::-1]]) for crop in (TEMPLATE, SEARCH))
    together = predict(network, templates, searches)
    assert (together.loc[0] - together.loc[1]).abs().max() > 0.01
    for index in (0, 1):
        for joint, alone in zip(together, predict(network, templates[[index]], searches[[index]]), strict=True):
            torch.testing.assert_close(joint[index], alone[0], rtol=0, atol=1e-4)


def test_the_exported_graphs_match_the_authors(exported, reference):
    known = {"template": TEMPLATE, "search": SEARCH}
    for name in ("template.onnx", "stage1.onnx"):
        model = onnx.load(exported / name)
        model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # the reference's are not bytes
        session = onnxruntime.InferenceSession(model.SerializeToString())
        values = session.run(None, {value.name: known[value.name] for value in session.get_inputs()})
        known |= {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}
    expected = np.load(reference / "expected.npz")
    for name in ("cls1", "cls2", "loc"):
        np.testing.assert_allclose(known[name], expected[name], rtol=0, atol=1e-3, err_msg=name)
    odds = np.exp(expected["cls1"][0])
    assert known["scores"][0] == pytest.approx((odds[1] / odds.sum(0) + expected["cls2"][0, 0]) / 2, abs=1e-3)


def test_the_folder_tracks_with_the_papers_crops_and_constants(exported, monkeypatch):
    manifest = read_manifest(exported)
    assert (manifest.penalty.strength, manifest.tuning.window, manifest.tuning.size_rate) == (0.08, 0.42, 0.3)
    first, crops, exits = np.full((400, 600, 3), (10, 60, 200), np.uint8), [], Graphs.exits
    first[:, :60] = 110, 160, 100
    monkeypatch.setattr(Graphs, "exits", lambda self, crop, feed: crops.append(crop[0]) or exits(self, crop, feed))
    tracker = pitviper.Tracker(exported)
    tracker.init(first, (0, 190, 60, 20))
    result = tracker.update(np.zeros_like(first))
    # sqrt(100 * 60) pixels make 127, so the picture starts 30 * 1.64 pixels left of each crop's middle.
    for crop, edge in ((tracker.templates[0], 14), (crops[0], 94)):
        assert crop[60, edge - 2].tolist() == [20, 70, 190]
        assert crop[60, edge + 2].tolist() != [20, 70, 190]
    assert (tracker.score_map.shape, crops[0].shape) == ((11, 11), (287, 287, 3))
    assert min(result.box[2:]) >= 10
    assert 0 <= result.score <= 1
    assert weights.load_network(exported / weights.FILE_NAME).settings.shuffle


def test_int8_keeps_the_scores(checkpoint, exported, folders, flown, tmp_path, monkeypatch):
    monkeypatch.setattr(packaging, "CALIBRATION_PAIRS", 6)
    options = ["--checkpoint", str(checkpoint), "--precision", "INT8", "--calibrate", str(folders[2])]
    assert run(["export", "hift-paper", *options, "--out", str(tmp_path)]) == 0
    trackers = [pitviper.Tracker(folder) for folder in (exported, tmp_path)]
    for tracker in trackers:
        tracker.init(flown[0][0], flown[1][0])
        tracker.update(flown[0][3])
    assert np.corrcoef([tracker.score_map.ravel() for tracker in trackers])[0, 1] > 0.97
    assert (tmp_path / "stage1.onnx").stat().st_size < 0.35 * (exported / "stage1.onnx").stat().st_size


def test_bare_weights_in_the_old_format_import_too(state, checkpoint, tmp_path):
    torch.save(state, tmp_path / "bare.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(*(import_release(path).state_dict() for path in (tmp_path / "bare.pth", checkpoint)))


def refusal(path, capsys):
    assert run(["export", "hift-paper", "--checkpoint", str(path), "--out", str(path.parent / "out")]) == 2
    assert not (path.parent / "out").exists()
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_wrong_tensors_are_refused_by_name(state, tmp_path, capsys):
    changed = state | {"neck.weight": torch.ones(1), "grader.cls1.bias": torch.ones(3)}
    changed["grader.cls2.bias"] = torch.tensor([torch.nan])
    del changed["grader.conv3.0.weight"]
    torch.save(changed, tmp_path / "c.pth")
    assert refusal(tmp_path / "c.pth", capsys).endswith(
        "missing: grader.conv3.0.weight; extra: neck.weight; misshapen: grader.cls1.bias ([3], not [2]); "
        "not finite: grader.cls2.bias"
    )


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_file_that_is_no_checkpoint_is_refused_and_runs_nothing(tmp_path, capsys):
    path = tmp_path / "c.pth"
    assert "is not a file" in refusal(path, capsys)
    for stored, message in (({"state_dict": Toucher(tmp_path / "ran")}, "could run code"), ([1], "holds no weights")):
        torch.save(stored, path)
        assert message in refusal(path, capsys)
    assert not (tmp_path / "ran").exists()
    for content in (path.read_bytes()[:200], b"", b"<html>Quota exceeded</html>"):
        path.write_bytes(content)
        assert "not a whole PyTorch checkpoint" in refusal(path, capsys)
