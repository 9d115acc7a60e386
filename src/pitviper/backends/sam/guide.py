"""When the guide checks a target, and what its verdict does to the fast model.

Each frame, the fast model goes first. Then the targets that need it most get a check. A passed check corrects the
fast model's box and template. A target that either model loses stays lost until a check finds it: until then, what
the fast model finds is only a proposal of where to check.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from pitviper.backends.base import Guidable, Proposal, Result
from pitviper.backends.sam.checks import Check, Outcome, Verdict, region_around, run_check, size_change
from pitviper.backends.sam.clicks import offers
from pitviper.backends.sam.config import Config
from pitviper.backends.sam.segmenter import RECENT_MEMORIES, Click, Memory, Segmenter
from pitviper.geometry import Box, Pixels, Point, box_around, centre, clamped, iou, moved_to, side
from pitviper.media.scene import Modality, Scene, contrast

FIRST_PRESENCE = 7.0
"""What a target's usual presence is taken to be, until it has been measured."""
GAIN = 0.15
"""Of the running means of presence and velocity."""
MOST_LOST_SCORE = 0.49


@dataclass
class MemoryBank:
    """What SAM knows of one target through one camera."""

    prompted: Memory
    margins: Point
    contrast: float
    updated_at: float
    recent: list[tuple[float, Memory]] = field(default_factory=list)
    """With their times, the newest first."""
    usual_presence: float = FIRST_PRESENCE

    @property
    def memories(self) -> tuple[Memory, ...]:
        return self.prompted, *(memory for _, memory in self.recent)

    def add(self, memory: Memory, clock: float, spacing: float) -> None:
        """The last newest one stays only if it is far enough from the one before, so the bank spans seconds."""
        if len(self.recent) > 1 and self.recent[0][0] - self.recent[1][0] < spacing:
            del self.recent[0]
        self.recent = [(clock, memory), *self.recent][:RECENT_MEMORIES]
        self.updated_at = clock


@dataclass(eq=False)
class Target:
    """Boxes and points here are moved along with the ground, so they hold in the current frame."""

    fast: Any
    """The fast model's state."""
    result: Result
    verified: Box
    """Where a check last passed, with the size that the target had when it was last in full view."""
    verified_at: float
    allowance: float
    banks: dict[Modality, MemoryBank] = field(default_factory=dict)
    ground: Point = field(default_factory=Point)
    """How far the ground has moved since the start."""
    velocity: Point = field(default_factory=Point)
    checked_at: float = -math.inf
    template_at: float = -math.inf
    alarmed: bool = False
    lost: bool = False
    failures: int = 0
    """Checks in a row."""
    lead: Proposal | None = None
    """The best place to check next, for a lost target."""
    odd_size: Box | None = None
    rejected: list[tuple[Point, float]] = field(default_factory=list)
    evidence: tuple[float, float, float] = (FIRST_PRESENCE, 0.9, 1.0)
    """Of the last check: presence, quality, and IoU with the fast model's box."""


class _Job(NamedTuple):
    target: Target
    check: Check
    ground: Point
    clock: float


