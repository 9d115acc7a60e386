"""Exports a network as float32 ONNX graphs, with a manifest.

Each model has one graph for the template and one for each stage of the search. ADTrack has each stage twice: for one
camera and for both. The first stage may have further graphs for a narrow crop.
"""

import logging
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from pitviper.nets.adtrack import ADTrack, Template, label_sum
from pitviper.nets.hift import HiFT
from pitviper.nets.hift_labels import Prediction
from pitviper.nets.weights import Network
from pitviper.runtime.manifest import ROLES, ExitRule, Manifest, Narrow, Penalty, Stage, Tuning, write_manifest


def export_float(network: Network, folder: Path, inherited: Mapping[str, object] | None = None) -> None:
    """`inherited` holds the fields of the manifest that a model keeps from its parent."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = export_hift(network, folder) if isinstance(network, HiFT) else export_adtrack(network, folder)
    write_manifest(manifest.model_copy(update=inherited), folder)


def _run_stage(network: ADTrack, stage: int, paired: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Run one of ADTrack's stages. `inputs` are the templates' fields, then the crop or the last stage's outputs."""
    fields = len(Template._fields)
    count = network.settings.templates * fields
    templates = [Template(*inputs[start : start + fields]) for start in range(0, count, fields)]
    tokens, detail = inputs[count:] if stage else network.embed_search(inputs[count], templates, paired)
    tokens = network.advance(tokens, stage, paired)
    logits, boxes, _ = network.head(tokens, detail, templates, paired)
    return logits.sigmoid(), boxes, tokens, detail


def export_adtrack(network: ADTrack, folder: Path) -> Manifest:
    settings = network.settings
    start = template_example(settings.template_size)
    names = tuple(f"template_{field}" for field in Template._fields)
    template = write_graph(network, network.embed_template, start, names, folder / "template.onnx")
    return Manifest(
        network=settings.family,
        precision="float32",
        template_size=settings.template_size,
        search_size=settings.search_size,
        target_side=settings.target_side,
        full_peak=round(label_sum(settings), 3),
        templates=settings.templates,
        template_graph="template.onnx",
        stages=_export_stages(network, template, 1, folder),
        paired_stages=_export_stages(network, template, 2, folder),
        narrow=_export_narrow(network, template, settings.narrow_size, folder) if settings.narrow_size else None,
        exit=ExitRule(tau=settings.tau, radius=settings.exit_radius),
    )


def _templates(network: ADTrack, template: Mapping[str, Tensor], cameras: int) -> dict[str, Tensor]:
    """Example inputs for the fixed and the updated template, by name."""
    return {
        name.replace("template", role): torch.cat([value] * cameras)
        for role in ROLES[: network.settings.templates]
        for name, value in template.items()
    }


def _export_narrow(network: ADTrack, template: Mapping[str, Tensor], size: int, folder: Path) -> Narrow:
    names = "narrow.onnx", "paired-narrow.onnx"
    for cameras, name in enumerate(names, 1):
        inputs = _templates(network, template, cameras) | {"search": blank_crops(cameras, size)}
        write_graph(network, partial(_run_stage, network, 0, cameras == 2), inputs, ("scores", "boxes"), folder / name)
    return Narrow(size=size, graph=names[0], paired_graph=names[1])


def _export_stages(network: ADTrack, template: Mapping[str, Tensor], cameras: int, folder: Path) -> tuple[Stage, ...]:
    settings, templates = network.settings, _templates(network, template, cameras)
    carried = {"search": blank_crops(cameras, settings.search_size)}
    stages, known = [], dict[str, Tensor]()
    for index, depth in enumerate(settings.exits):
        stages.append(Stage(graph=f"{'paired' if cameras == 2 else 'stage'}{index + 1}.onnx", depth=depth))
        names = ("scores", "boxes", f"tokens{depth}", "detail")
        outputs = names[:3] if index else names  # only the first stage makes the detail
        compute = partial(_run_stage, network, index, cameras == 2)
        known |= write_graph(network, compute, templates | carried, outputs, folder / stages[-1].graph)
        carried = {name: known[name] for name in names[2:]}
    return tuple(stages)


HIFT_FULL_PEAK = 7.5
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
    """Besides `scores` and `boxes`, HiFT's one stage returns the three heads' own outputs."""
    settings, example = network.settings, template_example(network.settings.template_size)
    with torch.no_grad():
        fields = list(network.eval().embed_template(*example.values()))

    def embed_template(crop: Tensor, box: Tensor) -> Iterable[Tensor]:
        return network.embed_template(crop, box).values()

    def search(crop: Tensor, *template: Tensor) -> Iterable[Tensor]:
        scores, boxes, prediction = network.search(crop, dict(zip(fields, template, strict=True)))
        return scores, boxes, *prediction

    names = tuple(f"template_{field}" for field in fields)
    template = write_graph(network, embed_template, example, names, folder / "template.onnx")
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
        full_peak=HIFT_FULL_PEAK,
        template_graph="template.onnx",
        stages=(Stage(graph="stage1.onnx", depth=1),),
        narrow=narrow,
        exit=ExitRule(tau=0),
    )
    if settings.tracking == "paper":
        return manifest.model_copy(update=PAPER_TRACKING)
    return manifest.model_copy(update=PART_TRACKING) if settings.similarity == "parts" else manifest


OPSET = 18

Compute = Callable[..., Iterable[Tensor]]


def blank_crops(count: int, size: int) -> Tensor:
    return torch.zeros(count, size, size, 3, dtype=torch.uint8)


def template_example(size: int) -> dict[str, Tensor]:
    """Example inputs of a template graph."""
    return {"template": blank_crops(1, size), "box": torch.full((1, 4), size / 2)}


class _Graph(nn.Module):
    def __init__(self, network: nn.Module, compute: Compute, outputs: int) -> None:
        super().__init__()
        self.network, self.compute, self.outputs = network, compute, outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(*inputs))[: self.outputs]


def write_graph(
    network: nn.Module, compute: Compute, inputs: Mapping[str, Tensor], names: tuple[str, ...], path: Path
) -> dict[str, Tensor]:
    """Export `compute` as a graph of fixed shapes, keeping the outputs that have `names`. Returns their values."""
    module = _Graph(network, compute, len(names)).eval()
    with torch.no_grad():
        outputs = dict(zip(names, module(*inputs.values()), strict=True))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's operators as missing
    logging.getLogger("onnxscript").setLevel(logging.ERROR)  # it lists each constant that it leaves unfolded
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module,
            tuple(value.clone() for value in inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter notes stack traces here, with the paths of the machine that ran it.
    for noted in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del noted.metadata_props[:]
    # Older versions of ONNX Runtime's quantiser transpose a weight, and then stumble over its noted shape.
    weights = {weight.name for weight in graph.initializer}
    for shape in [value for value in graph.value_info if value.name in weights]:
        graph.value_info.remove(shape)
    read = {name for node in graph.node for name in node.input}
    for unread in [value for value in graph.input if value.name not in read]:
        graph.input.remove(unread)
    onnx.save(model, path)
    return outputs
