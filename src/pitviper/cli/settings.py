"""`--from`, `--network` and `--set name=value`: the network to train, as people type it."""

import re
from dataclasses import asdict
from typing import NamedTuple

from pydantic import ValidationError

from pitviper.errors import InputError
from pitviper.nets import weights
from pitviper.nets.catalogue import NETWORKS, Network, Settings, parse_settings
from pitviper.nets.hift.settings import HiFTSettings
from pitviper.runtime.graphs import DEFAULT, locate
from pitviper.runtime.manifest import read_manifest
from pitviper.training.packaging import heritage


class Origin(NamedTuple):
    settings: Settings
    network: Network | None
    """The one to take weights from."""
    inherited: dict[str, object]


def find_origin(start: str | None, name: str | None, changes: list[str]) -> Origin:
    if name is not None and name not in NETWORKS:
        raise InputError(f"--network must be one of {', '.join(NETWORKS)}, not {name}")
    if start is None:
        return Origin(changed_settings(NETWORKS[name or DEFAULT], changes), None, {})
    manifest, trained = read_manifest(locate(start)), weights.load_network(locate(start) / weights.FILE_NAME)
    settings = changed_settings(NETWORKS[name] if name else trained.settings, changes)
    return Origin(settings, trained, heritage(manifest, trained.settings, settings))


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
        return parse_settings(settings.family, values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join(["--set", *map(str, problem["loc"][:1]), problem["msg"]])) from error


def as_hift(settings: Settings) -> HiFTSettings:
    if not isinstance(settings, HiFTSettings):
        raise InputError("--network must be hift or hift-paper")
    return settings
