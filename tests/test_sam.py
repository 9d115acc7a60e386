"""The guide with its real weights: its graphs against `transformers`, and through the public tracker."""

import math
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pitviper
from pitviper.backends.sam import graphs, weights
from pitviper.backends.sam.clicks import offers
from pitviper.backends.sam.segmenter import Click, Segmenter, load_segmenter
from pitviper.evaluation.passes import one_pass
from pitviper.geometry import Point, Region, centre, iou
from pitviper.media.alignment import Alignment
from pitviper.media.scene import next_scene

pytestmark = pytest.mark.slow
SIZE = 224
"""Hiera's windows fit this size exactly. `transformers` pads them in a smaller crop, and our graphs do not."""


@pytest.fixture(scope="module")
def crops(flown):
    regions = [Region(*centre(box), 200, SIZE) for box in flown[1][:24:6]]
    return regions, [region.crop(image) for region, image in zip(regions, flown[0][:24:6], strict=True)]


@pytest.fixture(scope="module")
def reference(guide_weights, crops):
    """Gives the mask's logits and the presence in each crop, after a prompt in the first."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.Sam2VideoConfig.from_pretrained(weights.REPOSITORY, revision=weights.REVISION)
    config.image_size = config.prompt_encoder_config.image_size = SIZE
    config.vision_config.backbone_feature_sizes = [[SIZE // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [SIZE // 16] * 2
    config.mask_decoder_config.dynamic_multimask_via_stability = False
    model = transformers.Sam2VideoModel.from_pretrained(weights.REPOSITORY, revision=weights.REVISION, config=config)
    normalised = (np.stack(crops[1])[..., ::-1] / 255 - graphs.IMAGENET_MEAN) / graphs.IMAGENET_STD
    video = torch.tensor(normalised).float().permute(0, 3, 1, 2).repeat(4, 1, 1, 1)  # a short one scales the ages

    @torch.no_grad()
    def run(points, labels, frames):
        session = transformers.Sam2VideoInferenceSession(video, SIZE, SIZE, dtype=torch.float32)
        prompt = {"point_coords": torch.tensor([[points]]) - 0.5, "point_labels": torch.tensor([[labels]])}
        session.add_point_inputs(session.obj_id_to_idx(1), 0, prompt)
        session.obj_with_new_inputs = [1]
        outputs = [model.eval()(session, frame_idx=index) for index in range(frames)]
        masks = [Image.fromarray(one.pred_masks[0, 0].numpy()).resize((SIZE, SIZE), 2) for one in outputs]
        return [(np.asarray(mask), one.object_score_logits.item()) for mask, one in zip(masks, outputs, strict=True)]

    return run


@pytest.mark.parametrize(("int8", "logit_slack", "least_iou"), [(False, 0.1, 0.998), (True, None, 0.95)])
def test_a_prompt_and_three_frames_from_memory_match_transformers(
    guide_weights, reference, crops, flown, int8, logit_slack, least_iou
):
    sam, (regions, images), box = Segmenter(guide_weights, int8=int8, size=SIZE), crops, flown[1][0]
    ours = [sam.from_box(images[0], regions[0], box)[0]]
    memories = [sam.memorise(ours[0], prompted=True)]
    for region, image in zip(regions[1:], images[1:], strict=True):
        ours.append(max(sam.from_memory(image, region, memories), key=lambda one: one.quality))
        memories.insert(1, sam.memorise(ours[-1]))
    x, y, w, h = regions[0].to_crop(box)
    for segment, (logits, presence) in zip(ours, reference([[x, y], [x + w, y + h]], [2, 3], 4), strict=True):
        assert ((segment.logits > 0) & (logits > 0)).sum() / ((segment.logits > 0) | (logits > 0)).sum() > least_iou
        if logit_slack:
            assert np.abs(segment.logits - logits).max() < logit_slack
            assert segment.presence == pytest.approx(presence, abs=logit_slack)


def test_clicks_on_and_off_the_target_match_transformers(guide_weights, reference, crops, monkeypatch):
    monkeypatch.setattr(Segmenter, "click_size", SIZE)
    (region, *_), (image, *_) = crops
    clicks = [Click(Point(region.x, region.y)), Click(Point(region.x + 50, region.y), on_target=False)]
    ours = Segmenter(guide_weights, int8=False).from_clicks(image, region, clicks)[0]
    ((logits, _),) = reference([[112.0, 112.0], [168.0, 112.0]], [1, 0], 1)
    assert np.abs(np.abs(ours.logits) - np.abs(logits)).max() < 0.01  # stray parts have their sign changed


def test_the_guided_tracker_follows_the_car_alike_on_every_run(guide_weights, flown):
    (images, boxes), tracker = flown, pitviper.Tracker(guide=guide_weights.parent)
    first, second = (one_pass(tracker, images, np.array(boxes)) for _ in range(2))
    assert first.results == second.results and first.ious.min() > 0.7
    assert all(one.score > 0.7 and not one.lost for one in first.results)


@pytest.mark.parametrize(("model", "camera"), [("adtrack", "visible"), ("hift", "visible"), ("adtrack", "thermal")])
def test_a_click_starts_a_track_with_masks(guide_weights, flown, model, camera):
    images, boxes = flown
    frames = [{"frame": image} if camera == "visible" else {"thermal": image[..., 2]} for image in images[:3]]
    tracker = pitviper.Tracker(model, guide=True, masks=True)
    results = [tracker.init(**frames[0], point=centre(boxes[0])), *(tracker.update(**one) for one in frames[1:])]
    for result, box in zip(results, boxes, strict=False):
        left, top, right, bottom = Image.fromarray(result.mask).getbbox()
        assert iou((left, top, right - left, bottom - top), result.box) > 0.7
        assert math.dist(centre(result.box), centre(box)) < 8  # the car, or its roof


def test_a_click_on_a_part_offers_the_whole_too(guide_weights, flown):
    scene, box = next_scene(None, flown[0][0], None, None, Alignment()), flown[1][0]
    offered = offers(load_segmenter(guide_weights, 1), scene, [Click(Point.centre_of(box))])
    assert max(iou(one.box, box) for one in offered[:3]) > 0.8


def test_a_bad_point_is_refused_and_changes_nothing(guide_weights, flown):
    tracker = pitviper.Tracker(guide=True)
    tracker.init(flown[0][0], flown[1][0])
    for point, cause in (((5000, 5), "outside"), ((1,), "two numbers"), ("12", "two numbers"), ((np.nan, 1), "finite")):
        with pytest.raises(pitviper.InputError, match=cause):
            tracker.init(flown[0][0], point=point)
    with pytest.raises(pitviper.InputError, match="not both"):
        tracker.init(flown[0][0], flown[1][0], point=(5, 5))
    assert iou(tracker.update(flown[0][1]).box, flown[1][1]) > 0.7


@pytest.mark.parametrize("shape", [(2, 2), (9, 300), (70, 70)])
def test_any_frame_and_box_give_a_box_in_the_picture(guide_weights, shape):
    images = np.random.default_rng(0).integers(0, 256, (3, *shape, 3), np.uint8)
    tracker = pitviper.Tracker(guide=True, masks=True)
    for result in (tracker.init(images[0], (0, 0, 1e6, 1e6)), *map(tracker.update, images[1:])):
        assert 1 <= result.box.w <= shape[1] and 1 <= result.box.h <= shape[0] and 0 <= result.score <= 1


def test_the_guide_needs_neither_torch_nor_opencv(guide_weights):
    script = "import sys, pitviper; pitviper.Tracker(guide=True); print({'torch', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
