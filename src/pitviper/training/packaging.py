"""Writes a trained network as a model folder: weights to train on from, and graphs in the chosen precision."""

import logging
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from pitviper.errors import InputError, warn
from pitviper.nets import weights
from pitviper.nets.export import export_float
from pitviper.nets.weights import Network, Settings
from pitviper.outputs import draft_folder
from pitviper.runtime.graphs import Graphs, Tensors, template_inputs
from pitviper.runtime.manifest import FILE_NAME, Manifest, Precision, checksum, read_manifest, write_manifest
from pitviper.training.agreement import Agreement, agreement, flown, templates_of
from pitviper.training.batches import fixed_samples
from pitviper.training.footage import Footage
from pitviper.training.pairs import Sample

CALIBRATION_PAIRS, CHECKED_PAIRS = 128, 16
GRAPH_NAMES = "template|(paired-)?narrow|(stage|paired)[0-9]+"


def inherited_fields(parent: Manifest, before: Settings, after: Settings) -> dict[str, object]:
    """The manifest fields that a model inherits from its starting model, as far as they still apply."""

    def same(*names: str) -> bool:
        return all(getattr(before, name, None) == getattr(after, name, None) for name in names)

    if not same("family", "tracking"):
        return {}
    kept = ["tuning", "calibration", "penalty", "padding"]
    if same("tau", "exit_rule") and after.stages > 1:
        kept.append("exit")
    return {field: getattr(parent, field) for field in kept}


def model_files(folder: Path) -> list[Path]:
    """The files of the model in `folder`, if it holds one."""
    graphs = [path for path in folder.glob("*.onnx") if re.fullmatch(GRAPH_NAMES, path.stem)]
    return [path for path in (folder / FILE_NAME, folder / weights.FILE_NAME, *graphs) if path.is_file()]


