"""The work as files for other tools, and as the command that tracks the same."""

import shutil
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import oslex

from pitviper import InputError, Result
from pitviper.geometry import GREY
from pitviper.labels import formats
from pitviper.labels.trackfile import write_track_file
from pitviper.labels.tracks import Row, Tracks
from pitviper.media import overlay
from pitviper.media.alignment import Alignment, Saved
from pitviper.media.frame import size_of
from pitviper.media.panels import Panels
from pitviper.media.reader import stored_scale
from pitviper.media.thermal import Tone
from pitviper.media.writer import VideoWriter
from pitviper.outputs import claim_numbered
from pitviper.records import write_record
from pitviper.studio.recording import Recording, Reel
from pitviper.studio.work import Work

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
    """One export, as far as it has come."""

    kind: Kind
    path: Path
    began: float
    early: bool
    """Some frames were still to be tracked."""
    share: float = 0.0
    done: bool = False
    cancelled: bool = False
    failure: str | None = None
    text: str | None = None


@dataclass
class Exporter:
    """`options` are those of `pitviper track` that choose the model."""

    recording: Recording
    reel: Reel
    folder: Path
    options: list[str]
    last: Export | None = None

    def start(self, kind: Kind, work: Work, alignment: Alignment, every: int) -> None:
        if self.last and not self.last.done:
            raise InputError("another export is still running")
        frames: dict[int, dict[str, Result]] = {}
        for target in work.targets:
            for frame, mark in target.marks().items():
                frames.setdefault(frame, {})[target.name] = mark.result
        if not frames:
            raise InputError("there is nothing to export yet: draw a box first")
        self.folder.mkdir(parents=True, exist_ok=True)
        early = any(leg.known < leg.reach for _, _, leg, _ in work.legs())
        path = claim_numbered(self.recording.path, *NAMES[kind], Path, self.folder)
        self.last = export = Export(kind, path, time.time(), early)
        job = _Job(self, export, work, alignment, dict(sorted(frames.items())), every)
        threading.Thread(target=job.run, daemon=True).start()


@dataclass
class _Job:
    exporter: Exporter
    export: Export
    work: Work
    alignment: Alignment
    frames: dict[int, dict[str, Result]]
    every: int

    def run(self) -> None:
        export = self.export
        try:
            with closing(self._write(export.path)) as shares:
                for export.share in shares:
                    if export.cancelled:
                        raise InputError("it was stopped")
        except Exception as error:  # whatever it is, the page must be told
            export.failure = f"{export.path.name} is not whole: {error}"
        export.done = True

    def _write(self, path: Path) -> Generator[float]:
        kind, reel = self.export.kind, self.exporter.reel
        rows = [
            Row(frame, name, one.box, one.score, one.lost)
            for frame, results in self.frames.items()
            for name, one in results.items()
        ]
        labels = formats.Labels(Tracks.from_rows(rows), reel.size, reel.count)
        if kind == "csv" or kind == "jsonl":
            self._tracks(path, kind)
        elif kind == "mot":
            formats.write_mot(labels.tracks, path)
        elif kind == "cvat":
            with self.exporter.recording.open() as video:
                formats.write_cvat(labels._replace(stored_scale=stored_scale(video)), path)
        elif kind == "yolo" or kind == "coco":
            absent = {(one.name, at) for one in self.work.targets for a, b in one.absent for at in range(a, b + 1)}
            labels = labels._replace(
                tracks=Tracks.from_rows(row for row in rows if (row.target, row.frame) not in absent)
            )
            count = labels.count_stills(self.every)
            self.export.text = f"pictures: {count}"
            with self.exporter.recording.open() as video:
                yield from (done / count for done in formats.write_data_set(kind, labels, self.every, video, path))
        elif kind == "command":
            self.export.text = self._command(path)
            path.write_text(self.export.text + "\n", encoding="utf-8")
        else:
            yield from self._video(path) if kind == "video" else self._training(path)

    def _tracks(self, path: Path, kind: Literal["csv", "jsonl"]) -> None:
        rows = ((frame, name, result) for frame, results in self.frames.items() for name, result in results.items())
        write_track_file(path, kind, rows)

    def _video(self, path: Path) -> Iterator[float]:
        first, last, opening = min(self.frames), max(self.frames), self.exporter.reel.frame(min(self.frames))
        closing_heat = self.exporter.reel.frame(last).thermal
        panels = Panels(self.alignment, opening, None if closing_heat is None else size_of(closing_heat))
        with self.exporter.recording.open() as video, VideoWriter(path, video.fps) as film:
            video.seek(first)
            for frame in islice(video, last - first + 1):
                results = self.frames.get(frame.index, {})
                shown = (overlay.Mark(name, one.box, one.score, one.lost) for name, one in results.items() if one.score)
                film.write(panels.draw(frame, list(shown)), frame.time - opening.time)
                yield (frame.index - first) / (last - first + 1)

    def _training(self, folder: Path) -> Iterator[float]:
        """Recordings are copied, unless it takes options to pair them."""
        recording = self.exporter.recording
        folder.mkdir()
        if recording.paired and recording != Recording(recording.source, recording.thermal):
            yield from self._paired(folder)
        else:
            for name, path in (("video", recording.source), ("thermal", recording.thermal)):
                if path and path.is_dir():
                    shutil.copytree(path, folder / name)
                elif path:
                    shutil.copyfile(path, folder / (name + path.suffix))
        self._save_alignment(folder / "alignment.json")
        self._tracks(folder / "groundtruth.csv", "csv")

    def _paired(self, folder: Path) -> Iterator[float]:
        """Where the thermal camera has no picture, its film is blank."""
        with self.exporter.recording.open() as video:
            some = next((frame.thermal for frame in video if frame.thermal is not None), None)
        if some is None:
            raise InputError("no frame has a thermal picture")
        with ExitStack() as stack:
            video, tone = stack.enter_context(self.exporter.recording.open()), None
            films = [
                stack.enter_context(VideoWriter(folder / f"{name}.mp4", video.fps)) for name in ("video", "thermal")
            ]
            for frame in islice(video, max(self.frames) + 1):
                assert frame.image is not None
                films[0].write(frame.image, frame.time)
                heat = np.full(some.shape[:2], GREY, np.uint8)
                if frame.thermal is not None:
                    tone = Tone.measure(frame.thermal, tone)
                    heat = tone.apply(frame.thermal)
                films[1].write(heat[..., None].repeat(3, 2), frame.time)
                yield frame.index / self.exporter.reel.count

    def _save_alignment(self, path: Path) -> bool:
        if (matrix := self.alignment.matrix) is not None:
            sizes = {"visible_size": self.alignment.visible_size, "thermal_size": self.alignment.thermal_size}
            write_record(path, Saved.model_validate({"homography": matrix.tolist(), **sizes}))
        return matrix is not None

    def _command(self, path: Path) -> str:
        given = {name: value for name, value in vars(self.exporter.recording).items() if value is not None}
        given = {name: value.absolute() if isinstance(value, Path) else value for name, value in given.items()}
        words = ["pitviper", "track", *([str(given.pop("source"))] if "source" in given else [])]
        if self._save_alignment(aligned := path.with_suffix(".alignment.json").absolute()):
            given["alignment"] = aligned
        words += [f"--{name.replace('_', '-')}={value}" for name, value in given.items()] + self.exporter.options
        for target in self.work.targets:
            words += [f"--box={target.name}={','.join(map(str, key.mark[:4]))}@{key.frame}" for key in target.keys]
        return oslex.join([*words, f"--end={max(self.frames)}"])
