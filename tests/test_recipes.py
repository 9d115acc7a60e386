"""The papers' recipes, and the ImageNet files that their networks start from."""

from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import save_file
from test_training_data import BOX, VID, YOUTUBE, coco, make
from torch import nn
from torch.nn import functional as F

from pitviper import InputError, InputWarning
from pitviper.datasets.sources import survey
from pitviper.geometry import centre, side
from pitviper.nets import pretrained, weights
from pitviper.nets.weights import NETWORKS, untrained
from pitviper.training.batches import Batches
from pitviper.training.checkpoints import Plan
from pitviper.training.footage import Footage
from pitviper.training.loop import Run
from pitviper.training.optimisers import Optimisers
from pitviper.training.recipe import read_recipe

pytestmark = pytest.mark.slow

torch.set_num_threads(1)
HIFT = replace(NETWORKS["hift-paper"], template_size=87, search_size=151, width=32, heads=2, hidden=32)
VIT = replace(NETWORKS["adtrack-paper"], exits=(2,), interactions=(1,))


def rates(name, settings, epoch, epochs):
    network, recipe = untrained(settings), read_recipe(name)
    optimisers = Optimisers(network, recipe)
    optimisers.prepare(round(recipe.steps * epoch / epochs), epoch / epochs)
    found = {id(weight): group["lr"] for group in optimisers.members[0].param_groups for weight in group["params"]}
    return {name: found[id(weight)] if weight.requires_grad else 0 for name, weight in network.named_parameters()}


@pytest.mark.parametrize(
    ("epoch", "head", "backbone"),
    [(0, 0.005, 0), (5, 0.01, 0), (9.9, 0.00707, 0), (37.5, 1e-3, 1e-4), (70, 1e-4, 1e-5)],
)
def test_hifts_schedule(epoch, head, backbone):
    found, names = (
        rates("hift-paper", HIFT, epoch, 70),
        ("transformer.rows", *(f"embedding.layer{n}.0.weight" for n in "235")),
    )
    assert [found[name] for name in names] == pytest.approx([head, 0, backbone, backbone], rel=0.01)


@pytest.mark.parametrize(("epoch", "rate"), [(0, 1e-4), (9.9, 1e-4), (10.1, 1e-5), (15, 1e-5)])
def test_adtracks_schedule(epoch, rate):
    found = rates("adtrack-paper", VIT, epoch, 15)
    assert [found["head.out.weight"], found["blocks.1.attn.qkv.weight"]] == pytest.approx([rate, rate / 10])


def test_the_recipes_have_the_papers_number_of_pairs():
    pairs = [read_recipe(name).steps * read_recipe(name).batch for name in ("hift-paper", "adtrack-paper")]
    assert pairs == pytest.approx([70 * 600_000, 15 * 60_000], rel=1e-5)


def test_hifts_recipe_trains_on_its_four_sets_and_thaws_the_backbone(tmp_path):
    got = "got/train/GOT-10k_Train_000001"
    make(tmp_path / "vid", VID), make(tmp_path / "yt", YOUTUBE)
    make(tmp_path, {"c/train2017/a.jpg": None, "c/annotations/instances_train2017.json": coco("a.jpg")})
    make(tmp_path, {f"{got}/1.jpg": None, f"{got}/2.jpg": None, f"{got}/groundtruth.txt": "40,30,32,24\n" * 2})
    make(tmp_path, {f"{got}/cover.label": "8\n8", f"{got}/meta_info.ini": "resolution: (160, 120)"})
    footage = Footage(survey(tmp_path / name for name in ("vid", "yt", "c", "got")), HIFT.target_side)
    recipe = read_recipe("hift-paper").model_copy(update={"steps": 7, "batch": 2})
    run = Run(HIFT, {}, Plan(recipe), tmp_path / "checkpoint.pt", torch.device("cpu"))
    start, moved = {name: value.clone() for name, value in run.network.embedding.state_dict().items()}, []
    for _ in run.train(footage):
        state = run.network.embedding.state_dict()
        moved.append({name[5] for name in state if not torch.equal(state[name], start[name])})
    assert moved == [set()] * 2 + [set("345")] * 5


