"""ADTrack's two streams: the interaction, the fusion, the paper's size, and its ablations."""

from dataclasses import replace
from itertools import combinations

import pytest

torch = pytest.importorskip("torch")

from pitviper.nets import adtrack, common, weights
from pitviper.nets.adtrack import PAPER, ADTrack, ADTrackSettings, Interaction
from pitviper.training.origin import changed_settings

pytestmark = pytest.mark.slow

SMALL = replace(PAPER, template_size=32, search_size=64, width=24, hidden=24, head_channels=8)
ABLATIONS = [
    ["templates=1", "interactions=none"],
    ["interactions="],
    ["direction=thermal-to-visible"],
    ["Direction = Visible-To-Thermal"],
    ["interactions=3"],
    ["interactions=3, 6"],
    [],
]


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def inputs(settings, batch=2):
    generator, small, large = torch.Generator().manual_seed(0), settings.template_size, settings.search_size
    return (
        torch.randint(256, (2, 2, batch, small, small, 3), generator=generator, dtype=torch.uint8),
        torch.full((2, batch, 4), small / 2),
        torch.randint(256, (2, batch, large, large, 3), generator=generator, dtype=torch.uint8),
    )


def test_the_papers_size():
    network = ADTrack(PAPER)
    assert list(network.interactions) == ["3", "6", "9"]
    assert round(count(network.interactions["3"]) / 1000, 1) == 37.3
    assert count(network.blocks) == 12 * 444_864  # ViT-Tiny's
    with torch.no_grad():
        assert [one.logits.shape for one in network(*inputs(PAPER, 1))] == [(1, 16, 16)] * 4


def test_the_shipped_streams_interact_before_the_first_exit():
    assert min(ADTrackSettings().interactions) <= ADTrackSettings().exits[0]


def test_holistic_tokens_against_routers_run_one_by_one():
    torch.manual_seed(0)
    module, tokens = Interaction(8, 2, "both"), torch.randn(1, 5, 8)
    normed = torch.nn.functional.layer_norm(tokens[0], (8,))
    for router, rows in enumerate((slice(0, 4), slice(4, 8))):
        hidden = (normed @ module.hidden.weight[rows].T + module.hidden.bias[rows]).relu()
        shares = (hidden @ module.vote[router]).softmax(0)
        expected = sum(share * token for share, token in zip(shares, tokens[0], strict=True))
        torch.testing.assert_close(module.holistic(tokens)[0, router], expected)


@pytest.mark.parametrize(
    ("direction", "hears"),
    [("both", [True, True]), ("thermal-to-visible", [True, False]), ("visible-to-thermal", [False, True])],
)
def test_a_stream_hears_only_the_others_templates_and_only_in_the_direction_set(direction, hears):
    torch.manual_seed(0)
    network, tokens = ADTrack(replace(SMALL, direction=direction)), torch.randn(2, 8 + 16, 24)
    before = network.layer(tokens, 3, True)
    assert before.shape == tokens.shape
    for listener in (0, 1):
        for changed, expected in ((slice(4, 8), hears[listener]), (slice(8, None), False)):
            other = tokens.clone()
            other[1 - listener, changed] = torch.randn(24)
            assert torch.equal(network.layer(other, 3, True)[listener], before[listener]) != expected


def test_every_ablation_row_is_a_network_of_its_own_that_learns():
    torch.manual_seed(0)
    full, given, outputs = ADTrack(SMALL), inputs(SMALL), []
    truth = common.Truth(torch.tensor([[20.0, 30, 16, 16], [44, 25, 12, 20]]), torch.ones(2), torch.ones(2, 2))
    for row in ABLATIONS:
        network = weights.start_network(changed_settings(SMALL, row), full.state_dict())
        outputs.append(network(*given)[-1].logits.detach())
        optimiser, seen = torch.optim.Adam(network.parameters(), 2e-3), []
        for _ in range(5):
            optimiser.zero_grad()
            loss, _ = adtrack.adtrack_loss(network(*given), truth, network.settings)
            loss.backward()
            optimiser.step()
            seen.append(loss.item())
        assert seen[-1] < seen[0]
        assert all(module.vote.grad.any() for module in network.interactions.values())
    assert not any(torch.equal(*pair) for pair in combinations(outputs, 2))


def test_a_batch_gives_what_its_samples_give_alone():
    torch.manual_seed(0)
    network, (crops, boxes, search) = ADTrack(ADTrackSettings(width=32, hidden=32)), inputs(ADTrackSettings())
    alone = network(crops[:, :, 1:], boxes[:, 1:], search[:, 1:])[-1]
    torch.testing.assert_close(network(crops, boxes, search)[-1].boxes[1:], alone.boxes, atol=1e-3, rtol=0)


def test_the_papers_label_passes_the_papers_rule_between_cells():
    label = adtrack.nearest_cell(adtrack.gaussian_label(torch.tensor([[128.0, 128, 60, 60]]), 16, 16))
    assert adtrack.peak_share(label, 0).item() == pytest.approx(1, abs=1e-4)
