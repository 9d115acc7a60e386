"""The studio behind its page: the actions that the page can ask for, and the state that it shows."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pitviper import Box, Frame, InputError, Result, Session
from pitviper.errors import counted_as
from pitviper.labels.masks import Mask
from pitviper.media.alignment import Alignment, as_alignment
from pitviper.media.frame import size_of
from pitviper.media.overlay import COLOURS
from pitviper.media.panels import as_shown
from pitviper.studio import project as edits
from pitviper.studio.exporting import Exporter, Kind
from pitviper.studio.footage import FrameCache, mask_picture
from pitviper.studio.guiding import Click, Guidance, scene_of
from pitviper.studio.history import History
from pitviper.studio.project import Match, Project, Run, Sample, Segment, Target
from pitviper.studio.worker import Worker
from pitviper.studio.workfile import WorkFile, in_words
from pitviper.tracking.inputs import as_box, check_name

Index = Annotated[int, Field(ge=0)]
COUNT_SECONDS = 5.0
"""The longest that counting the frames waits for the first picture to be shown, or that an action waits for it."""
GUIDE_SECONDS = 60.0
"""The longest that a click waits for the guide to load, once its weights are there."""
BORROW_SECONDS = 0.5
"""While the picture moves, a frame without a mask shows one from at most this far away."""
OFFER_COLOUR = 255, 120, 40


class Action(BaseModel):
    """`forward` is the Track button, which fills every gap, and `backward` is Track back."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    do: Literal[
        "draw", "erase", "absent", "present", "rename", "remove", "forward", "backward", "again", "stop",
        "undo", "redo", "align", "unalign", "export", "stop-export",
    ]  # fmt: skip
    video: str | None = None
    """The fingerprint of the video that the page shows."""
    target: int = 0
    """A target's id. 0 draws a new one."""
    frame: Index = 0
    other: Index = 0
    """An absence's other end."""
    box: tuple[float, float, float, float] | None = None
    name: str = ""
    matches: Annotated[tuple[Match, ...], Field(max_length=50)] = ()
    kind: Kind = "csv"
    every: Annotated[int, Field(ge=1)] = 1
    masks: bool = False


class Question(BaseModel):
    """What object do these clicks mean?"""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    video: str | None = None
    frame: Index
    clicks: Annotated[tuple[Click, ...], Field(min_length=1, max_length=50)]


class Note(BaseModel):
    """What the page says after an action, and the action that takes it back."""

    text: str
    offer: Literal["undo", "redo"] | None = None


