"""The one `Tracker`, for every model. All state of a target lives here."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pitviper.errors import InputError
from pitviper.geometry import PLAIN, Box, Colour, Floats, Heat, Pixels, Window, point_of, side
from pitviper.media.alignment import AlignmentLike, as_alignment
from pitviper.media.frame import Frame, size_of
from pitviper.runtime.graphs import DEFAULT, Graphs
from pitviper.tracking.exits import first_sure, is_sure
from pitviper.tracking.inputs import as_box, as_pictures, as_time
from pitviper.tracking.memory import Memory
from pitviper.tracking.pursuit import Follow, Pursue, Sighting
from pitviper.tracking.rig import Rig
from pitviper.tracking.search import Search
from pitviper.tracking.steering import steer
from pitviper.tracking.stopwatch import Stopwatch
from pitviper.tracking.views import Camera, View

LOST_CHANCE = 0.49
"""The most that a lost target scores, whatever the calibration."""
NARROW_REACH = 0.2
"""Of the narrow window's width. A target farther from its middle may be partly beyond it."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """Where the target is in one frame.

    Attributes:
        box: x, y, w, h in pixels of the frame. While the target is lost, the best guess.
        score: The chance that the box is right: that it overlaps the true one by more than half.
        lost: The target is not seen, and is being searched for.
        depth: How many blocks of the network ran. 0 for the frame given to `init`.
        time: The frame's time in seconds, if it had one.
    """

    box: Box
    score: float
    lost: bool
    depth: int
    time: float | None = None


class Model:
    """A loaded model. Any number of trackers can share one, also from different threads.

    Args:
        model: A shipped model's name, or a model folder.
        threads: How many threads work on each frame.
        provider: What runs the graphs: cpu, cuda, tensorrt, coreml or openvino. A missing one is an error.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT, *, threads: int = 1, provider: str = "cpu") -> None:
        self._graphs = Graphs(model, threads, provider)


@dataclass
class _Target:
    pursuit: Follow
    rig: Rig
    memory: Memory
    fill: Colour = PLAIN
    scores: Floats | None = None
    search: Search | None = None
    age: int = 0
    """Frames since the updated template was taken."""
    watch: Stopwatch = field(default_factory=Stopwatch)


