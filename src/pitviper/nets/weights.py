"""A network's settings and weights in one safetensors file."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from huggingface_hub import hf_hub_download
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from pitviper.errors import InputError
from pitviper.nets.adtrack import ADTrack
from pitviper.nets.embedding import ConvEmbedding
from pitviper.nets.settings import Settings
from pitviper.nets.stem import PRETRAINED

FORMAT = 1
FILE_NAME = "weights.safetensors"


def fresh_network(settings: Settings) -> ADTrack:
    """An untrained network. A ResNet stem is pretrained, and downloaded once (47 MB)."""
    network = ADTrack(settings)
    if not isinstance(network.embedding, ConvEmbedding):
        return network
    try:
        resnet = hf_hub_download(PRETRAINED, "model.safetensors")
    except OSError as error:
        raise InputError(f"cannot download {PRETRAINED}; --from adtrack needs no download") from error
    network.embedding.stem.load_resnet(load_file(resnet))
    return network


def reshaped(network: ADTrack, settings: Settings) -> ADTrack:
    """A network with other settings, that has all of this one's weights which fit it."""
    other = ADTrack(settings)
    shapes = {name: value.shape for name, value in other.state_dict().items()}
    fitting = {name: value for name, value in network.state_dict().items() if shapes.get(name) == value.shape}
    other.load_state_dict(fitting, strict=False)
    return other


def save_network(network: ADTrack, path: Path) -> None:
    header = {"format": FORMAT, "network": "adtrack", "settings": asdict(network.settings)}
    state = {name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    path.write_bytes(save(state, {"pitviper": json.dumps(header)}))


def load_network(path: Path) -> ADTrack:
    try:
        with safe_open(path, "pt") as stored:
            header = json.loads((stored.metadata() or {})["pitviper"])
    except (OSError, KeyError, SafetensorError) as error:
        raise InputError(f"{path} is missing, or holds no pitviper weights") from error
    if header["format"] > FORMAT:
        raise InputError(f"{path} has format {header['format']}: it needs a newer pitviper")
    return build_network(header["settings"], load_file(path))


def build_network(settings: Mapping[str, object], state: Mapping[str, object]) -> ADTrack:
    network = ADTrack(TypeAdapter(Settings).validate_python(settings))
    network.load_state_dict(state)
    return network
