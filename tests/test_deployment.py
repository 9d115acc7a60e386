"""Model folders as they are exported, moved and damaged; and what runs them."""

import json
import shutil
import sys
from unittest.mock import Mock

import onnxruntime
import pytest

import pitviper
from pitviper.cli import run
from pitviper.geometry import iou
from pitviper.runtime import providers
from pitviper.runtime.graphs import locate, shipped_names
from pitviper.runtime.manifest import read_manifest


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(locate("hift"), tmp_path / "model")


@pytest.mark.slow
def test_float16_is_checked_against_pytorch_and_tracks(tmp_path, flown, capsys):
    onnx = pytest.importorskip("onnx")
    assert run(["export", "hift", "--precision", "FLOAT16", "--out", str(tmp_path)]) == 0
    assert "scores differ from PyTorch's by 0.00" in capsys.readouterr().err
    kinds = {
        weight.data_type for weight in onnx.load(tmp_path / "stage1.onnx").graph.initializer if len(weight.dims) == 4
    }
    assert kinds == {onnx.TensorProto.FLOAT16}
    tracker = pitviper.Tracker(tmp_path)
    tracker.init(flown[0][0], flown[1][0])
    assert iou(tracker.update(flown[0][3]).box, flown[1][3]) > 0.6


@pytest.mark.slow
def test_graphs_that_differ_from_pytorch_are_not_written(tmp_path, monkeypatch, capsys):
    packaging = pytest.importorskip("pitviper.training.packaging")

    def export_another(network, folder, _):
        for path in locate("hift").glob("*.[oj]*"):
            shutil.copy(path, folder)

    monkeypatch.setattr(packaging, "export_float", export_another)
    assert run(["export", "hift", "--out", str(tmp_path)]) == 2
    assert "too far, so no model is written" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_graphs_have_checksums(name):
    assert sorted(read_manifest(locate(name)).checksums) == sorted(path.name for path in locate(name).glob("*.onnx"))


def test_one_flipped_bit_in_a_graph_is_refused_by_name(copy):
    flip_a_bit(copy / "stage1.onnx")
    with pytest.raises(pitviper.InputError, match=r"stage1\.onnx: it is damaged"):
        pitviper.Model(copy)


@pytest.mark.slow
def test_damaged_weights_are_refused_by_name(copy):
    weights = pytest.importorskip("pitviper.nets.weights")
    weights.save_network(weights.load_network(path := copy / weights.FILE_NAME), path)
    flip_a_bit(path)
    with pytest.raises(pitviper.InputError, match=r"weights\.safetensors is damaged"):
        weights.load_network(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(pitviper.InputError, match=r"weights\.safetensors is missing or damaged"):
        weights.load_network(path)


def test_a_manifest_cannot_name_a_file_outside_its_folder(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"template_graph": "../model/template.onnx"}))
    with pytest.raises(pitviper.InputError, match="template_graph"):
        pitviper.Model(copy)


@pytest.mark.slow
def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, folders, capsys):
    torch = pytest.importorskip("torch")

    class Trap:
        def __reduce__(self):
            return shutil.rmtree, (str(tmp_path / "kept"),)

    (tmp_path / "kept").mkdir()
    torch.save({"format": 1, "plan": Trap()}, tmp_path / "checkpoint.pt")
    assert run(["train", str(folders[2]), "--from", "hift", "--out", str(tmp_path)]) == 2
    assert "checkpoint.pt holds objects besides tensors" in capsys.readouterr().err
    assert (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ("CUDA", "onnxruntime-gpu"),
        ("tensorrt", "onnxruntime-gpu"),
        ("openvino", "onnxruntime-openvino"),
        ("npu", "one of"),
    ],
)
def test_a_missing_provider_is_an_error(provider, message, clip, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.chdir(tmp_path)
    for command in (["track", str(clip), "--box", "9,9,40,40"], ["bench"], ["export", "hift", "--out", "out"], ["vot"]):
        assert run([*command, "--provider", provider]) == 2
        assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA would start")
def test_a_provider_that_does_not_start_is_an_error(monkeypatch):
    """ONNX Runtime itself goes on with the CPU."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(pitviper.InputError, match="could not start CUDAExecutionProvider"):
        pitviper.Model("hift", provider="cuda")


@pytest.mark.slow
def test_a_crops_bytes_go_to_the_first_int8_convolution_as_they_are(tmp_path, monkeypatch):
    torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")
    from pitviper.nets.common import SlimStem
    from pitviper.nets.export import write_graph
    from pitviper.training import packaging

    torch.manual_seed(0)
    stem, feed = SlimStem().eval(), {"crop": torch.randint(256, (1, 32, 32, 3), dtype=torch.uint8)}
    write_graph(stem, stem, feed, ("fine", "coarse"), direct := tmp_path / "direct.onnx")
    scaled, feed = shutil.copy(direct, tmp_path / "scaled.onnx"), {"crop": feed["crop"].numpy()}
    packaging._quantise_graph(direct, [feed])
    monkeypatch.setattr(packaging, "_without_rescaling", lambda model: model)
    packaging._quantise_graph(scaled, [feed])
    assert [node.op_type for node in onnx.load(direct).graph.node[:2]] == ["Transpose", "QLinearConv"]
    first, second = (onnxruntime.InferenceSession(path).run(["coarse"], feed)[0] for path in (direct, scaled))
    assert first.any()
    assert (first == second).all()


@pytest.fixture
def load_libraries(monkeypatch):
    """With a mock of an ONNX Runtime that has every provider."""
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [one[0][0] for one in providers.PROVIDERS.values()]
    )
    providers._load_libraries.cache_clear()
    yield providers.providers_for
    providers._load_libraries.cache_clear()


@pytest.mark.parametrize(("provider", "told"), [("CUDA", "loaded\n"), ("tensorrt", "loaded\n"), ("cpu", "")])
def test_a_mock_of_cuda_from_pip_is_preloaded_once(load_libraries, monkeypatch, capsys, provider, told):
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("loaded"))
    assert load_libraries(provider) == load_libraries(provider)
    assert tuple(capsys.readouterr()) == ("", told)


def test_openvino_on_a_mock_of_windows_gets_its_libraries_or_names_their_package(load_libraries, monkeypatch):
    helper = Mock(**{"add_openvino_libs_to_path.side_effect": [SystemExit("no libraries"), None]})
    monkeypatch.setattr(providers, "sys", Mock(platform="win32"))
    monkeypatch.setitem(sys.modules, "onnxruntime.tools.add_openvino_win_libs", helper)
    with pytest.raises(pitviper.InputError, match="pip install openvino"):
        load_libraries("openvino")
    assert load_libraries("openvino") == ["OpenVINOExecutionProvider"]
    assert helper.add_openvino_libs_to_path.call_count == 2
