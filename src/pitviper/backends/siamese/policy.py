"""Which candidate is the target: where to expect it, when to call it lost, and when to take it back.

A policy runs no inference. Each frame, the back end calls it three times:

1. `predict` says where to search.
2. `redetection` is told the candidate found there, and may ask for one more search.
3. `update` is told both candidates, and settles the box and the state.

A lost target is found again in one of two ways. In the search region around its predicted position, one good score
is enough. Anywhere else, a candidate becomes a proposal, and must score nearly as well as the target used to, twice
in a row. While the guide holds a target lost, neither ends the loss: the candidates go to the guide.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from pitviper.backends.siamese.config import Config
from pitviper.backends.siamese.decoding import Candidate
from pitviper.backends.siamese.motion import MotionModel
from pitviper.geometry import Box, Point, moved_to, side
from pitviper.homography import Size
from pitviper.media.camera_motion import Thumbnail
from pitviper.media.scene import Scene


class State(Enum):
    TRACKING = auto()
    """The target is seen, and alone in its box."""
    UNCERTAIN = auto()
    """A distractor crosses it. The box keeps its course and its size, and the template is not updated."""
    LOST = auto()
    """It is not seen. Re-detection searches one more region each frame."""
    OUT_OF_VIEW = auto()
    """It is lost at the picture's edge, so it has probably left. Re-detection prefers the edges."""
    VERIFYING = auto()
    """It is still lost, and re-detection has a proposal that is being checked."""

    @property
    def lost(self) -> bool:
        return self not in (State.TRACKING, State.UNCERTAIN)


class Query(NamedTuple):
    """One more search, for a target of this box's size."""

    box: Box
    position: Point | None
    """None leaves the choice to re-detection, which takes the region whose colours match best."""


class Policy(Protocol):
    box: Box
    state: State
    proposals: list[Candidate]
    """The last frame's candidates, while the target is held."""

    @property
    def lost_frames(self) -> int:
        """Frames since the target was lost; 0 while it is seen."""

    @property
    def steady(self) -> bool:
        """The target is likely to be just where it is predicted, with no distractor near it."""

    def move(self, box: Box) -> None:
        """The frame's size has changed, and this is the same box in the new pixels."""

    def predict(self, scene: Scene) -> Point: ...

    def redetection(self, local: Candidate) -> Query | None: ...

    def update(self, local: Candidate, redetected: Candidate | None) -> Candidate:
        """Returns the candidate that the frame's result rests on."""

    def hold(self, like: Box) -> None:
        """The guide calls the target lost. Only `correct` can end that. The box takes `like`'s size."""

    def correct(self, box: Box) -> None:
        """The guide has found the target in this box."""


class ShortTermPolicy:
    """HiFT's own way: every peak is taken, and nothing is searched for."""

    lost_frames = 0
    steady = False

    def __init__(self, box: Box, config: Config) -> None:
        self.box, self.state, self._config = box, State.TRACKING, config
        self.proposals: list[Candidate] = []

    def move(self, box: Box) -> None:
        self.box = box

    def hold(self, like: Box) -> None:
        self.box = moved_to(like, Point.centre_of(self.box))

    def correct(self, box: Box) -> None:
        self.box, self.state = box, State.TRACKING

    def predict(self, scene: Scene) -> Point:
        return Point.centre_of(self.box)

    def redetection(self, local: Candidate) -> Query | None:
        return None

    def update(self, local: Candidate, redetected: Candidate | None) -> Candidate:
        self.box = local.box
        self.state = State.LOST if local.score < self._config.lost_score else State.TRACKING
        self.proposals = [] if self.state.lost else [local]
        return local


@dataclass
class _Verification:
    """Of one proposal."""

    box: Box
    looks: int = 0
    passes: int = 0
    """In a row."""


@dataclass
class _Loss:
    """What is known of one stretch in which the target is lost."""

    last_seen: Point
    after_cut: bool = False
    """The picture cut to another scene, so neither the camera's motion nor weak peaks say where the target is."""
    scene: Thumbnail | None = None
    """The scene from before the cut, until it comes back."""
    held: bool = False
    """Only the guide can end this loss. What would have ended it is offered in `proposals`."""
    frames: int = 0
    seconds: float = 0.0
    searches: int = 0
    proposal: _Verification | None = None