class Tracker:
    """Follows one target. A rejected frame or box leaves it as it was.

    Args:
        model: A shipped model's name, a model folder, or a loaded `Model` to share.
        threads: How many threads work on each frame; 1 if not given. A loaded model has its own.
        tau: The early exit's threshold, from 0 to 1. Raising it runs more of the network, and
            at 1 nothing exits early. The model's own default if not given.
        rgb: Plain arrays are RGB or RGBA, not BGR or BGRA.
        alignment: Where the thermal picture lies in the visible one: a file such as `pitviper align`
            saves, a (3, 3) homography from thermal to visible pixels, or (N, 4) matching points,
            visible x, y and thermal x, y. If not given, the cameras show the same view.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = DEFAULT,
        *,
        threads: int | None = None,
        tau: float | None = None,
        rgb: bool = False,
        alignment: AlignmentLike | None = None,
    ) -> None:
        if tau is not None and not 0 <= tau <= 1:
            raise InputError(f"tau must be from 0 to 1, not {tau}")
        if not isinstance(model, Model):
            model = Model(model, threads=1 if threads is None else threads)
        elif threads is not None:
            raise InputError("a loaded model has its own threads: give threads= to pitviper.Model")
        self._graphs, self._manifest = model._graphs, model._graphs.manifest
        rule = self._manifest.exit
        self._rule = rule if tau is None else rule.model_copy(update={"tau": tau})
        self._rgb, self._alignment = rgb, as_alignment(alignment)
        self._target: _Target | None = None

    @property
    def templates(self) -> tuple[Pixels, ...]:
        """The BGR crops that the target is known by: each camera's fixed and updated one. Empty before `init`."""
        return () if self._target is None else self._target.memory.crops

    @property
    def score_map(self) -> Floats | None:
        """The scores over the last search window, or None before the first `update`."""
        return None if self._target is None else self._target.scores

    def init(
        self,
        frame: Frame | Pixels | None = None,
        box: Iterable[float] | None = None,
        *,
        thermal: Heat | None = None,
        time: float | None = None,
    ) -> Result:
        """Start, or start again, on the object in `box` (x, y, w, h), less any part outside the picture.

        Boxes are in the visible picture's pixels, or in the thermal one's if `init` has no other.
        """
        (image, heat), time = as_pictures(frame, thermal, self._rgb), as_time(frame, time)
        leading = next(picture for picture in (image, heat) if picture is not None)
        size, tuning = size_of(leading), self._manifest.tuning
        start = as_box(box, *size)
        pursuit = Follow(start, tuning) if self._manifest.penalty else Pursue(start, tuning, leading, time)
        target = _Target(pursuit, Rig(self._alignment, size, image is None), Memory(self._graphs))
        if self._manifest.padding == "mean" and image is not None:
            target.fill = tuple(int(mean) for mean in image.mean((0, 1)))
        views = target.rig.views(image, heat)
        self._graphs.stages(len(views))
        self._remember(target, views)
        self._target, target.watch = target, Stopwatch()
        return Result(box=start, score=1.0, lost=False, depth=0, time=time)

    def update(
        self, frame: Frame | Pixels | None = None, *, thermal: Heat | None = None, time: float | None = None
    ) -> Result:
        """Find the target in the next frame. Once it has been seen in both cameras, either may be missing.

        Args:
            frame: One from `read`, or a uint8 array in BGR, BGRA or grey.
            thermal: An (H, W) array of any depth, such as raw counts, or uint8 in false colour.
            time: In seconds. A frame from `read` has its own.
        """
        target, tuning = self._target, self._manifest.tuning
        if target is None:
            raise InputError("call init with a frame and a box before update")
        (image, heat), time = as_pictures(frame, thermal, self._rgb), as_time(frame, time)
        if image is None and not target.rig.has_thermal:
            raise InputError("the target has not been seen in thermal yet: give both cameras first")
        self._graphs.stages((image is not None) + (heat is not None))  # refused before anything changes
        before, views = target.rig.size, target.rig.views(image, heat)
        pursuit, size = target.pursuit, target.rig.size
        if size != before:  # the same view, at another resolution
            pursuit.rescale(Box(*(np.array(pursuit.box) * np.tile(np.divide(size, before), 2)).tolist()))
        with target.watch.on("camera motion"):
            place = pursuit.expect(heat if target.rig.thermal_alone else image, size, time, len(views) == 1)
        home = self._window(target, place, self._manifest.search_size)
        frozen = target.rig.frozen(views, home)
        live = {camera: view for camera, view in views.items() if camera != frozen}

        sighting = self._look_narrowly(target, live, place) or self._look(target, live, home)
        if frozen and (sighting is None or sighting.score < tuning.found_score):  # it may just be a still scene
            sighting = self._look(target, views, home)
        if sighting is None:  # the one camera that is there has never shown the target
            return Result(box=pursuit.box, score=0.0, lost=True, depth=0, time=time)
        _, score, _, found = pursuit.judge(sighting, partial(self._look_elsewhere, target, live, place))
        target.scores = found.scores
        target.search = target.search if pursuit.lost else None
        target.age += 1
        if pursuit.clear and score >= tuning.update_score and target.age >= tuning.update_frames:
            self._remember(target, live)
            target.age = 0
        elif pursuit.clear and score >= tuning.found_score and (new := live.keys() - target.memory.known(live)):
            self._remember(target, {camera: live[camera] for camera in new})
        score = min(score, tuning.found_score) if pursuit.lost else score  # a good likeness, but not believed
        chance = self._manifest.calibration.chance(score) if self._manifest.calibration else score
        chance = min(chance, LOST_CHANCE) if pursuit.lost else chance
        return Result(box=pursuit.box, score=chance, lost=pursuit.lost, depth=found.depth, time=time)

    def _look(
        self, target: _Target, views: dict[Camera, View], window: Window, sought: Box | None = None
    ) -> Sighting | None:
        """Search a window through those cameras that know the target, if any does.

        `sought` gives the size to look for, in a window where the target is not expected. Such a window gets only the
        first stage while the target is lost, and so does an empty one.
        """
        cameras, manifest, expected = target.memory.known(views), self._manifest, sought is None
        if not cameras:
            return None
        with target.watch.on("cropping"):
            crops = np.stack([views[camera].crop(window) for camera in cameras])
        hopeless = (manifest.tuning.guess_score if expected else math.inf) if target.pursuit.searching else 0
        exits = target.watch.on_stages(self._graphs.exits(crops, target.memory.feed(cameras)))
        found = first_sure(exits, self._rule, manifest.full_peak, hopeless)
        last = sought or target.pursuit.box
        return Sighting(*steer(found, window, last, expected, manifest, target.rig.size), found)

    def _look_narrowly(self, target: _Target, views: dict[Camera, View], place: complex) -> Sighting | None:
        """Through the narrow window, if that leaves no doubt."""
        narrow = self._manifest.narrow
        if not narrow or not target.pursuit.steady or self._rule.tau == 1:
            return None
        window = self._window(target, place, narrow.size)
        seen = self._look(target, views, window)
        if seen is None or seen.rival is not None or seen.score < self._manifest.tuning.steady_score:
            return None
        central = abs(point_of(seen.box) - place) < NARROW_REACH * window.span
        return seen if central and is_sure(seen.exit, self._rule, seen.score) else None

    def _look_elsewhere(
        self, target: _Target, views: dict[Camera, View], home: complex, place: complex | None, sought: Box
    ) -> Sighting | None:
        if not (cameras := target.memory.known(views)):
            return None
        if place is None:
            target.search = target.search or Search(target.memory)
            place = target.search.next_place(cameras, views, home, sought, target.rig.size)
        return self._look(target, views, self._window(target, place, self._manifest.search_size, sought), sought)

    def _remember(self, target: _Target, views: dict[Camera, View]) -> None:
        box = target.pursuit.box
        with target.watch.on("templates"):
            target.memory.remember(views, self._window(target, point_of(box), self._manifest.template_size), box)

    def _window(self, target: _Target, place: complex, size: int, sought: Box | None = None) -> Window:
        length = side(*(sought or target.pursuit.box)[2:])
        # Towards the least side, but no further than training shrinks a target in its crops.
        length = max(length, min(self._manifest.tuning.least_side, length / 0.6))
        return Window(place.real, place.imag, length * size / self._manifest.target_side, size, target.fill)


def seconds_by_part(tracker: Tracker) -> dict[str, float]:
    """Spent in `update` since `init`, in those parts that are timed."""
    return dict(tracker._target.watch.seconds) if tracker._target else {}
