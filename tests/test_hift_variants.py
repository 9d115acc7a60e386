import json
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pitviper.analysis.ablation import VARIANTS, Trial, chosen_variants, judged
from pitviper.backends.siamese.decoding import peak
from pitviper.cli import run
from pitviper.errors import InputError
from pitviper.geometry import Region, centre, side
from pitviper.nets import weights
from pitviper.nets.common import Truth
from pitviper.nets.hift import PAPER, HiFT, HiFTSettings
from pitviper.runtime.graphs import Graphs, locate, template_inputs
from pitviper.training import loop
from pitviper.training.batches import Batches
from pitviper.training.checkpoints import Plan
from pitviper.training.origin import changed_settings
from pitviper.training.recipe import Recipe

pytestmark = pytest.mark.slow

torch.set_num_threads(1)
SHIPPED, CPU = HiFTSettings(backbone="slim"), torch.device("cpu")
SMALL_PAPER = replace(PAPER, template_size=87, search_size=151, width=32, heads=2, hidden=32)


@pytest.fixture(scope="module")
def sources():
    """Weights for every variant, so that nothing is downloaded. All but the shipped embedding are random."""
    torch.manual_seed(0)
    slim, resnet = HiFT(SHIPPED), HiFT(replace(SHIPPED, backbone="resnet"))
    slim.embedding.load_state_dict(weights.load_network(locate("hift") / weights.FILE_NAME).embedding.state_dict())
    slim.transformer.encoder.modulation.gamma.data.fill_(1)
    return {name: (resnet if name == "resnet" else slim).state_dict() for name in VARIANTS}


@pytest.fixture(scope="module")
def batch(data):
    return Batches(data, SHIPPED, Recipe(batch=3), 0)[1]


def plan(steps, batch):
    return Plan(Recipe(steps=steps, batch=batch, learning_rate=2e-3, warm_up_steps=3))


def test_with_the_same_weights_and_pairs_every_variant_has_its_own_loss(sources, batch):
    found = {}
    for name, variant in VARIANTS.items():
        network = weights.start_network(variant.of(SHIPPED), sources[name])
        torch.manual_seed(0)
        found[name] = network.loss(network(*batch[:3]), Truth(*batch[3:]))[0].item()
    assert len(found) == 12
    assert [pair for pair in combinations(found, 2) if abs(found[pair[0]] - found[pair[1]]) < 1e-5] == []


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_learns_a_few_pairs_with_all_its_weights(name, sources, batch, tmp_path):
    training = loop.Run(VARIANTS[name].of(SHIPPED), sources[name], plan(16, 3), tmp_path / "c.pt", CPU)
    losses = [training.learn(batch).loss for _ in range(14)]
    assert losses[-1] < 0.7 * losses[0]
    assert all(weight.grad is not None for weight in training.network.parameters() if weight.requires_grad)


def test_the_papers_network_learns_and_resumes_exactly(data, tmp_path, monkeypatch):
    """It has dropout, besides the random labels."""
    batch = Batches(data, SMALL_PAPER, Recipe(batch=2), 0)[0]
    monkeypatch.setattr(Batches, "__getitem__", lambda *_: batch)

    def start(name):
        return loop.Run(SMALL_PAPER, {}, plan(5, 2), tmp_path / name, CPU)

    whole, broken = start("a.pt"), start("b.pt")
    reports = list(whole.train(None))
    assert reports[-1].loss < 0.9 * reports[0].loss
    list(islice(broken.train(None), 3))
    broken.save()
    assert list(start("b.pt").train(None)) == reports[3:]


def test_the_papers_size():
    """The release also stores a convolution and a normalisation that it never uses."""
    unused = 192 * 192 * 9 + 3 * 192
    assert round((sum(weight.numel() for weight in HiFT(PAPER).parameters()) + unused) / 1e6, 2) == 11.07
    for variant in VARIANTS.values():
        network = HiFT(variant.of(PAPER)).to("meta")
        crops, search = (torch.empty(*shape, 3, device="meta") for shape in ((1, 1, 2, 127, 127), (1, 2, 287, 287)))
        boxes, flags = torch.empty(1, 2, 4, device="meta"), torch.empty(1, 2, device="meta")
        predicted = network(crops, boxes, search)
        assert predicted[0].loc.shape == (2, 4, 11, 11)
        assert network.loss(predicted, Truth(boxes[0], flags[0], flags))[0].device.type == "meta"