class Studio:
    """`options` are those of `pitviper track` that choose the model that `make_session` uses."""

    def __init__(
        self,
        frames: FrameCache,
        alignment: Alignment,
        make_session: Callable[[Alignment], Session],
        options: list[str],
        work: Path,
        exports: Path,
        guide: Guidance,
    ) -> None:
        self.frames, self._alignment, self.guide = frames, alignment, guide
        self._offered: dict[tuple[int, tuple[float, ...] | None], Mask] = {}
        self.history = History(WorkFile(work, frames.identity))
        self.worker = Worker(self.history, frames, lambda project: make_session(self.alignment(project)), guide.settled)
        self.exporter = Exporter(self.history, frames, self.alignment, exports, options, guide, self.worker.masks)
        threading.Thread(target=self._count, daemon=True).start()

    def _count(self) -> None:
        self.frames.count_wanted.wait(COUNT_SECONDS)
        try:
            self.frames.count_frames()
        except (InputError, OSError) as error:
            self.worker.fail(in_words(error))

    def alignment(self, project: Project) -> Alignment:
        """Clicked points overrule the alignment that the studio was started with."""
        return as_alignment(project.matches) if self._has_points(project) else self._alignment

    def _has_points(self, project: Project) -> bool:
        return self.frames.recording.paired and len(project.matches) >= 2

    def alignment_problem(self, project: Project) -> str | None:
        """Why the two cameras cannot be used together, if they cannot."""
        try:
            if self.frames.thermal_size:
                self.alignment(project).between(self.frames.thermal_size, self.frames.size)
        except InputError as error:
            unaligned = not self._has_points(project) and self._alignment.matrix is None
            return f"{'the cameras show different views' if unaligned else error}: press Align"
        return None

    def _check_video(self, fingerprint: str | None) -> None:
        if fingerprint not in (None, self.frames.identity.video):
            raise InputError("the studio has been started on another video")

    def _whole_frame(self, index: int) -> Frame:
        if (frame := self.frames.frame(index)).index != index:
            raise InputError(f"frame {index} is damaged: draw in another one")
        return frame

    def offers(self, question: Question) -> list[dict[str, object]]:
        """The project stays as it is. If one of these boxes is drawn next, it keeps its mask."""
        self._check_video(question.video)
        scene = scene_of(self._whole_frame(question.frame), self.alignment(self.history.project))
        self.guide.settled.wait(0 if self.guide.downloading else GUIDE_SECONDS)
        found = self.guide.needed().offers(scene, question.clicks)
        masks = {as_box(box, *scene.size): mask for box, mask in found}
        self._offered = {(question.frame, box): mask for box, mask in masks.items()}
        return [_shown_mask(mask, OFFER_COLOUR, box, box) for box, mask in masks.items()]

    def masks(self, frame: int, borrow: bool) -> list[dict[str, object]]:
        reach, shown = round(BORROW_SECONDS * self.frames.fps) if borrow else 0, []
        for target in self.history.project.targets:
            sample = target.sample(frame)
            if sample and not sample.lost and (found := self.worker.masks.nearest(target, frame, reach)):
                (made_in, mask), colour = found, COLOURS[target.colour % len(COLOURS)]
                shown.append(_shown_mask(mask, colour, made_in.box, sample.box) | {"target": target.id})
        return shown

    def act(self, action: Action) -> Note | None:
        frames, history = self.frames, self.history
        self._check_video(action.video)
        frames.count_wanted.set()
        if action.do in ("forward", "export") and not frames.counted.wait(COUNT_SECONDS):
            raise InputError("the video's frames are still being counted: try again in a moment")
        if (last := max(action.frame, action.other)) >= frames.count:
            raise InputError(f"the video has no frame {last}")
        with history.changed:
            before = history.project
            match action.do:
                case "export":
                    self.exporter.start(action.kind, action.every, action.masks, self.alignment_problem(before))
                case "stop-export":
                    self.exporter.stop()
                case "stop":
                    history.stop()
                case "undo":
                    history.undo()
                case "redo":
                    history.redo()
                case _:
                    edited = self._edited(before, action)
                    self.worker.focus, self.worker.latest = (action.target, action.frame), None
                    history.commit(edited)
            return _note(action, before, history.project)

    def _edited(self, project: Project, action: Action) -> Project:
        if action.do in ("forward", "backward", "again") and (problem := self.alignment_problem(project)):
            raise InputError(problem)
        match action.do:
            case "forward":
                if not any(target.keyframes for target in project.targets):
                    raise InputError("draw a box around the object first")
                count = self.frames.count
                filled = (target.with_keyframes(*edits.without_gaps(target, count)) for target in project.targets)
                return replace(project, targets=tuple(filled))
            case "again":
                return edits.track_again(project)
            case "align":
                return self._aligned(project, action.matches)
            case "unalign":
                return self._with_matches(project, ())
            case "remove":
                removed = project.target(action.target)
                return replace(project, targets=tuple(one for one in project.targets if one is not removed))
            case "draw" if not action.target:
                return project.with_target(self._edited_target(project.new_target(), action))
        return project.with_target(self._edited_target(project.target(action.target), action))

    def _edited_target(self, target: Target, action: Action) -> Target:
        match action.do:
            case "draw":
                frame = self._whole_frame(action.frame)
                box = as_box(action.box, *size_of(as_shown(frame)))
                sample = Sample.of(Result(box=box, score=1.0, lost=False, depth=0), frame.time)
                if mask := self._offered.get((frame.index, action.box)):
                    self.worker.masks.keep(frame.index, sample.box, mask, accepted=True)
                return edits.draw(target, frame.index, sample)
            case "erase":
                return edits.erase(target, action.frame)
            case "absent":
                return edits.mark_absent(target, action.frame, action.other)
            case "present":
                return edits.clear_absence(target, action.frame)
            case "backward":
                return edits.track_back(target, action.frame)
        return replace(target, name=check_name(action.name.strip()))

    def _aligned(self, project: Project, matches: tuple[Match, ...]) -> Project:
        if not self.frames.thermal_size:
            raise InputError("aligning takes both cameras")
        if len(matches) < 2:
            raise InputError("click at least two points in both pictures")
        as_alignment(matches).between(self.frames.thermal_size, self.frames.size)
        return self._with_matches(project, matches)

    def _with_matches(self, project: Project, matches: tuple[Match, ...]) -> Project:
        """What was tracked is tracked again, if the cameras can be used together."""
        edited = replace(project, matches=matches)
        return edited if edited == project or self.alignment_problem(edited) else edits.track_again(edited)

    def run(self, run_id: int) -> Run:
        """An empty one, if an edit has just dropped it."""
        for target in self.history.project.targets:
            for run in (target.outdated, *(segment.run for segment in target.segments())):
                if run.id == run_id:
                    return run
        return Run()

    def state(self) -> dict[str, Any]:
        frames, history, worker = self.frames, self.history, self.worker
        busy, latest, project = worker.busy, worker.latest, history.project
        if latest:
            frames.keep(latest)  # the page may ask for it next
        return {
            "video": {
                "id": frames.identity.video,
                "thermal": frames.identity.thermal,
                "name": frames.recording.path.resolve().name,
                "size": frames.size,
                "fps": frames.fps,
                "frames": frames.count,
                "counted": frames.counted.is_set(),
                "paired": frames.recording.paired,
                "thermalOnly": frames.recording.source is None,
            },
            "palette": [f"#{red:02x}{green:02x}{blue:02x}" for blue, green, red in COLOURS],
            "file": history.file.path.name,
            "unsaved": history.file.problem,
            "targets": [_described(target, frames.count) for target in project.targets],
            "matches": project.matches,
            "unaligned": self.alignment_problem(project),
            "undo": bool(history.past),
            "redo": bool(history.future),
            "busy": busy,
            "latest": latest and latest.index,
            "failure": worker.failure,
            "guide": self.guide.state(),
            "masks": worker.masks.added,
            "export": self.exporter.state(),
        }


