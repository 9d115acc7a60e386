"""Where the target and its nearest distractor will be. Each moves steadily over ground that the camera moves."""

from dataclasses import dataclass

from pitviper.backends.siamese.config import Config
from pitviper.geometry import Point, clamped
from pitviper.homography import Size


@dataclass
class AlphaBetaFilter:
    """Its alpha is 1: a measured position is taken as it is. Velocity is in pixels a frame."""

    position: Point
    velocity: Point = Point()  # noqa: RUF009, since a Point is frozen
    measurements: int = 0
    unseen_frames: int = 0

    def predict(self, camera_shift: Point, pace: float) -> None:
        self.velocity *= pace
        self.position += camera_shift + self.velocity
        self.unseen_frames += 1

    def update(self, position: Point, beta: float) -> None:
        """The first measurements count more than `beta`. With a beta of 0, the velocity stays."""
        self.measurements += 1
        if beta:
            gain = max(beta, 1 / (self.measurements + 0.5))
            self.velocity += (position - self.position) * gain / max(1, self.unseen_frames)
        self.position, self.unseen_frames = position, 0


class MotionModel:
    def __init__(self, position: Point, time: float | None, config: Config) -> None:
        self._config = config
        self.target = AlphaBetaFilter(position)
        self.distractor: AlphaBetaFilter | None = None
        self.crossing = False
        """The distractor is on the target, so a peak there may be either."""
        self._camera_shift = Point()
        self._time, self._interval = time, 0.0

    def predict(self, camera_shift: Point | None, time: float | None, size: Size) -> None:
        """Move on to the next frame, which has this size."""
        pace = self._pace(time)
        self._camera_shift = camera_shift or self._camera_shift * (self._config.unknown_shift_gain * pace)
        self.target.predict(self._camera_shift, pace)
        self.target.position = Point(*clamped(self.target.position.x, self.target.position.y, size))
        if self.distractor:
            self.distractor.predict(self._camera_shift, pace)
            if self.distractor.unseen_frames > self._config.distractor_frames:
                self.distractor = None

    def _pace(self, time: float | None) -> float:
        """This interval between frames, over the last one. It is not 1 where frames were dropped."""
        last = self._interval
        self._interval = 0.0 if time is None or self._time is None else time - self._time
        self._time = time
        if min(self._interval, last) <= 0:
            return 1
        return min(max(round(self._interval / last, 1), 0.2), 5)

    def update(self, position: Point, second_peak: Point | None, side: float, confident: bool) -> None:
        """Take in a candidate. One that is not `confident` says nothing of the velocity."""
        config, target, distractor = self._config, self.target, self.distractor
        off_course = position.distance(target.position) / side
        near = config.crossing_sides * side
        distractor_near = distractor is not None and (
            distractor.position.distance(target.position) < near
            or (self.crossing and off_course > config.on_course_sides)
        )
        self.crossing = distractor_near and second_peak is None and off_course < config.crossing_sides
        if self.crossing:
            if off_course < config.on_course_sides:
                target.position += (position - target.position) * config.crossing_gain
            return

        target.update(position, config.velocity_gain if confident else 0)
        if not confident:
            self.coast()
        if second_peak and distractor and second_peak.distance(distractor.position) < near:
            distractor.update(second_peak, config.velocity_gain)
        elif second_peak:
            self.distractor = AlphaBetaFilter(second_peak)

    def coast(self) -> None:
        """The target was not clearly seen."""
        self.target.velocity *= self._config.velocity_decay
