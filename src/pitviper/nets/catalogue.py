"""The networks by name. Training and export take any of them.

Each has `settings`, and a `loss` method. Settings say how many `cameras` and `stages` there are.
"""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import TypeAdapter

from pitviper.nets.adtrack import settings as adtrack
from pitviper.nets.adtrack.network import ADTrack
from pitviper.nets.hift import settings as hift
from pitviper.nets.hift.network import HiFT

Network = ADTrack | HiFT
Settings = adtrack.ADTrackSettings | hift.HiFTSettings

NETWORKS: dict[str, Settings] = {
    "adtrack": adtrack.ADTrackSettings(narrow_size=96),
    "adtrack-paper": adtrack.PAPER,
    "hift": hift.HiFTSettings(narrow_size=64),
    "hift-paper": hift.PAPER,
}


def parse_settings(family: str, values: Mapping[str, object]) -> Settings:
    settings: Settings = TypeAdapter(type(NETWORKS[family])).validate_python(values)
    return settings


def is_slim(settings: Settings) -> bool:
    return (settings.backbone if isinstance(settings, hift.HiFTSettings) else settings.stem) == "slim"


def slimmed(settings: Settings) -> Settings:
    """With the slim stem in place of ResNet's, as the shipped models have. The papers' networks stay as they are."""
    if isinstance(settings, hift.HiFTSettings):
        return replace(settings, backbone="slim") if settings.backbone == "stem" else settings
    return replace(settings, stem="slim") if settings.stem == "resnet" else settings


def untrained(settings: Settings) -> Network:
    return HiFT(settings) if isinstance(settings, hift.HiFTSettings) else ADTrack(settings)
