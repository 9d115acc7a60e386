"""Files with a `format` number, checked against a pydantic model."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, PositiveInt, ValidationError

from pitviper.errors import InputError
from pitviper.outputs import write_whole
from pitviper.tables import read_text

Record = TypeVar("Record", bound=BaseModel)


class _Versioned(BaseModel):
    format: PositiveInt = 1


def read_record(path: Path, model: type[Record], kind: str, newest: int) -> Record:
    return checked_record(path, read_text(path), model, kind, newest)


def checked_record(path: Path, content: str | dict[str, object], model: type[Record], kind: str, newest: int) -> Record:
    """Validate a file's JSON text, or its parsed fields. `kind` names the file's type in messages."""
    try:
        check_format(path, _validated(_Versioned, content).format, newest)
        return _validated(model, content)
    except ValidationError as error:
        raise InputError(f"{path} is not a valid {kind}: {first_problem(error, 'the file')}") from error


def _validated(model: type[Record], content: str | dict[str, object]) -> Record:
    return model.model_validate_json(content) if isinstance(content, str) else model.model_validate(content)


def check_format(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{path} has format {version}: it needs a newer pitviper")


def first_problem(error: ValidationError, whole: str) -> str:
    """As "field: what is wrong". `whole` stands for the field where no single one is at fault."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or whole}: {problem['msg']}"


def write_record(path: Path, record: BaseModel) -> None:
    write_whole(path, f"{record.model_dump_json(indent=2)}\n".encode())
