"""The project as files for other tools, and as the command that tracks from the same drawn boxes."""

import io
import math
import shutil
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from pathlib import Path
from typing import Literal
from zipfile import ZipFile, ZipInfo

import numpy as np
import oslex

from pitviper import Box, Frame, InputError
from pitviper.errors import counted_as, listed
from pitviper.geometry import GREY
from pitviper.homography import Size
from pitviper.labels import formats
from pitviper.labels.masks import Mask
from pitviper.labels.trackfile import write_track_file
from pitviper.labels.tracks import Row, Tracks
from pitviper.media.alignment import Alignment, AlignmentFile
from pitviper.media.overlay import Mark
from pitviper.media.panels import Panels
from pitviper.media.reader import stored_scale
from pitviper.media.thermal import GainControl
from pitviper.media.writer import VideoEncoder
from pitviper.outputs import OutputFile, claim_numbered, make_folder, output_folder
from pitviper.records import write_record
from pitviper.studio.footage import FrameCache, Recording
from pitviper.studio.guiding import Guidance, Masks, scene_of
from pitviper.studio.history import History
from pitviper.studio.project import Project, Sample, Target, without_gaps
from pitviper.studio.workfile import in_words

Kind = Literal["csv", "jsonl", "mot", "cvat", "yolo", "coco", "video", "training", "command"]
NAMES: dict[Kind, tuple[str, str]] = {
    "csv": ("tracks", ".csv"),
    "jsonl": ("tracks", ".jsonl"),
    "mot": ("mot", ".txt"),
    "cvat": ("cvat", ".xml"),
    "yolo": ("yolo", ""),
    "coco": ("coco", ""),
    "video": ("tracked", ".mp4"),
    "training": ("training", ""),
    "command": ("command", ".txt"),
}


@dataclass
class Export:
    """One export, as far as it has come. It has no project while it waits for tracking or the guide."""

    kind: Kind
    every: int
    masks: bool
    project: Project | None = None
    path: Path | None = None
    share: float = 0.0
    done: bool = False
    stopped: bool = False
    failure: str | None = None
    remarks: list[str] = field(default_factory=list)
    command: str | None = None


@dataclass
class Exporter:
    """`options` are those of `pitviper track` that choose the model."""

    history: History
    frames: FrameCache
    alignment: Callable[[Project], Alignment]
    folder: Path
    options: list[str]
    guide: Guidance
    masks: Masks
    last: Export | None = None

    def start(self, kind: Kind, every: int, masks: bool, alignment_problem: str | None) -> None:
        """Even an export that is refused takes the place of the last, so that the old file is not offered as new."""
        if self.last and not self.last.done:
            raise InputError("another export is still running")
        self.last = Export(kind, every, masks and kind in ("yolo", "coco", "video"))
        if alignment_problem and kind in ("video", "training", "command"):
            self.last.failure, self.last.done = alignment_problem, True
        else:
            threading.Thread(target=self._run, args=[self.last], daemon=True).start()

    def stop(self) -> None:
        with self.history.changed:
            if self.last:
                self.last.stopped = True
            self.history.changed.notify_all()

    def download(self) -> Path:
        """The last export, if it is whole and of the project as it is now."""
        export = self.last
        if not export or not export.done or not export.path:
            raise InputError("there is no finished export")
        if export.project != self.history.project:
            raise InputError("the work has changed since the last export: export again")
        if not export.path.exists():
            raise InputError(f"{export.path.name} is no longer there: export again")
        return export.path

    def state(self) -> dict[str, object] | None:
        if not (export := self.last):
            return None
        done, failure = export.done, export.failure
        try:
            path = self.download() if done and not failure else None
        except InputError as error:
            path, failure = None, str(error)
        return {
            "done": done,
            "waiting": export.project is None,
            "share": export.share,
            "failure": failure,
            "path": path and str(path),
            "download": path and path.name + (".zip" if path.is_dir() else ""),
            "remarks": export.remarks,
            "command": export.command,
        }

    def _run(self, export: Export) -> None:
        history = self.history
        while (export.masks or export.kind == "command") and not export.stopped:
            if self.guide.settled.wait(0.1):
                break
        with history.changed:
            history.changed.wait_for(lambda: export.stopped or not history.project.pending)
            export.project = project = history.project
        try:
            export.path = self._write(export, project)
        except Exception as error:  # whatever it is, the page must be told
            export.failure = f"nothing was exported: {in_words(error)}"
        export.done = True

    def _write(self, export: Export, project: Project) -> Path:
        writer = _Writer(self, export, project)
        kind, suffix = NAMES[export.kind]
        make_folder(self.folder)
        with ExitStack() as stack:

            def claim(path: Path) -> tuple[Path, Path]:
                if suffix:
                    return path, stack.enter_context(OutputFile(path)).draft
                return path, stack.enter_context(output_folder(path, lambda folder: folder.rglob("[!.]*")))

            path, draft = claim_numbered(self.frames.recording.path, kind, suffix, claim, self.folder)
            for export.share in stack.enter_context(closing(writer.write(draft, path))):
                if export.stopped:
                    raise InputError("it was stopped")
        return path


