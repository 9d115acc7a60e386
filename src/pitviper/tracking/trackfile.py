"""Track files, format 1: a row for each frame and target, as CSV or as JSON lines."""

import csv
import json
from typing import Literal, TextIO

from pitviper.tables import as_text_cell
from pitviper.tracking.tracker import Result

COLUMNS = ("frame", "time", "target", "x", "y", "w", "h", "score", "lost", "depth")

Kind = Literal["csv", "jsonl"]


class TrackWriter:
    """Every row is flushed as it is written, so that a reader of a pipe or a killed run has it."""

    def __init__(self, stream: TextIO, kind: Kind) -> None:
        self._stream = stream
        self._table = csv.writer(stream, lineterminator="\n") if kind == "csv" else None
        if self._table:
            self._table.writerow(COLUMNS)

    def write(self, frame: int, target: str, result: Result) -> None:
        target = as_text_cell(target) if self._table else target
        time = None if result.time is None else round(result.time, 6)
        box = (round(float(value), 2) for value in result.box)
        row = (frame, time, target, *box, round(result.score, 4), int(result.lost), result.depth)
        if self._table:
            self._table.writerow(row)
        else:
            self._stream.write(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n")
        self._stream.flush()
