"""Thermal pictures as cameras record them, and tracking with them."""

import numpy as np
import pytest
from PIL import Image

import pitviper
from pitviper import homography
from pitviper.geometry import Point, Region, iou
from pitviper.media.camera_motion import Thumbnail, measure
from pitviper.media.scene import ThermalView
from pitviper.media.thermal import GainControl

PALETTES = {
    "ironbow": [(0, 0, 10), (60, 0, 140), (180, 10, 140), (240, 90, 10), (255, 190, 0), (255, 255, 230)],
    "rainbow": [(0, 0, 130), (0, 0, 255), (0, 255, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0), (130, 0, 0)],
}


def painted(grey, palette):
    stops = np.array(PALETTES[palette])[:, ::-1]
    return np.dstack([np.interp(grey, np.linspace(0, 255, len(stops)), one) for one in stops.T]).astype(np.uint8)


def toned(picture):
    return GainControl.measure(picture).apply(picture).astype(int)


@pytest.fixture(scope="module")
def model():
    return pitviper.Model()


@pytest.fixture(scope="module")
def scene():
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8))
    return np.asarray(coarse.resize((320, 240), Image.Resampling.BICUBIC))


@pytest.fixture(scope="module")
def heats(flown):
    return [np.ascontiguousarray(image[..., 2]) for image in flown[0]]


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32, ">u2"])
def test_a_narrow_range_and_stuck_pixels_cost_no_contrast(scene, dtype):
    raw = (7000 + scene.astype(int)).astype(dtype)
    stuck = raw.copy()
    stuck[::60, ::80], stuck[8::60, ::80] = 32000, np.nan if dtype == np.float32 else 0
    assert np.ptp(toned(raw)) > 185
    assert np.abs(toned(stuck) - toned(raw))[stuck == raw].max() <= 4
    assert np.abs(toned(raw) - toned(scene)).max() <= 1


@pytest.mark.parametrize(
    ("lines", "value"), [(np.s_[0], 20000), (np.s_[:, 0], 3), (np.s_[:, :20], 0), (np.s_[-9:], np.nan)]
)
def test_a_dead_line_or_border_costs_no_contrast(scene, lines, value):
    raw = 7000 + scene.astype(np.float32)
    raw[lines] = value
    assert np.ptp(toned(raw)[30:-30, 30:-30]) > 185