class LongTermPolicy:
    def __init__(self, box: Box, config: Config) -> None:
        self.box, self.state, self._config = box, State.TRACKING, config
        self._motion = MotionModel(Point.centre_of(box), config)
        self._loss: _Loss | None = None
        self._frame_size: Size = (0, 0)
        self._frames_seen = 1
        self._last_score, self._mean_score = 0.0, config.update_score
        self.proposals: list[Candidate] = []

    def hold(self, like: Box) -> None:
        self.box = moved_to(like, Point.centre_of(self.box))
        self._loss = self._loss or _Loss(Point.centre_of(self.box))
        self._loss.held = True
        if not self.state.lost:
            self.state = State.LOST

    def correct(self, box: Box) -> None:
        position = Point.centre_of(box)
        if position.distance(self._motion.target.position) > side(box.w, box.h):
            self._motion = MotionModel(position, self._config)
        self._motion.target.position, self._motion.crossing = position, False
        self.box, self.state, self._loss, self.proposals = box, State.TRACKING, None, []

    @property
    def lost_frames(self) -> int:
        return self._loss.frames if self._loss else 0

    @property
    def steady(self) -> bool:
        confident = not self.state.lost and self._last_score >= self._config.steady_score
        whole_region_due = self._frames_seen % self._config.whole_frames == 0
        return confident and self._motion.distractor is None and not whole_region_due

    def move(self, box: Box) -> None:
        self.box, self._motion = box, MotionModel(Point.centre_of(box), self._config)
        if self._loss:
            self._loss.last_seen, self._loss.proposal = Point.centre_of(box), None
            self.state = State.LOST

    def predict(self, scene: Scene) -> Point:
        config, loss, camera = self._config, self._loss, scene.camera_motion
        self._frame_size = scene.size
        if loss:
            loss.seconds += scene.interval
        if loss and loss.scene:
            alike = camera.after and camera.after.histogram_intersection(loss.scene) > config.same_scene_intersection
            if camera.cut or alike or loss.seconds > config.other_scene_seconds:
                loss.scene = None
        elif camera.cut and len(scene.views) == 1:  # with two cameras, it is more likely that one has gone blind
            last_seen = loss.last_seen if loss else Point.centre_of(self.box)
            self._loss = loss = _Loss(last_seen, after_cut=True, scene=camera.before, held=bool(loss and loss.held))
            self.state = State.LOST
        if loss and loss.after_cut:
            self._motion = MotionModel(loss.last_seen, config)
        else:
            self._motion.predict(camera.shift, scene.interval, scene.size)
        return self._motion.target.position

    def redetection(self, local: Candidate) -> Query | None:
        config, loss = self._config, self._loss
        if not loss or not loss.frames or (self._is_back(loss, local) and not loss.held):
            return None
        if loss.proposal:
            return Query(loss.proposal.box, Point.centre_of(loss.proposal.box))
        nearly_found = local.score >= config.nearly_found_share * config.lost_score and not loss.after_cut
        interval = config.search_frames * (2 if loss.seconds > config.long_loss_seconds else 1)
        if (nearly_found and not loss.held) or loss.frames % interval:
            return None
        drifted = loss.last_seen.distance(self._motion.target.position) > side(self.box.w, self.box.h)
        if drifted and loss.frames % config.revisit_frames == 0:
            return Query(self.box, loss.last_seen)
        zoom = config.redetection_zooms[loss.searches % len(config.redetection_zooms)]
        return Query(Box(0, 0, zoom * self.box.w, zoom * self.box.h), None)

    def update(self, local: Candidate, redetected: Candidate | None) -> Candidate:
        config, loss, chosen = self._config, self._loss, local
        if loss is None:
            if local.score < config.lost_score:
                loss = _Loss(Point.centre_of(self.box))
        else:
            found = self._found(loss, local, redetected)
            if loss.held:
                self.proposals = [
                    one for one in (local, redetected) if one and one.score >= config.least_proposed_score
                ]
            elif found:
                loss, chosen = None, found
                if found is redetected:
                    self._motion = MotionModel(Point.centre_of(found.box), config)

        self._loss, self._last_score = loss, chosen.score
        self._place_box(chosen)
        if loss:
            loss.frames += 1
            unseen = State.OUT_OF_VIEW if self._at_edge() else State.LOST
            self.state = State.VERIFYING if loss.proposal else unseen
        else:
            self._frames_seen += 1
            self._mean_score += max(config.mean_score_gain, 1 / self._frames_seen) * (chosen.score - self._mean_score)
            self.state = State.UNCERTAIN if self._motion.crossing else State.TRACKING
        return chosen

    def _found(self, loss: _Loss, local: Candidate, redetected: Candidate | None) -> Candidate | None:
        """The candidate that has proved to be the lost target, if any has. It moves the verification on by a frame."""
        if not (query := self.redetection(local)):
            return local if self._is_back(loss, local) else None
        if query.position is None:
            loss.searches += 1
        if not self._verify(loss, 0 if loss.held else local.score, redetected):
            return None
        loss.proposal = None
        return redetected

    def _is_back(self, loss: _Loss, local: Candidate) -> bool:
        return local.score >= self._needed_score(loss, share=0)

    def _at_edge(self) -> bool:
        (width, height), position = self._frame_size, self._motion.target.position
        margin = min(position.x, position.y, width - position.x, height - position.y)
        return margin <= side(self.box.w, self.box.h)

    def _needed_score(self, loss: _Loss, share: float) -> float:
        """What a candidate must score to be the lost target: `found_score`, and a `share` of the target's mean."""
        if loss.scene:
            share = self._config.other_scene_share
        return max(self._config.found_score, self._mean_score * share)

    def _verify(self, loss: _Loss, to_beat: float, redetected: Candidate | None) -> bool:
        """Start, keep or drop the proposal. Returns whether it has proved to be the target."""
        config, needed = self._config, self._needed_score(loss, self._config.redetection_share)
        if redetected is None or redetected.score <= max(to_beat, config.proposal_share * needed):
            loss.proposal = None
            return False
        proposal = loss.proposal or _Verification(redetected.box)
        proposal.box = redetected.box
        proposal.looks += 1
        proposal.passes = proposal.passes + 1 if redetected.score >= needed else 0
        loss.proposal = proposal if proposal.passes or proposal.looks < config.verifying_looks else None
        return proposal.passes >= config.verifying_passes

    def _place_box(self, chosen: Candidate) -> None:
        """A weak peak is still the best guess of a lost target. With none, the box goes on as it was going."""
        motion, position = self._motion, Point.centre_of(chosen.box)
        if chosen.score < self._config.guess_score or (self._loss and self._loss.after_cut):
            motion.coast()
            self.box = moved_to(self.box, motion.target.position)
        else:
            confident = self._loss is None or (self._loss.held and chosen.score >= self._config.found_score)
            motion.update(position, chosen.distractor, side(self.box.w, self.box.h), confident)
            self.box = moved_to(self.box, position) if motion.crossing else chosen.box