def test_runs_trained_together_end_as_they_would_alone(sources, data, tmp_path):
    def start(name, file):
        return loop.Run(VARIANTS[name].of(SHIPPED), sources[name], plan(3, 2), tmp_path / file, CPU)

    ahead, behind, alone = start("hift", "a.pt"), start("ft", "b.pt"), start("ft", "c.pt")
    next(ahead.train(data))
    assert [len(reports) for reports in loop.train_together([ahead, behind], data)] == [1, 2, 2]
    list(alone.train(data))
    torch.testing.assert_close(behind.network.state_dict(), alone.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("order=3,3,5", "once each"),
        ("backbone=alexnet", "similarity=depthwise"),
        ("head_norm=group", "multiple of 32"),
        ("search_size=100", "search_size of 16"),
        ("search_size=48", "larger than"),
        ("border=6", "from 3 to 50 cells"),
        ("similarity=depthwise", "differ by a multiple of 32"),
    ],
)
def test_settings_that_do_not_fit_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        changed_settings(SHIPPED, [change])


def test_the_shipped_graphs_match_the_shipped_weights(flown):
    network, graphs = weights.load_network(locate("hift") / weights.FILE_NAME).eval(), Graphs("hift", 1)
    box = flown[1][0]
    small, large = (Region(*centre(box), side(box.w, box.h) * size / 24, size) for size in (48, 96))
    template, search = small.crop(flown[0][0]), large.crop(flown[0][3])[None]
    (found,) = graphs.exits(search, graphs.embed(template, small.to_crop(box)))
    with torch.no_grad():
        known = network.embed_template(*map(torch.tensor, template_inputs(template, small.to_crop(box)).values()))
        scores, boxes, _ = network.search(torch.tensor(search), known)
    assert scores.max() > 0.3
    np.testing.assert_allclose(found.scores, scores[0], atol=0.08)
    best = (..., *peak(found.scores))
    np.testing.assert_allclose(found.boxes[best], boxes[0][best], atol=1.5)


def test_variants_as_people_type_them():
    assert chosen_variants(["HiFT, +OT", "435;ot"]) == ["hift", "ot", "435"]
    assert chosen_variants([]) == list(VARIANTS)
    with pytest.raises(InputError, match="not vit"):
        chosen_variants(["vit"])


def test_a_difference_must_beat_both_the_sequences_and_the_seeds():
    base, uneven = np.full(8, 0.5), np.array([0.4, -0.3] * 4)
    trials = [Trial("hift", 0), Trial("hift", 1), Trial("ot", 0), Trial("ft", 0), Trial("pe", 0)]
    successes = np.stack([base - 0.01, base + 0.01, base - 0.1, base + 0.015, base + uneven])
    rows = judged(trials, successes, successes, [1] * 5)
    assert [row.difference for row in rows] == pytest.approx([-0.01, 0.01, -0.1, 0.015, 0.05])
    assert [row.within_noise for row in rows] == [True, True, False, True, True]


def test_ablate_trains_scores_and_prints_beside_the_paper(folders, tmp_path, capsys):
    command = ["ablate", str(folders[0]), "--score", str(folders[2]), "--out", str(tmp_path), "--from", "hift"]
    command += ["--variant", "hift,baseline", "--seeds", "1", "--steps", "2", "--batch", "2", "--starts", "1"]
    assert run(command) == 0
    *_, first, second = capsys.readouterr().out.splitlines()
    rows = json.loads((tmp_path / "variants.json").read_text())["rows"]
    assert rows[0]["success"] > rows[1]["success"] + 0.05  # the heads expect the transformer's output
    assert f"| {rows[0]['success']:.3f} |" in first and "0.763 / 0.566" in first
    assert second.startswith("| Baseline |") and "0.611 / 0.463" in second
    assert run([*command, "--set", "labels=rectangle"]) == 2
    assert "another --network or --set" in capsys.readouterr().err
