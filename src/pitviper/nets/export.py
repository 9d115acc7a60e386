"""From a network to a float32 model folder: one ONNX graph for the template, and two for each stage.

One of a stage's graphs takes one camera, and the other takes both.
"""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from pitviper.nets.adtrack import ADTrack
from pitviper.nets.head import Template
from pitviper.nets.losses import label_sum
from pitviper.nets.settings import Settings
from pitviper.runtime.manifest import ROLES, ExitRule, Manifest, Stage, write_manifest

OPSET = 18
FIELDS = len(Template._fields)


class _TemplateGraph(nn.Module):
    def __init__(self, network: ADTrack) -> None:
        super().__init__()
        self.network = network

    def forward(self, crop: Tensor, box: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.embed_template(crop, box))


class _StageGraph(nn.Module):
    def __init__(self, network: ADTrack, stage: int, paired: bool) -> None:
        super().__init__()
        self.network, self.stage, self.paired = network, stage, paired

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network, count = self.network, self.network.settings.templates * FIELDS
        templates = [Template(*inputs[start : start + FIELDS]) for start in range(0, count, FIELDS)]
        tokens, detail = inputs[count:] if self.stage else network.embed_search(inputs[count], templates, self.paired)
        tokens = network.advance(tokens, self.stage, self.paired)
        logits, boxes, _ = network.head(tokens, detail, templates, self.paired)
        return (logits.sigmoid(), boxes, tokens, detail)[: 3 if self.stage else 4]


def export_float(network: ADTrack, folder: Path) -> None:
    settings = network.settings
    folder.mkdir(parents=True, exist_ok=True)
    start = {
        "template": torch.zeros(1, settings.template_size, settings.template_size, 3, dtype=torch.uint8),
        "box": torch.full((1, 4), settings.target_side),
    }
    names = tuple(f"template_{field}" for field in Template._fields)
    template = _export(_TemplateGraph(network), start, names, folder / "template.onnx")
    manifest = Manifest(
        network="adtrack",
        precision="float32",
        template_size=settings.template_size,
        search_size=settings.search_size,
        target_side=settings.target_side,
        full_peak=round(label_sum(settings), 3),
        templates=settings.templates,
        template_graph="template.onnx",
        stages=_export_stages(network, template, 1, folder),
        paired_stages=_export_stages(network, template, 2, folder),
        exit=exit_rule(settings),
    )
    write_manifest(manifest, folder)


def exit_rule(settings: Settings) -> ExitRule:
    """The rule that a network was trained for."""
    return ExitRule(tau=settings.tau, radius=settings.exit_radius)


def _export_stages(network: ADTrack, template: Mapping[str, Tensor], cameras: int, folder: Path) -> tuple[Stage, ...]:
    settings = network.settings
    templates = {
        name.replace("template", role): torch.cat([value] * cameras)
        for role in ROLES[: settings.templates]
        for name, value in template.items()
    }
    carried = {"search": torch.zeros(cameras, settings.search_size, settings.search_size, 3, dtype=torch.uint8)}
    stages, known = [], dict[str, Tensor]()
    for index, depth in enumerate(settings.exits):
        stages.append(Stage(graph=f"{'paired' if cameras == 2 else 'stage'}{index + 1}.onnx", depth=depth))
        names = ("scores", "boxes", f"tokens{depth}", "detail")
        module = _StageGraph(network, index, cameras == 2)
        known |= _export(module, templates | carried, names, folder / stages[-1].graph)
        carried = {name: known[name] for name in names[2:]}
    return tuple(stages)


def _export(module: nn.Module, inputs: Mapping[str, Tensor], names: tuple[str, ...], path: Path) -> dict[str, Tensor]:
    """Write one graph, and return its outputs for `inputs`."""
    with torch.no_grad():
        outputs = dict(zip(names, module.eval()(*inputs.values()), strict=False))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's operators as missing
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
    read = {name for node in graph.node for name in node.input}
    for unread in [value for value in graph.input if value.name not in read]:
        graph.input.remove(unread)
    onnx.save(model, path)
    return outputs
