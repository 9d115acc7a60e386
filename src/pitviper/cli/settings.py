"""`--set name=value`: a network's settings, as people type them."""

import re
from dataclasses import asdict

from pydantic import TypeAdapter, ValidationError

from pitviper.errors import InputError
from pitviper.nets.settings import Settings


def changed_settings(settings: Settings, texts: list[str]) -> Settings:
    values = asdict(settings)
    for text in texts:
        name, equals, value = (piece.strip().lower() for piece in text.partition("="))
        name = name.replace("-", "_")
        if not equals or name not in values:
            raise InputError(f"--set {text} must be name=value, with a name from {', '.join(values)}")
        listed = isinstance(getattr(settings, name), tuple)
        values[name] = [item for item in re.findall(r"[^\s,;()\[\]]+", value) if item != "none"] if listed else value
    try:
        return TypeAdapter(Settings).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join(["--set", *map(str, problem["loc"][:1]), problem["msg"]])) from error
