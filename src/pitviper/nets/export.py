"""From any network to a float32 model folder."""

from collections.abc import Mapping
from pathlib import Path

from pitviper.nets.adtrack.export import export_adtrack
from pitviper.nets.catalogue import Network
from pitviper.nets.hift.export import export_hift
from pitviper.nets.hift.network import HiFT
from pitviper.runtime.manifest import write_manifest


def export_float(network: Network, folder: Path, inherited: Mapping[str, object] | None = None) -> None:
    """`inherited` holds the fields of the manifest that a model keeps from its parent."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = export_hift(network, folder) if isinstance(network, HiFT) else export_adtrack(network, folder)
    write_manifest(manifest.model_copy(update=inherited), folder)
