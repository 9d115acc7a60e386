"""Files with a `format` number, checked against a pydantic model; and writing a file without harm to another."""

import os
import re
from itertools import count
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, PositiveInt, ValidationError

from pitviper.errors import InputError
from pitviper.tables import read_text

Record = TypeVar("Record", bound=BaseModel)
Shape = TypeVar("Shape", bound=BaseModel)


class _Versioned(BaseModel):
    format: PositiveInt = 1


def read_record(path: Path, model: type[Record], kind: str, newest: int) -> Record:
    return checked_record(path, read_text(path), model, kind, newest)


def checked_record(path: Path, content: str | dict[str, object], model: type[Record], kind: str, newest: int) -> Record:
    """From a file's JSON text, or from its fields."""

    def parsed(shape: type[Shape]) -> Shape:
        return shape.model_validate_json(content) if isinstance(content, str) else shape.model_validate(content)

    try:
        if (version := parsed(_Versioned).format) > newest:
            raise InputError(f"{path} has format {version}: it needs a newer pitviper")
        return parsed(model)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise InputError(f"{path} is not a valid {kind}: {place}: {problem['msg']}") from error


def write_record(path: Path, record: BaseModel) -> None:
    write_whole(path, f"{record.model_dump_json(indent=2)}\n".encode())


def unused_name(source: Path, kind: str, suffix: str, folder: Path = Path()) -> Path:
    """A file that the user did not name is never replaced: two cameras both make DJI_0001.MP4.

    The newest has the highest number, even where older ones have been deleted.
    """
    name = f"{named(source).stem}.{kind}"
    shape = re.compile(f"{re.escape(name)}(?:-([0-9]{{1,9}}))?{re.escape(suffix)}", re.IGNORECASE)
    number = 1 + max(
        (int(found[1] or 1) for path in folder.glob("*") if (found := shape.fullmatch(path.name))), default=0
    )
    names = (folder / f"{name}{f'-{one}' if one > 1 else ''}{suffix}" for one in count(number))
    return next(one for one in names if not one.exists())


def named(path: Path) -> Path:
    """Absolute, and ending in a name. A link keeps its own."""
    return path.resolve() if path.name in ("", "..") else path.absolute()


def write_whole(path: Path, content: bytes) -> None:
    """Whenever the process or the machine stops, the file is either the old one or the new."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
