"""Track files, format 1: a row for each frame and target, as CSV or as JSON lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pitviper.errors import STRICT, InputError, Problems
from pitviper.geometry import Box
from pitviper.tables import MAX_FAULTS, as_text_cell, named_rows, read_text
from pitviper.tracking.tracker import Result

COLUMNS = ("frame", "time", "target", "x", "y", "w", "h", "score", "lost", "depth")
HEADER = ",".join(COLUMNS) + "\n"
NEEDED = {"frame", "target", "x", "y", "w", "h"}

Kind = Literal["csv", "jsonl"]


class Row(BaseModel):
    """What a reader needs of one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    frame: Annotated[int, Field(ge=0, lt=2**31)]
    target: Annotated[str, Field(min_length=1)]
    x: float
    y: float
    w: Annotated[float, Field(gt=0)]
    h: Annotated[float, Field(gt=0)]
    score: float = 1.0
    lost: bool = False

    @property
    def box(self) -> Box:
        return Box(self.x, self.y, self.w, self.h)


def as_line(kind: Kind, frame: int, target: str, result: Result) -> str:
    time = None if result.time is None else round(result.time, 6)
    box = [round(float(value), 2) for value in result.box]
    name = as_text_cell(target) if kind == "csv" else target
    row = frame, time, name, *box, round(result.score, 4), int(result.lost), result.depth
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
    return any(set(re.findall(r"\w+", line)) >= NEEDED for line in read_text(path)[:2000].lower().splitlines())


def read_tracks(path: Path) -> list[Row]:
    """By frame. A CSV file may have been through a spreadsheet."""
    return sorted(tracks_by_line(path).values(), key=lambda row: row.frame)


def tracks_by_line(path: Path, problems: Problems = STRICT) -> dict[int, Row]:
    lines, rows, taken, faults = read_text(path).splitlines(), dict[int, Row](), set[object](), list[str]()
    as_json = next((line for line in lines if line.strip()), "").lstrip().startswith("{")
    for number, record in _json_records(lines) if as_json else _csv_records(lines, path, faults):
        try:
            row = Row.model_validate_json(record) if isinstance(record, str) else Row.model_validate(record)
            if (row.frame, row.target) in taken:
                faults.append(f"{path}, line {number}: {row.target} has a second box in frame {row.frame}")
            rows[number] = row
            taken.add((row.frame, row.target))
        except ValidationError as error:
            problem = error.errors()[0]
            faults.append(f"{path}, line {number}: {''.join(map(str, problem['loc'])) or 'the row'}: {problem['msg']}")
        if len(faults) >= MAX_FAULTS:
            raise InputError(*faults)
    problems.add(*faults)
    if not rows:
        raise InputError(f"{path} holds no rows")
    return rows


def _json_records(lines: list[str]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _csv_records(lines: list[str], path: Path, faults: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    header = next((at for at, line in enumerate(lines) if set(re.findall(r"\w+", line.lower())) >= NEEDED), None)
    if header is None:
        raise InputError(f"{path} is not a track file: expected a header with {', '.join(COLUMNS)}")
    for number, cells in named_rows(lines, header, path, faults):
        name = re.sub("^'(?=[-=+@'])", "", cells.get("target", ""))
        yield number, {column: cell for column, cell in cells.items() if cell} | {"target": name}