def package(
    network: Network,
    folder: Path,
    inherited: Mapping[str, object],
    precision: Precision = "float32",
    footage: Footage | None = None,
    provider: str = "cpu",
) -> Agreement:
    """Export a network, and check its graphs against PyTorch as `provider` runs them.

    int8 is calibrated on `footage`. A model that is already in `folder` is replaced once the new one is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with draft_folder(folder, model_files(folder)) as made:
        weights.save_network(network, made / weights.FILE_NAME)
        stored, settings = weights.load_network(made / weights.FILE_NAME), network.settings
        pairs = fixed_samples(footage, settings, CALIBRATION_PAIRS + CHECKED_PAIRS) if footage else flown(settings)
        export_float(stored, made, inherited)
        manifest = read_manifest(made)
        if precision == "int8":
            quantise(made, [some[:CALIBRATION_PAIRS] for some in pairs])
        if precision == "float16":
            for name in manifest.graphs:
                _to_float16(made / name)
        checksums = {name: checksum(made / name) for name in manifest.graphs}
        write_manifest(manifest.model_copy(update={"precision": precision, "checksums": checksums}), made)
        found = agreement(stored, Graphs(made, 1, provider), [one for some in pairs for one in some[-CHECKED_PAIRS:]])
        if not found.holds(precision) and precision == "int8":  # it always loses something: the user must judge
            warn(f"in int8, {found}: compare the model with one of --precision float32")
        elif not found.holds(precision):
            raise InputError(f"in {precision}, {found}: too far, so no model is written; try another --precision")
    return found


def _to_float16(path: Path) -> None:
    """Convert a graph to float16. Its inputs and outputs keep their types, so every precision is called alike."""
    with warnings.catch_warnings(action="ignore"):  # it warns of each weight that is too small for float16
        halved = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    halved.topological_sort(is_deterministic=True)
    onnx.save(halved.model, path)


# Weights take 7 bits: without VNNI, x86 adds pairs of products in 16 bits, and 8 would saturate.
INT8_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}


class _Feeds:
    """The data reader that ONNX Runtime's calibration takes."""

    def __init__(self, feeds: Iterable[Tensors]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Tensors | None:
        return next(self._feeds, None)


def quantise(folder: Path, pairs: list[list[Sample]]) -> None:
    """Convert a folder's graphs to int8 in place, calibrated on `pairs`, as `batches.fixed_samples` gives them.

    Convolutions get static ranges. The transformer's products find theirs at run time, since tokens vary much more
    from crop to crop. Similarities, the last convolution and the box arithmetic stay in float32.
    """
    graphs = Graphs(folder, threads=1)
    templates = [template_inputs(one.templates[0][0], one.template_boxes[0]) for one in pairs[0]]
    _quantise_graph(folder / graphs.manifest.template_graph, templates)
    for cameras, samples in enumerate(pairs, 1):
        known: list[Tensors] = [{**templates_of(graphs, one), "search": one.search} for one in samples]
        if narrow := graphs.manifest.narrow:
            crops = ({"search": one.narrowed(narrow.size).search} for one in samples)
            ((graph, _),) = graphs.stages(cameras, narrow=True)
            _quantise_graph(Path(graph.name), [{**one, **crop} for one, crop in zip(known, crops, strict=True)])
        for graph, _ in graphs.stages(cameras):
            _quantise_graph(Path(graph.name), known)
            known = [{**one, **graph(one)} for one in known]


def _quantise_graph(path: Path, feeds: list[Tensors]) -> None:
    logging.disable(logging.WARNING)  # advice to simplify graphs that the exporter has simplified
    try:
        with tempfile.TemporaryDirectory() as scratch:
            given, half = Path(shutil.copy(path, scratch)), Path(scratch) / "half.onnx"
            graph = onnx.load(given).graph
            quantization.quantize_static(
                given,
                half,
                _Feeds({value.name: feed[value.name] for value in graph.input} for feed in feeds),
                quant_format=quantization.QuantFormat.QOperator,
                op_types_to_quantize=["Conv", "Relu", "MaxPool", "Add"],
                nodes_to_quantize=_convolutional_nodes(graph),
                activation_type=quantization.QuantType.QUInt8,
                **INT8_WEIGHTS,
            )
            onnx.save(_without_rescaling(onnx.load(half)), half)
            quantization.quantize_dynamic(half, path, op_types_to_quantize=["MatMul"], **INT8_WEIGHTS)
    finally:
        logging.disable(logging.NOTSET)


def _without_rescaling(model: onnx.ModelProto) -> onnx.ModelProto:
    """Remove the nodes that turn a crop's bytes into floats, scale them, and quantise them back to the same bytes."""
    graph = model.graph
    makers, known = {node.output[0]: node for node in graph.node}, {one.name: one for one in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "QuantizeLinear"]:
        chain = [node]
        while len(chain) < 5 and chain[-1].input[0] in makers:
            chain.append(makers[chain[-1].input[0]])
        if [one.op_type for one in chain[1:]] == ["Transpose", "Div", "Sub", "Cast"]:
            _, turn, divide, subtract, cast = chain
            names = (*node.input[1:], divide.input[1], subtract.input[1])
            scale, zero, spread, mean = (onnx.numpy_helper.to_array(known[name]).item() for name in names)
            if zero == mean and abs(scale * spread - 1) < 1e-3:
                turn.input[0], turn.output[0] = cast.input[0], node.output[0]
                for dropped in (node, divide, subtract, cast):
                    graph.node.remove(dropped)
    return model


def _convolutional_nodes(graph: onnx.GraphProto) -> list[str]:
    """Every learnt convolution but the last ones, and the activations, pools and sums that follow them directly."""
    chosen, made = [], set[str]()
    wide = {weight.name for weight in graph.initializer if weight.dims and weight.dims[0] >= 16}
    for node in graph.node:
        follows = node.op_type in ("Relu", "MaxPool", "Add") and made.intersection(node.input)
        if follows or (node.op_type == "Conv" and node.input[1] in wide):
            chosen.append(node.name)
            made.update(node.output)
    return chosen