class _Writer:
    """Writes one export. The longer steps yield the share that is done."""

    def __init__(self, exporter: Exporter, export: Export, project: Project) -> None:
        self._export, self._targets, self._options = export, project.targets, exporter.options
        self._frames, self._recording = exporter.frames, exporter.frames.recording
        self._alignment, self._guide, self._masks = exporter.alignment(project), exporter.guide, exporter.masks
        by_frame: dict[int, list[tuple[Target, Sample]]] = {}
        for target in project.targets:
            for frame, sample in target.samples().items():
                by_frame.setdefault(frame, []).append((target, sample))
        self._by_frame = dict(sorted(by_frame.items()))
        if not by_frame:
            raise InputError("draw a box first")
        if gaps := [one.name for one in self._targets if without_gaps(one, self._frames.count) != one.keyframes]:
            export.remarks.append(f"Tracking is not complete for {listed(gaps)}: press Track, and export again.")

    def write(self, path: Path, final: Path) -> Generator[float]:
        """To the draft at `path`, which is to become `final`."""
        yield 0.0
        match kind := self._export.kind:
            case "csv" | "jsonl":
                self._tracks(path, kind)
            case "mot":
                formats.write_mot(self._labels().tracks, path)
            case "cvat":
                with self._recording.open() as video:
                    formats.write_cvat(self._labels()._replace(stored_scale=stored_scale(video)), path)
            case "yolo" | "coco":
                yield from self._data_set(path, kind)
            case "video":
                yield from self._video(path)
            case "training":
                yield from self._training(path)
            case "command":
                self._command(path, final.with_suffix(".alignment.json").absolute())

    def _labels(self, without_absent: bool = False) -> formats.Labels:
        absent = {target.id: target.absent_frames() if without_absent else () for target in self._targets}
        rows = (
            Row(frame, target.name, sample.box, sample.score, sample.lost)
            for frame, samples in self._by_frame.items()
            for target, sample in samples
            if frame not in absent[target.id]
        )
        return formats.Labels(Tracks.from_rows(rows), self._frames.size, self._frames.count)

    def _data_set(self, folder: Path, kind: Literal["yolo", "coco"]) -> Iterator[float]:
        """A frame with a lost target is left out, since it may show it. One with an absent target is not."""
        labels, every = self._labels(without_absent=True), self._export.every
        count = labels.count_stills(every)
        self._export.remarks.insert(0, f"It has {counted_as(count, 'picture')}.")
        masks, passes = dict[tuple[int, str], Mask](), 2 if self._export.masks else 1
        if self._export.masks:
            yield from (done / count / passes for done in self._segment(labels.stills(every), masks))
        labels = labels._replace(tracks=replace(labels.tracks, masks=masks))
        with self._recording.open() as video:
            for done in formats.write_data_set(kind, labels, every, video, folder):
                yield 1 - (1 - done / count) / passes

    def _segment(self, stills: Tracks, masks: dict[tuple[int, str], Mask]) -> Iterator[int]:
        """Fill `masks` for these rows, and yield how many frames are done.

        Where the guide finds no object, the whole box is the mask, because YOLO cannot mix polygons with boxes.
        """
        whole_boxes = 0
        for done, (index, rows) in enumerate(groupby(stills, lambda row: row.frame), 1):
            found = self._masks_in(self._frames.frame(index))
            for row in rows:
                whole_boxes += row.target not in found
                masks[index, row.target] = found.get(row.target) or _filled(row.box, self._frames.size)
            yield done
        if whole_boxes:
            boxes = counted_as(whole_boxes, "box")
            self._export.remarks.append(f"The guide found no object in {boxes}: there, the mask is the whole box.")

    def _masks_in(self, frame: Frame) -> dict[str, Mask]:
        """By target's name: the mask that was accepted with its box, or else one made from the box now."""
        sam, scene, found = self._guide.needed(), scene_of(frame, self._alignment), {}
        for target, sample in self._by_frame.get(frame.index, []):
            if not sample.lost:
                found[target.name] = self._masks.accepted(frame.index, sample.box) or sam.mask(scene, sample.box)
        return {name: mask for name, mask in found.items() if mask and mask.area}

    def _tracks(self, path: Path, kind: Literal["csv", "jsonl"]) -> None:
        rows = ((frame, target.name, one.result) for frame, found in self._by_frame.items() for target, one in found)
        write_track_file(path, kind, rows)

    def _video(self, path: Path) -> Iterator[float]:
        first, last = min(self._by_frame), max(self._by_frame)
        opening = self._frames.frame(first)
        panels = Panels(self._alignment, opening, self._frames.thermal_size)
        with self._recording.open() as video, VideoEncoder(path, video.fps) as film:
            video.seek(first)
            for frame in takewhile(lambda frame: frame.index <= last, video):
                masks = self._masks_in(frame) if self._export.masks else {}
                pixels = {name: mask.decode() for name, mask in masks.items()}
                marks = [
                    Mark(target.name, sample.box, sample.score, sample.lost, target.colour, pixels.get(target.name))
                    for target, sample in self._by_frame.get(frame.index, [])
                    if sample.score  # an absent target has none
                ]
                film.write(panels.draw(frame, marks), frame.time - opening.time)
                yield (frame.index - first) / (last - first + 1)

    def _training(self, folder: Path) -> Iterator[float]:
        """Recordings are copied, unless it takes options to pair them."""
        recording = self._recording
        if recording.paired and recording != Recording(recording.source, recording.thermal):
            yield from self._paired_films(folder)
        else:
            for name, path in (("video", recording.source), ("thermal", recording.thermal)):
                if path and path.is_dir():
                    shutil.copytree(path, folder / name)
                elif path:
                    shutil.copyfile(path, folder / (name + path.suffix))
        self._save_alignment(folder / "alignment.json")
        self._tracks(folder / "groundtruth.csv", "csv")

    def _paired_films(self, folder: Path) -> Iterator[float]:
        """Where the thermal camera has no picture, its film is blank. A damaged frame gets the next one's pictures."""
        if not (size := self._frames.thermal_size):
            raise InputError("no frame has a thermal picture")
        last, written, tone = max(self._by_frame), 0, None
        with ExitStack() as stack:
            video = stack.enter_context(self._recording.open())
            visible_film = stack.enter_context(VideoEncoder(folder / "video.mp4", video.fps))
            thermal_film = stack.enter_context(VideoEncoder(folder / "thermal.mp4", video.fps))
            for frame in takewhile(lambda frame: frame.index <= last, video):
                assert frame.image is not None
                grey = np.full(size[::-1], GREY, np.uint8)
                if frame.thermal is not None:
                    tone = GainControl.measure(frame.thermal, tone)
                    grey = tone.apply(frame.thermal)
                for index in range(written, frame.index + 1):
                    time = frame.time - (frame.index - index) / video.fps
                    visible_film.write(frame.image, time)
                    thermal_film.write(np.dstack([grey] * 3), time)
                written = frame.index + 1
                yield frame.index / (last + 1)

    def _save_alignment(self, path: Path) -> bool:
        if (matrix := self._alignment.matrix) is not None:
            sizes = {"visible_size": self._alignment.visible_size, "thermal_size": self._alignment.thermal_size}
            write_record(path, AlignmentFile.model_validate({"homography": matrix.tolist(), **sizes}))
        return matrix is not None

    def _command(self, path: Path, aligned: Path) -> None:
        given = {name: value for name, value in vars(self._recording).items() if value is not None}
        given = {name: value.absolute() if isinstance(value, Path) else value for name, value in given.items()}
        words = ["pitviper", "track", *([str(given.pop("source"))] if "source" in given else [])]
        if self._save_alignment(aligned):
            given["alignment"] = aligned
        words += [f"--{name.replace('_', '-')}={value}" for name, value in given.items()] + self._options
        if self._guide.sam:
            self._export.remarks.append("Its boxes may differ from these, because the guide may check other frames.")
        else:
            words.append("--no-guide")
        for target in self._targets:
            for keyframe in target.keyframes:
                words.append(f"--box={target.name}={','.join(map(str, keyframe.sample.box))}@{keyframe.frame}")
        self._export.command = oslex.join([*words, f"--end={max(self._by_frame)}"])
        path.write_text(self._export.command + "\n", encoding="utf-8")
        if any(target.absent or any(one.backward.length for one in target.keyframes) for target in self._targets):
            self._export.remarks.append("The command tracks forward only, and knows nothing of absences.")


def _filled(box: Box, size: Size) -> Mask:
    """Of a box inside a picture of this size."""
    pixels = np.zeros(size[::-1], bool)
    pixels[int(box.y) : math.ceil(box.y + box.h), int(box.x) : math.ceil(box.x + box.w)] = True
    return Mask.encode(pixels)


class _Pipe(io.RawIOBase):
    """Holds what is written to it until it is drained."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, chunk: bytes) -> int:  # type: ignore[override]
        self._chunks.append(bytes(chunk))
        return len(chunk)

    def drain(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def zipped(folder: Path) -> Iterator[bytes]:
    """A folder as a zip file, piece by piece, so that a large one takes neither memory nor disk."""
    pipe = _Pipe()
    with ZipFile(pipe, "w") as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            name = path.relative_to(folder.parent).as_posix().encode(errors="replace").decode()
            with (
                path.open("rb") as file,
                archive.open(ZipInfo.from_file(path, name, strict_timestamps=False), "w") as entry,
            ):
                while block := file.read(2**20):
                    entry.write(block)
                    yield pipe.drain()
    yield pipe.drain()