def _shown_mask(mask: Mask, colour: tuple[int, int, int], made_in: Box, box: Box) -> dict[str, object]:
    """A mask that was made in one box, moved and stretched to another."""
    (x, y, w, h), png = mask_picture(mask, colour)
    across, down = box.w / made_in.w, box.h / made_in.h
    extent = box.x + (x - made_in.x) * across, box.y + (y - made_in.y) * down, w * across, h * down
    return {"box": box, "extent": extent, "png": png}


def _note(action: Action, before: Project, after: Project) -> Note | None:
    """Every action comes through here, so none removes or replaces a box without saying so."""
    if action.do == "forward" and before == after and not after.pending:
        return Note(text="every frame is tracked already")
    if action.do == "backward" and before == after:
        return Note(text="that is tracked already: to track back from this frame, draw the box here first")
    removed, replaced = edits.count_changes(before, after)
    parts = [f"removed {before.target(action.target).name}"] if action.do == "remove" else []
    if removed:
        parts.append(f"its {counted_as(removed, 'box')}" if parts else f"removed {counted_as(removed, 'box')}")
    if replaced:
        parts.append(f"tracking {counted_as(replaced, 'box')} again")
    return Note(text=" and ".join(parts), offer="redo" if action.do == "undo" else "undo") if parts else None


def _described(target: Target, frames: int) -> dict[str, object]:
    """The page fetches a run's samples when it has fewer than `count`."""

    def segment(one: Segment) -> dict[str, int]:
        return {"run": one.run.id, "length": one.length, "done": one.done, "count": len(one.run.samples)}

    keyframes = [
        {"frame": one.frame, "box": one.sample.box, "forward": segment(one.forward), "backward": segment(one.backward)}
        for one in target.keyframes
    ]
    return {
        "id": target.id,
        "name": target.name,
        "colour": target.colour,
        "keyframes": keyframes,
        "outdated": {"run": target.outdated.id, "count": len(target.outdated.samples)},
        "absent": target.absent,
        "gaps": edits.without_gaps(target, frames) != target.keyframes,
    }
