"""The weights that a network starts from; and its settings and weights in one safetensors file."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from pitviper.errors import InputError
from pitviper.nets.adtrack.embedding import PatchEmbedding
from pitviper.nets.adtrack.network import ADTrack
from pitviper.nets.catalogue import Network, Settings, parse_settings, untrained
from pitviper.nets.hift.backbones import AlexNet
from pitviper.nets.pretrained import from_vit, read_tensors
from pitviper.nets.stem import PRETRAINED, Stem
from pitviper.records import check_format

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


def backbone_weights(path: Path, settings: Settings) -> Weights:
    """From a file of the ImageNet network that these settings begin with. It must fit in full."""
    stored, network = {name: value.float() for name, value in read_tensors(path).items()}, untrained(settings)
    own, stem = network.state_dict(), getattr(network.embedding, "stem", None)
    try:
        if isinstance(stem, Stem):
            wanted = "a ResNet-18 in timm's naming"
            stem.load_resnet(stored)
            found = {name: value for name, value in own.items() if ".stem." in name}
        elif isinstance(network.embedding, AlexNet):
            wanted = "an AlexNet with batch normalisation, as HiFT's authors start from"
            names = (name for name in network.embedding.state_dict() if not name.endswith("num_batches_tracked"))
            found = {f"embedding.{name}": stored[name] for name in names}
        elif isinstance(network, ADTrack) and isinstance(network.embedding, PatchEmbedding):
            wanted = f"a ViT of width {settings.width} in timm's naming"
            found = from_vit(stored, settings.template_size, settings.search_size, len(network.blocks))
        else:
            raise InputError("the slim stem has no ImageNet form: start it with --from")
    except (LookupError, RuntimeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else "its shapes differ"
        raise InputError(f"{path} is not {wanted}: {reason}") from error
    for name, value in found.items():
        if value.shape != own[name].shape or not value.isfinite().all():
            raise InputError(f"{path} is not {wanted}: {name} needs {list(own[name].shape)} finite numbers")
    return found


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
