import json

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import structural_similarity

pytest.importorskip("torch")

from pitviper import Tracker
from pitviper.analysis.layers import Probe, _tracker, cosine, peak_alignment, ssim
from pitviper.cli import run
from pitviper.nets import weights
from pitviper.runtime.graphs import locate

pytestmark = pytest.mark.slow


def test_the_measures_against_worked_values():
    x, y = np.array([[1.0, 0], [0, 0]]), np.array([[0.5, 0], [0, 1]])
    # Means 1/4 and 3/8, variances 3/16 and 11/64, covariance 1/32.
    assert ssim(x, y) == pytest.approx((0.1876 * 0.0634) / (0.203225 * 0.360275))
    assert cosine(x, y) == pytest.approx(1 / 5**0.5)
    assert peak_alignment(x, y) == pytest.approx(0.5)
    wide = np.arange(12.0).reshape(3, 4)
    assert peak_alignment(wide, wide[:, ::-1]) == pytest.approx(1 - 3 / 5)
    assert [measure(y, y) for measure in (ssim, peak_alignment, cosine)] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("seed", range(5))
def test_ssim_against_scikit_image_with_one_window(seed):
    x, noise = np.random.default_rng(seed).random((2, 15, 15)) ** 4
    y = 0.6 * x + 0.4 * noise
    assert ssim(x, y) == pytest.approx(
        structural_similarity(x, y, win_size=15, data_range=1, use_sample_covariance=False)
    )


def test_layers_writes_its_tables_and_plots_even_when_a_later_sequence_is_bad(flown, tmp_path, capsys):
    for name, rows in (("a$_$", 6), ("b", 5)):
        for camera, channels in (("visible", np.s_[::-1]), ("thermal", 2)):
            (tmp_path / name / camera).mkdir(parents=True)
            for index, image in enumerate(flown[0][:6]):
                Image.fromarray(image[..., channels]).save(tmp_path / name / camera / f"{index}.jpg")
        np.savetxt(tmp_path / name / "groundtruth.txt", flown[1][:rows])
    assert run(["layers", str(tmp_path), "--out", str(tmp_path / "out"), "--tau", "0", "--tau", "1"]) == 2
    printed = capsys.readouterr()
    assert "5 rows for 6 frames" in printed.err
    assert "| peak alignment |" in printed.out
    report = json.loads((tmp_path / "out/layers.partial/layers.json").read_text())
    first, *_, last = report["layers"]
    assert (report["sequences"], report["frames"], last["layer"]) == (["a$_$"], 6, 4)
    assert 0.5 < first["ssim"] < last["ssim"] == pytest.approx(1)
    assert report["success"] > 0.7
    assert [one["exits"] for one in report["sweep"][::2]] == [{"1": 1, "2": 0, "4": 0}, {"1": 0, "2": 0, "4": 1}]
    assert all(
        Image.open(tmp_path / f"out/layers.partial/{name}.png").width > 600
        for name in ("layers", "exits", "score-maps")
    )


def test_the_probe_is_the_network_and_leaves_out_the_layer_named(flown):

    def scores(tracker):
        tracker.init(flown[0][0], flown[1][0])
        tracker.update(flown[0][5])
        return tracker.score_map

    network = weights.load_network(locate("adtrack") / weights.FILE_NAME)
    whole = Probe("adtrack", network)
    assert scores(_tracker(whole)) == pytest.approx(scores(Tracker("adtrack", tau=1)), abs=0.1)
    ((_, maps),) = whole.seen
    assert np.array_equal(scores(_tracker(Probe("adtrack", network, 4))), maps[2])
    assert not np.array_equal(maps[2], maps[3])
