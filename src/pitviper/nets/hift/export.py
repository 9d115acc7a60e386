"""HiFT as ONNX graphs: one for the template, and one stage for the search, perhaps also for a narrow crop."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from pitviper.nets.hift.heads import Prediction
from pitviper.nets.hift.network import HiFT
from pitviper.nets.onnx_graph import blank_crops, template_example, write_graph
from pitviper.runtime.manifest import ExitRule, Manifest, Narrow, Penalty, Stage, Tuning

FULL_PEAK = 7.5
PART_TRACKING = {
    "full_peak": 4.2,
    "tuning": Tuning(
        size_rate=0.7,
        lost_score=0.27,
        guess_score=0.15,
        found_score=0.36,
        search_frames=6,
        update_score=0.55,
        steady_score=0.33,
        whole_frames=32,
    ),
}
PAPER_TRACKING = {
    "penalty": Penalty(strength=0.08, least_size=10),
    "padding": "mean",
    "tuning": Tuning(window=0.42, size_rate=0.3, guess_score=0, least_side=0),
}


def export_hift(network: HiFT, folder: Path) -> Manifest:
    """Beside `scores` and `boxes`, the stage gives the three heads' own outputs."""
    settings, example = network.settings, template_example(network.settings.template_size)
    with torch.no_grad():
        fields = list(network.eval().embed_template(*example.values()))

    def remember(crop: Tensor, box: Tensor) -> Iterable[Tensor]:
        return network.embed_template(crop, box).values()

    def search(crop: Tensor, *template: Tensor) -> Iterable[Tensor]:
        scores, boxes, prediction = network.search(crop, dict(zip(fields, template, strict=True)))
        return scores, boxes, *prediction

    names = tuple(f"template_{field}" for field in fields)
    template = write_graph(network, remember, example, names, folder / "template.onnx")
    inputs = {"search": blank_crops(1, settings.search_size)} | template
    write_graph(network, search, inputs, ("scores", "boxes", *Prediction._fields), folder / "stage1.onnx")
    narrow = Narrow(size=settings.narrow_size, graph="narrow.onnx") if settings.narrow_size else None
    if narrow:
        inputs["search"] = blank_crops(1, narrow.size)
        write_graph(network, search, inputs, ("scores", "boxes"), folder / narrow.graph)
    manifest = Manifest(
        network=settings.family,
        precision="float32",
        template_size=settings.template_size,
        search_size=settings.search_size,
        target_side=settings.target_side,
        full_peak=FULL_PEAK,
        template_graph="template.onnx",
        stages=(Stage(graph="stage1.onnx", depth=1),),
        narrow=narrow,
        exit=ExitRule(tau=0),
    )
    by_parts = PART_TRACKING if settings.similarity == "parts" else {}
    return manifest.model_copy(update=PAPER_TRACKING if settings.tracking == "paper" else by_parts)