def test_plain_pairs_follow_the_recipes_mix_and_jitter(tmp_path):
    sequence = {"a/visible/0.png": None, "a/thermal/0.png": None}
    for name, box in (("lasher", BOX), ("VTUAV", [40, 30, 12, 48]), ("other", BOX)):
        make(tmp_path / name, sequence | {"a/groundtruth.txt": ",".join(map(str, box))})
    sources, recipe = survey(tmp_path / name for name in ("lasher", "VTUAV", "other")), read_recipe("adtrack-paper")
    batches = Batches(Footage(sources[:2]), VIT, recipe, 0)
    pairs = [batches.pair(0, place) for place in range(240)]
    assert np.mean([pair.box.w > 0.6 * pair.box.h for pair in pairs]) == pytest.approx(2 / 3, abs=0.07)
    assert 90 < np.abs(np.array([centre(pair.box) for pair in pairs]) - 128).max() <= 96
    assert [side(*pair.template_boxes[0][2:]) for pair in pairs] == pytest.approx([64] * 240)
    assert {pair.search.shape for pair in pairs} == {(2, 256, 256, 3)}
    with pytest.warns(InputWarning, match="also mixes in VTUAV"):
        Batches(Footage(sources[:1]), VIT, recipe, 0)
    with pytest.raises(InputError, match="name other in"):
        Batches(Footage(sources), VIT, recipe, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = ", "not TOML.*line 1"),
        ("format = 2\nnew = 1", "newer pitviper"),
        ("stpes = 5", "stpes: Extra inputs"),
        ("schedule = [[1, 1], [0, 1]]", "in order"),
        ('[[layers]]\nmatch = ["backbone.*"]', "matches no weight: their names start with embedding"),
        ('[[layers]]\nmatch = ["*"]\nrate = 0', "freezes every weight"),
    ],
)
def test_a_bad_recipe_is_refused(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=message):
        Optimisers(untrained(NETWORKS["hift"]), read_recipe(str(tmp_path / "r.toml")))


def test_a_vit_in_timms_naming_computes_the_same_tokens(tmp_path):
    """Against PyTorch's own encoder, on RGB with ImageNet's scaling."""
    torch.manual_seed(0)
    patches, positions = nn.Conv2d(3, 192, 16, 16), torch.randn(1, 257, 192)
    layers = [nn.TransformerEncoderLayer(192, 3, 768, 0, "gelu", batch_first=True, norm_first=True) for _ in range(2)]
    stored = {"pos_embed": positions, "norm.weight": torch.ones(192), "norm.bias": torch.zeros(192)}
    stored |= {f"patch_embed.proj.{name}": value for name, value in patches.state_dict().items()}
    names = {"self_attn.in_proj_": "attn.qkv.", "self_attn.out_proj": "attn.proj", "linear": "mlp.fc"}
    for index, layer in enumerate(layers):
        for name, value in layer.state_dict().items():
            ours = next((name.replace(theirs, timm) for theirs, timm in names.items() if theirs in name), name)
            stored[f"blocks.{index}.{ours}"] = value
    save_file(stored, tmp_path / "vit.safetensors")
    network = weights.start_network(VIT, pretrained.backbone_weights(tmp_path / "vit.safetensors", VIT))

    crop = torch.randint(256, (1, 256, 256, 3), dtype=torch.uint8)
    scaled = (crop.flip(3) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = nn.Sequential(*layers)(patches(scaled.permute(0, 3, 1, 2)).flatten(2).mT + positions[:, 1:])
    found = network.advance(network.embedding(crop)[0] + network.search_position, 0, False)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    coarse = F.avg_pool2d(positions[0, 1:].T.view(192, 16, 16), 2).flatten(1).T
    assert F.cosine_similarity(network.template_position, coarse).min() > 0.8

    with pytest.raises(InputError, match=r"is not a ViT of width 192.*lacks 'blocks\.2\.norm1"):
        pretrained.backbone_weights(tmp_path / "vit.safetensors", NETWORKS["adtrack-paper"])
    with pytest.raises(InputError, match="is not a ViT of width 96"):
        pretrained.backbone_weights(tmp_path / "vit.safetensors", replace(VIT, width=96))


def test_an_alexnet_file_fills_hifts_backbone(tmp_path):
    alexnet = untrained(HIFT).embedding.state_dict()
    torch.save({"model": alexnet}, tmp_path / "alexnet-bn.pth")
    network = weights.start_network(HIFT, pretrained.backbone_weights(tmp_path / "alexnet-bn.pth", HIFT))
    torch.testing.assert_close(network.embedding.state_dict(), alexnet)
