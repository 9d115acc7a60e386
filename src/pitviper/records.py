"""JSON files with a `format` number, checked against a pydantic model."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from pitviper.errors import InputError
from pitviper.tables import read_text

Record = TypeVar("Record", bound=BaseModel)


class _Versioned(BaseModel):
    format: int = 1


def read_record(path: Path, model: type[Record], kind: str, newest: int) -> Record:
    text = read_text(path)
    try:
        version = _Versioned.model_validate_json(text).format
        if version > newest:
            raise InputError(f"{path} has format {version}: it needs a newer pitviper")
        return model.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise InputError(f"{path} is not a valid {kind}: {place}: {problem['msg']}") from error


def write_record(path: Path, record: BaseModel) -> None:
    path.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
