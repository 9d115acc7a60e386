"""HiFT as ONNX graphs: one for the template, and one stage for the search."""

from pathlib import Path

import torch
from torch import Tensor, nn

from pitviper.nets.hift.heads import Prediction
from pitviper.nets.hift.network import HiFT
from pitviper.nets.onnx_graph import blank_crops, template_example, write_graph
from pitviper.runtime.manifest import Manifest, Penalty, Stage, Tuning

FULL_PEAK = 6.5
PAPER_TRACKING = {
    "penalty": Penalty(strength=0.08, least_size=10),
    "padding": "mean",
    "tuning": Tuning(window=0.42, size_rate=0.3, guess_score=0, least_side=0),
}


class _TemplateGraph(nn.Module):
    def __init__(self, network: HiFT) -> None:
        super().__init__()
        self.network = network

    def forward(self, crop: Tensor, box: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.embed_template(crop, box).values())


class _SearchGraph(nn.Module):
    def __init__(self, network: HiFT, fields: list[str]) -> None:
        super().__init__()
        self.network, self.fields = network, fields

    def forward(self, crop: Tensor, *template: Tensor) -> tuple[Tensor, ...]:
        prediction, _ = self.network.predict(crop, dict(zip(self.fields, template, strict=True)))
        return self.network.scores(prediction), self.network.boxes(prediction), *prediction


def export_hift(network: HiFT, folder: Path) -> Manifest:
    """Beside `scores` and `boxes`, the stage gives the three heads' own outputs."""
    settings, example = network.settings, template_example(network.settings.template_size)
    with torch.no_grad():
        fields = list(network.eval().embed_template(*example.values()))
    names = tuple(f"template_{field}" for field in fields)
    template = write_graph(_TemplateGraph(network), example, names, folder / "template.onnx")
    inputs = {"search": blank_crops(1, settings.search_size)} | template
    write_graph(_SearchGraph(network, fields), inputs, ("scores", "boxes", *Prediction._fields), folder / "stage1.onnx")
    manifest = Manifest(
        network=settings.family,
        precision="float32",
        template_size=settings.template_size,
        search_size=settings.search_size,
        target_side=settings.target_side,
        full_peak=FULL_PEAK,
        template_graph="template.onnx",
        stages=(Stage(graph="stage1.onnx", depth=1),),
    )
    return manifest.model_copy(update=PAPER_TRACKING) if settings.tracking == "paper" else manifest
