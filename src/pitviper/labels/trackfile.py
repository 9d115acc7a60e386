"""Track files, format 1: a row for each frame and target, as CSV or as JSON lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pitviper.backends.base import Result
from pitviper.errors import STRICT, InputError, Problems
from pitviper.geometry import Box
from pitviper.labels.tracks import Row, Tracks
from pitviper.records import first_problem
from pitviper.tables import MAX_FAULTS, as_text_cell, named_rows, read_text

COLUMNS = ("frame", "time", "target", "x", "y", "w", "h", "score", "lost", "depth")
HEADER = ",".join(COLUMNS) + "\n"
NEEDED = {"frame", "target", "x", "y", "w", "h"}

Kind = Literal["csv", "jsonl"]


class _Fields(BaseModel):
    """What a reader needs of a row."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    frame: Annotated[int, Field(ge=0, lt=2**31)]
    target: Annotated[str, Field(min_length=1)]
    x: float
    y: float
    w: Annotated[float, Field(gt=0)]
    h: Annotated[float, Field(gt=0)]
    score: float = 1.0
    lost: bool = False


def as_line(kind: Kind, frame: int, target: str, result: Result) -> str:
    time = None if result.time is None else round(float(result.time), 6)
    box = [round(float(value), 2) for value in result.box]
    name = as_text_cell(target) if kind == "csv" else target
    row = frame, time, name, *box, round(float(result.score), 4), int(result.lost), result.depth
    if kind == "jsonl":
        return json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n"
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(row)
    return line.getvalue()


def write_track_file(path: Path, kind: Kind, rows: Iterable[tuple[int, str, Result]]) -> None:
    """All at once, from each row's frame, target and result."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.write(HEADER if kind == "csv" else "")
        stream.writelines(as_line(kind, *row) for row in rows)


def is_track_file(path: Path) -> bool:
    return any(map(_names_columns, read_text(path)[:2000].splitlines()))


def _names_columns(line: str) -> bool:
    return set(re.findall(r"\w+", line.lower())) >= NEEDED


def read_tracks(path: Path, problems: Problems = STRICT) -> Tracks:
    """A CSV file may have been through a spreadsheet. A bad row is one of the `problems`, and is left out."""
    faults: list[str] = []
    tracks = Tracks.from_rows(_rows(path, faults))
    for row in islice(tracks.repeated(), MAX_FAULTS):
        faults.append(f"{path}, line {row.line}: {row.target} has a second box in frame {row.frame}")
    problems.add(*faults)
    if not len(tracks):
        raise InputError(f"{path} holds no rows")
    return tracks


def _rows(path: Path, faults: list[str]) -> Iterator[Row]:
    text = read_text(path)
    records = _json_records(text) if re.match(r"\s*{", text) else _csv_records(text.splitlines(), path, faults)
    del text
    for number, record in records:
        try:
            read = _Fields.model_validate_json(record) if isinstance(record, str) else _Fields.model_validate(record)
        except ValidationError as error:
            faults.append(f"{path}, line {number}: {first_problem(error, 'the row')}")
            if len(faults) >= MAX_FAULTS:
                raise InputError(*faults) from error
        else:
            yield Row(read.frame, read.target, Box(read.x, read.y, read.w, read.h), read.score, read.lost, number)


def _json_records(text: str) -> Iterator[tuple[int, str]]:
    lines = (found[0] for found in re.finditer(".*\n?", text))
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _csv_records(lines: list[str], path: Path, faults: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    header = next((at for at, line in enumerate(lines) if _names_columns(line)), None)
    if header is None:
        raise InputError(f"{path} is not a track file: expected a header with {', '.join(COLUMNS)}")
    for number, cells in named_rows(lines, header, path, faults):
        name = re.sub("^'(?=[-=+@'])", "", cells.get("target", ""))
        yield number, {column: cell for column, cell in cells.items() if cell} | {"target": name}
