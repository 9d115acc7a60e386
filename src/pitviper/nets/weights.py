"""The networks by name, and the safetensors file that stores one with its settings.

Training and export take any network. Each has `settings` and a `loss` method, and its settings give its number of
`cameras` and `stages`.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from huggingface_hub import hf_hub_download
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from pitviper.errors import InputError
from pitviper.nets import adtrack, hift
from pitviper.nets.adtrack import ADTrack, ADTrackSettings
from pitviper.nets.common import PRETRAINED, Stem
from pitviper.nets.hift import HiFT, HiFTSettings
from pitviper.records import check_format

Network = ADTrack | HiFT
Settings = ADTrackSettings | HiFTSettings

NETWORKS: dict[str, Settings] = {
    "adtrack": ADTrackSettings(narrow_size=96),
    "adtrack-paper": adtrack.PAPER,
    "hift": HiFTSettings(narrow_size=64),
    "hift-paper": hift.PAPER,
}


def parse_settings(family: str, values: Mapping[str, object]) -> Settings:
    settings: Settings = TypeAdapter(type(NETWORKS[family])).validate_python(values)
    return settings


def is_slim(settings: Settings) -> bool:
    return (settings.backbone if isinstance(settings, HiFTSettings) else settings.stem) == "slim"


def slimmed(settings: Settings) -> Settings:
    """Swap ResNet's stem for the slim one, which the shipped models have. The papers' networks stay as they are."""
    if isinstance(settings, HiFTSettings):
        return replace(settings, backbone="slim") if settings.backbone == "stem" else settings
    return replace(settings, stem="slim") if settings.stem == "resnet" else settings


def untrained(settings: Settings) -> Network:
    return HiFT(settings) if isinstance(settings, HiFTSettings) else ADTrack(settings)


FORMAT = 1
FILE_NAME = "weights.safetensors"

Weights = Mapping[str, Tensor]


def start_network(settings: Settings, known: Weights) -> Network:
    """A network to train, with all the `known` weights that fit it.

    A ResNet stem that they do not fill is ImageNet's, downloaded once (47 MB).
    """
    network = untrained(settings)
    shapes = {name: value.shape for name, value in network.state_dict().items()}
    fitting = {name: value for name, value in known.items() if shapes.get(name) == value.shape}
    stem = getattr(network.embedding, "stem", None)
    if isinstance(stem, Stem) and any(".stem." in name for name in shapes.keys() - fitting):
        try:
            resnet = hf_hub_download(PRETRAINED, "model.safetensors")
        except OSError as error:
            raise InputError(f"cannot download {PRETRAINED}: give its file as --backbone, or use --from") from error
        stem.load_resnet(load_file(resnet))
    network.load_state_dict(fitting, strict=False)
    return network


def save_network(network: Network, path: Path) -> None:
    state = {name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    header = {"format": FORMAT, "network": network.settings.family, "settings": asdict(network.settings)}
    path.write_bytes(save(state, {"pitviper": json.dumps(header | {"checksum": _checksum(state)})}))


def load_network(path: Path) -> Network:
    try:
        with safe_open(path, "pt") as stored:
            header = json.loads((stored.metadata() or {})["pitviper"])
        check_format(path, header["format"], FORMAT)
        state = load_file(path)
        if header.get("checksum") not in (None, _checksum(state)):
            raise InputError(f"{path} is damaged: its checksum differs")
        return build_network(header["network"], header["settings"], state)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged, or holds no pitviper weights") from error


def _checksum(state: Weights) -> int:
    return zlib.crc32(b"".join(state[name].numpy().tobytes() for name in sorted(state)))


def build_network(family: str, settings: Mapping[str, object], state: Mapping[str, object]) -> Network:
    network = untrained(parse_settings(family, settings))
    network.load_state_dict(state)
    return network