class Guide:
    """Serves one session.

    Args:
        sam: Shared between sessions.
        backend: The fast model.
        every_frame: Check every target in every frame, so that each result has a mask.
    """

    def __init__(self, sam: Segmenter, backend: Guidable[Any], every_frame: bool, config: Config | None = None) -> None:
        self.sam, self._backend, self._every_frame, self._config = sam, backend, every_frame, config or Config()
        self._run_check = partial(run_check, sam=sam, config=self._config)
        self._targets: dict[str, Target] = {}
        self._allowance = self._config.saved_checks
        self._thread = ThreadPoolExecutor(1, "pitviper-guide")
        self._running: tuple[_Job, Future[Verdict]] | None = None

    def box_at(self, point: Point, scene: Scene) -> Box:
        """Of the object that a click most likely means."""
        return offers(self.sam, scene, [Click(point)])[0].box

    def update(
        self, scene: Scene, tracked: Mapping[str, tuple[Any, Result]], live: bool, run: Callable[..., Iterable[Verdict]]
    ) -> dict[str, Result]:
        """Takes each target's state and result from the fast model, and gives its final result.

        On a `live` source, one check at a time runs on a thread of its own, and counts in the frame in which it ends.
        Otherwise all due checks are `run`, as `map` does it, within this frame.
        """
        config, known = self._config, self._targets
        self._targets = {}
        for name, (state, result) in tracked.items():
            if name in known and known[name].fast is state:
                self._targets[name] = known[name]
                self._follow(known[name], scene, result)
            else:
                self._targets[name] = Target(state, result, result.box, scene.clock, config.saved_checks)
        if set(known.values()).isdisjoint(self._targets.values()):  # a new start owes nothing
            self._allowance = config.saved_checks
        self._allowance = min(self._allowance + config.most_checks_a_second * scene.interval, 2 * config.saved_checks)

        if self._running and (self._running[1].done() or not live):
            (job, verdict), self._running = self._running, None
            if job.target in self._targets.values():
                self._conclude(job, verdict.result(), scene)
        if not live or self._every_frame:
            jobs = self._due_jobs(scene, most=len(tracked))
            for job, found in zip(jobs, run(self._run_check, [job.check for job in jobs]), strict=True):
                self._conclude(job, found, scene)
        elif not self._running:
            for job in self._due_jobs(scene, most=1):
                self._running = job, self._thread.submit(self._run_check, job.check)
        return {name: self._final(target, scene) for name, target in self._targets.items()}

    def _follow(self, target: Target, scene: Scene, result: Result) -> None:
        """Take in the fast model's result, and note any reason to check soon."""
        config, shift, box = self._config, scene.camera_motion.shift or Point(), result.box
        step = Point.centre_of(box) - Point.centre_of(target.result.box) - shift
        target.result, target.ground = result, target.ground + shift
        target.verified = _shifted(target.verified, shift)
        target.rejected = [
            (at + shift, then) for at, then in target.rejected if scene.clock - then < config.revisit_seconds
        ]
        target.allowance = min(target.allowance + config.checks_a_second * scene.interval, config.saved_checks)
        if not target.banks:
            return
        if result.lost and not target.lost:
            self._lose(target)
            target.alarmed = True
        if target.lost:
            self._gather_leads(target, shift)
            return
        jumped = step.distance(target.velocity * scene.interval) > config.jump_sides * side(box.w, box.h)
        resized = size_change(box, target.verified) > config.size_alarm
        target.alarmed |= jumped or resized or result.score < config.unsure_score
        target.velocity += (step / scene.interval - target.velocity) * min(1, scene.interval / 0.7)

    def _gather_leads(self, target: Target, shift: Point) -> None:
        leads = [Proposal(_shifted(target.lead.box, shift), target.lead.score * 0.97)] if target.lead else []
        for proposal in self._backend.proposals(target.fast):
            position, reach = Point.centre_of(proposal.box), side(proposal.box.w, proposal.box.h)
            if all(position.distance(rejected) > reach for rejected, _ in target.rejected):
                leads.append(proposal)
        target.lead = max(leads, key=lambda one: one.score, default=None)

    def _lose(self, target: Target) -> None:
        target.lost = True
        self._backend.hold(target.fast, target.verified)

    def _need(self, target: Target, scene: Scene) -> float:
        """The time since its last check, over the time that is wanted between checks. From 1 on, one is due."""
        config, wanted = self._config, self._config.calm_seconds
        if target.alarmed or target.lead:
            wanted = config.urgent_seconds
        elif scene.clock - target.verified_at > config.long_loss_seconds:
            wanted *= 2
        return (scene.clock - target.checked_at) / wanted

    def _due_jobs(self, scene: Scene, most: int) -> list[_Job]:
        jobs = list[_Job]()
        for target in sorted(self._targets.values(), key=lambda one: -self._need(one, scene)):
            if not (self._every_frame or target.checked_at == -math.inf):
                if self._need(target, scene) < 1 or min(target.allowance, self._allowance) < 1:
                    continue
                target.allowance, self._allowance = target.allowance - 1, self._allowance - 1
            if check := self._plan(target, scene):
                jobs.append(_Job(target, check, target.ground, scene.clock))
            target.checked_at, target.alarmed, target.lead = scene.clock, False, None
            if len(jobs) == most:
                break
        return jobs

    def _where(self, target: Target, scene: Scene) -> tuple[Box, float]:
        """The box that the target is expected in, and how much context to give it."""
        config = self._config
        if target.lead:
            return target.lead.box, config.context
        if not target.lost or not target.failures:
            return target.result.box, config.context
        if target.failures % 2:
            course = target.velocity * min(scene.clock - target.verified_at, config.long_loss_seconds)
            return _shifted(target.verified, course), config.sweep_context
        return moved_to(target.verified, Point.centre_of(target.result.box)), config.sweep_context

    def _plan(self, target: Target, scene: Scene) -> Check | None:
        """The next check, through a camera that can see. None if there is no such camera."""
        config, result, (expected, context) = self._config, target.result, self._where(target, scene)
        region = region_around(expected, context, config.least_span, scene.size, self.sam.size)
        views = self._backend.moving_views(target.fast, scene)
        crops = {name: view.crop(region) for name, view in views.items() if len(views) == 1 or view.covers(expected)}
        if len(scene.views) > 1:
            crops = {name: crop for name, crop in crops.items() if not self._is_blind(crop, target.banks.get(name))}
        check = partial(Check, region=region, expected=expected, fast=None if target.lost else result.box)

        trusted = not target.lost and not result.lost and not target.failures and result.score >= config.unsure_score
        known = [name for name in crops if name in target.banks]
        for name in crops if trusted else ():
            unused = name in known[1:] and scene.clock - target.banks[name].updated_at > config.stale_seconds
            if unused or (name not in known and (not known or target.verified_at >= target.checked_at)):
                return check(name, crop=crops[name])
        if not known:
            if target.lead and target.lead.score >= config.unsure_score:  # SAM cannot judge, so the fast model does
                self._accept(target, scene, target.lead.box, as_template=False)
            return None
        bank = target.banks[name := known[(target.failures + 1) // 2 % len(known)]]
        sizes = expected, target.verified, *filter(None, [target.odd_size])
        recent = not target.lost or scene.clock - target.verified_at < config.continuing_seconds
        return check(
            name,
            crop=crops[name],
            memories=bank.memories,
            margins=bank.margins,
            usual_presence=bank.usual_presence,
            sizes=sizes,
            continuing=recent and bool(iou(expected, result.box) > config.continuing_iou),
            seconded=target.lead is not None and target.lead.score >= config.unsure_score,
        )

    def _is_blind(self, crop: Pixels, bank: MemoryBank | None) -> bool:
        usual = bank.contrast if bank else 0
        return contrast(crop) < max(self._config.least_contrast, self._config.blind_share * usual)

    def _conclude(self, job: _Job, verdict: Verdict, scene: Scene) -> None:
        target, check, segment = job.target, job.check, verdict.segment
        if not check.memories:
            self._learn(job, verdict)
        elif segment and verdict.box and verdict.outcome is not Outcome.FAILED:
            self._passed(job, verdict, scene)
        else:
            self._failed(job, verdict, scene)
        if segment and verdict.outcome is not Outcome.FAILED and job.clock == scene.clock:
            target.result = replace(target.result, mask=segment.mask(scene.size))

    def _learn(self, job: _Job, verdict: Verdict) -> None:
        """From a prompt, which shows SAM the target and checks nothing."""
        target, check, config = job.target, job.check, self._config
        if bank := target.banks.get(check.modality):
            bank.updated_at = job.clock
            if verdict.memory:
                bank.add(verdict.memory, job.clock, config.memory_seconds)
        elif verdict.segment and verdict.memory:
            given, mask, share = check.expected, verdict.segment.box, config.margin_share
            margins = Point((given.w / mask.w) ** share, (given.h / mask.h) ** share)
            target.banks[check.modality] = MemoryBank(verdict.memory, margins, contrast(check.crop), job.clock)
            target.verified, target.verified_at = _shifted(given, target.ground - job.ground), job.clock

    def _passed(self, job: _Job, verdict: Verdict, scene: Scene) -> None:
        target, check, config, bank = job.target, job.check, self._config, job.target.banks[job.check.modality]
        segment, box = verdict.segment, verdict.box
        assert segment is not None and box is not None
        agreement = float(iou(box, check.fast)) if check.fast else 0.0
        clear = verdict.outcome is Outcome.FOUND and segment.presence > config.clear_share * bank.usual_presence
        target.evidence = segment.presence, segment.quality, agreement
        bank.usual_presence += (
            GAIN * (segment.presence - bank.usual_presence) * min(1, (job.clock - target.verified_at) / 0.5)
        )
        if verdict.memory:
            bank.add(verdict.memory, job.clock, config.memory_seconds)
        if clear:
            bank.contrast = contrast(check.crop)
        if check.fast and target.lost:  # it was lost while the check ran
            return

        if check.fast and agreement > config.agreeing_iou:
            weight = config.guide_weight if verdict.outcome is Outcome.FOUND else 1 - config.guide_weight
            box = _carried(check.fast, box, target.result.box, weight)
        else:
            box = _shifted(box, target.ground - job.ground)
        as_template = clear and scene.clock - target.template_at > config.template_seconds
        size = box if clear else target.verified
        self._accept(target, scene, box, as_template)
        target.verified = moved_to(size, Point.centre_of(box))

    def _accept(self, target: Target, scene: Scene, box: Box, as_template: bool) -> None:
        box = box_around(*clamped(*centre(box), scene.size), *clamped(max(box.w, 1), max(box.h, 1), scene.size))
        self._backend.correct(target.fast, scene, box, as_template)
        score = max(target.result.score, self._config.unsure_score)
        target.result = replace(target.result, box=box, score=score, lost=False)
        target.lost, target.failures, target.verified_at = False, 0, scene.clock
        target.lead, target.odd_size, target.rejected = None, None, []
        if as_template:
            target.template_at = scene.clock

    def _failed(self, job: _Job, verdict: Verdict, scene: Scene) -> None:
        """One failure is forgiven, if the fast model is sure and SAM has not ruled the target out."""
        target, check, config, segment = job.target, job.check, self._config, verdict.segment
        presence, moved = segment.presence if segment else -5.0, target.ground - job.ground
        target.evidence = presence, segment.quality if segment else 0.0, 0.0
        target.failures += 1
        target.alarmed |= target.failures == 1
        ruled_out = presence < 0 and len(scene.views) == 1
        if not target.lost and (target.failures > 1 or ruled_out or target.result.score < config.unsure_score):
            self._lose(target)
        centred = check.region.span < config.sweep_context * math.sqrt(check.expected.w * check.expected.h) * 0.99
        if centred:
            target.rejected.append((Point.centre_of(check.expected) + moved, scene.clock))
        target.odd_size = None
        if segment and verdict.box and presence > config.agreeing_presence and segment.quality > config.least_quality:
            box = _shifted(verdict.box, moved)
            if presence > config.clear_share * check.usual_presence:
                target.odd_size = box
            position = Point.centre_of(box)
            if target.lost and all(position.distance(at) > side(box.w, box.h) / 2 for at, _ in target.rejected):
                target.lead = Proposal(moved_to(target.verified, position), 0.5)  # SAM is surer of what is centred

    def _final(self, target: Target, scene: Scene) -> Result:
        result = target.result
        if target.lost:
            return replace(result, lost=True, score=min(result.score, MOST_LOST_SCORE))
        return result


def _shifted(box: Box, shift: Point) -> Box:
    return Box(box.x + shift.x, box.y + shift.y, box.w, box.h)


def _carried(before: Box, corrected: Box, now: Box, weight: float) -> Box:
    """`now`, with a share of the correction that turned an earlier box into `corrected`."""
    position = Point.centre_of(now) + (Point.centre_of(corrected) - Point.centre_of(before)) * weight
    w, h = now.w * (corrected.w / before.w) ** weight, now.h * (corrected.h / before.h) ** weight
    return box_around(position.x, position.y, w, h)