def test_a_palette_is_known_from_its_cold_end_and_outlasts_a_banner(scene):
    assert [GainControl.measure(painted(scene // 4, name)).palette for name in PALETTES] == ["brightening", "rainbow"]
    grey = np.dstack([scene] * 3)
    banner, tone, seen = grey.copy(), None, []
    banner[:100] = 0, 255, 0
    for picture in [grey, banner, grey, *[painted(scene, "rainbow")] * 20]:
        tone = GainControl.measure(picture, tone)
        seen.append(tone.palette)
    assert (set(seen[:4]), seen[-1]) == ({"grey"}, "rainbow")
    assert GainControl.measure(painted(scene, "rainbow"), GainControl.measure(grey * 0)).palette == "rainbow"


def test_a_small_hot_target_keeps_its_detail(scene):
    raw = 7000 + scene.astype(np.uint16)
    raw[100, 100:103] = 7280, 7330, 7500
    assert (np.diff(toned(raw)[100, 100:103]) > 4).all()


def test_a_hot_thing_that_comes_and_goes_does_not_make_the_picture_flicker(scene):
    calm = 7000 + scene.astype(np.uint16)
    flared, tone, ground = calm.copy(), None, []
    flared[:40, :40] = 7500
    for picture in [calm, flared] * 8:
        tone = GainControl.measure(picture, tone)
        ground.append(tone.apply(picture)[50:].mean())
    assert abs(toned(flared)[50:].mean() - toned(calm)[50:].mean()) > 40
    assert np.abs(np.diff(ground)).max() < 10


def test_a_jump_in_raw_counts_is_followed_at_once(scene):
    raw = 7000 + scene.astype(np.uint16)
    assert np.array_equal(GainControl.measure(raw + 900, GainControl.measure(raw)).apply(raw + 900), toned(raw))


@pytest.mark.parametrize("palette", PALETTES)
def test_false_colour_keeps_the_order_of_temperatures(scene, palette):
    ramp = GainControl.measure(painted(scene, palette)).apply(painted(np.arange(0, 256, 15)[None], palette))[0]
    assert (np.diff(ramp.astype(int)) > 0).all()


def test_the_radiometric_sample_gets_full_contrast(footage):
    (frame,) = pitviper.read(thermal=footage / "raw16/flirpy_example.tiff")
    assert (frame.thermal.min(), frame.thermal.max()) == (6743, 7077)
    assert np.ptp(toned(frame.thermal)) > 192


@pytest.mark.parametrize("span", [40, 128, 260, 700])
def test_a_thermal_crop_shows_the_window_through_the_alignment(span):
    to_visible = homography.similarity(1.6, 0.2, 150, -60)
    rows, columns = np.indices((700, 800)) + 0.5
    ((x, y),) = homography.project(np.linalg.inv(to_visible), [[600 + span / 8, 500 - span / 4]])
    picture = (255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (span / 30) ** 2)).astype(np.uint8)
    crop = ThermalView(picture, GainControl(0, 255, "grey"), np.linalg.inv(to_visible)).crop(
        Region(600, 500, span, 128)
    )
    weights = (crop[12:52, 60:100, 0] - 24.0).clip(0)
    middle = [(weights * (axis + 0.5)).sum() / weights.sum() for axis in np.mgrid[12:52, 60:100]]
    assert middle == pytest.approx([32, 80], abs=0.25)


@pytest.mark.parametrize(
    "record",
    [np.asarray, np.invert, lambda heat: 7000 + heat.astype(np.uint16), lambda heat: painted(heat, "rainbow")],
    ids=["white-hot", "black-hot", "raw", "rainbow"],
)
def test_thermal_alone(model, flown, heats, record):
    tracker = pitviper.Tracker(model)
    tracker.init(box=flown[1][0], thermal=record(heats[0]))
    for index in (4, 8, 12):
        assert iou(tracker.update(thermal=record(heats[index])).box, flown[1][index]) > 0.65


@pytest.mark.parametrize("camera", [0, 1])
@pytest.mark.parametrize("failure", ["dark", "saturated", "frozen", "missing"])
def test_either_camera_carries_the_track_when_the_other_fails(model, flown, heats, camera, failure):
    tracker, first = pitviper.Tracker(model), (flown[0][0], heats[0])
    tracker.init(first[0], flown[1][0], thermal=first[1])
    for index in range(1, 24):
        pictures, was = [flown[0][index], heats[index]], first[camera]
        pictures[camera] = {"dark": was * 0, "saturated": was | 255, "frozen": was, "missing": None}[failure]
        result = tracker.update(pictures[0], thermal=pictures[1])
    assert iou(result.box, flown[1][23]) > 0.7
    assert not result.lost


def test_boxes_stay_in_visible_pixels_whatever_the_thermal_view(model, flown, heats):
    to_visible = homography.similarity(1.5, 0.05, 60, 150)
    narrow = [np.asarray(homography.resample(Image.fromarray(heat), to_visible, (400, 320))) for heat in heats]
    tracker = pitviper.Tracker(model, alignment=to_visible)
    tracker.init(flown[0][0], flown[1][0], thermal=narrow[0])
    for index in (4, 8, 12):
        assert iou(tracker.update(flown[0][0] * 0, thermal=narrow[index]).box, flown[1][index]) > 0.7


def test_the_updated_template_changes_and_the_fixed_one_does_not(model, flown):
    tracker = pitviper.Tracker(model)
    tracker.init(flown[0][0], flown[1][0])
    first, same = tracker.templates
    assert np.array_equal(first, same)
    for _ in range(40):
        tracker.update(flown[0][0] * 0)
    assert np.array_equal(tracker.templates[1], first)  # never from a frame in which the target is lost
    for image in flown[0][1:]:
        tracker.update(image)
    assert [np.array_equal(crop, first) for crop in tracker.templates] == [True, False]


@pytest.mark.parametrize("camera", [0, 1])
def test_a_blank_first_picture_does_not_become_a_template(model, flown, heats, camera):
    def pictures(index, blank):
        both = [flown[0][index], heats[index]]
        return {
            key: one * (place != blank) for place, (key, one) in enumerate(zip(("frame", "thermal"), both, strict=True))
        }

    tracker = pitviper.Tracker(model)
    tracker.init(box=flown[1][0], **pictures(0, camera))
    assert len(tracker.templates) == 2
    tracker.update(**pictures(1, None))
    for index in (4, 8, 12):
        assert iou(tracker.update(**pictures(index, 1 - camera)).box, flown[1][index]) > 0.7


def test_a_camera_that_starts_late_is_taken_up(model, flown, heats):
    tracker = pitviper.Tracker(model)
    tracker.init(flown[0][0], flown[1][0])
    with pytest.raises(pitviper.InputError, match="not been seen in thermal"):
        tracker.update(thermal=heats[1])
    tracker.update(flown[0][1], thermal=heats[1])
    assert len(tracker.templates) == 4
    assert iou(tracker.update(thermal=heats[5]).box, flown[1][5]) > 0.7


@pytest.mark.parametrize(
    ("thermal", "message"),
    [
        ("ir.mp4", "must be a NumPy array"),
        (np.zeros((512, 640), np.uint16), "differ in shape"),
        (np.zeros((9, 16), bool), "integers or floats"),
        (np.zeros(9), "must have the shape"),
    ],
)
def test_a_rejected_thermal_frame_leaves_the_tracker_intact(model, flown, heats, thermal, message):
    trackers = pitviper.Tracker(model), pitviper.Tracker(model)
    for tracker in trackers:
        tracker.init(flown[0][0], flown[1][0], thermal=heats[0])
    with pytest.raises(pitviper.InputError, match=message):
        trackers[0].update(flown[0][1], thermal=thermal)
    assert trackers[0].update(flown[0][1], thermal=heats[1]) == trackers[1].update(flown[0][1], thermal=heats[1])


def test_a_track_begun_on_thermal_alone_refuses_visible_frames(model, flown, heats):
    tracker = pitviper.Tracker(model)
    tracker.init(None, flown[1][0], thermal=heats[0])
    with pytest.raises(pitviper.InputError, match="began on thermal alone"):
        tracker.update(flown[0][1], thermal=heats[1])


@pytest.mark.parametrize("unread", [np.nan, 0, 65535])
def test_scattered_pixels_without_a_reading_leave_no_specks(unread):
    ramp = np.tile(np.linspace(20, 30, 160, dtype=np.float32), (120, 1))
    holed = np.where(np.random.default_rng(0).random(ramp.shape) < 0.1, unread, ramp)
    assert np.abs(toned(holed) - toned(ramp))[:, 2:-2].max() <= 4


def test_hot_parts_that_are_tinted_red_stay_hot(scene):
    tinted = np.where((hot := scene > 220)[..., None], np.uint8([0, 0, 255]), scene[..., None])
    assert hot.any() and toned(tinted)[hot].min() > toned(tinted)[~hot].max()


@pytest.mark.parametrize("fault", [0, 65535, 30000, np.nan])
def test_faulty_pixels_do_not_hide_the_cameras_motion(heats, fault):
    faulty, thumbnails = np.random.default_rng(0).random((400, 400)) < 0.004, []
    for left in (100, 108):
        counts = np.where(faulty, fault, 7000.0 + heats[0][200:600, left : left + 400])
        thumbnails.append(Thumbnail.of(counts if np.isnan(fault) else counts.astype(np.uint16)))
    assert measure(*thumbnails).shift.distance(Point(-8, 0)) < 1


def test_a_saturated_fire_stays_hot(scene):
    raw = 7000 + scene.astype(np.uint16)
    raw[100:110, 100:110] = 65535
    assert toned(raw)[101:109, 101:109].min() > 240
