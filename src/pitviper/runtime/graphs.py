"""A model folder's graphs, loaded in ONNX Runtime.

A model turns crops into score maps and boxes, and nothing more. Graphs are wired by name:
each takes its inputs from the crop and from what earlier graphs gave.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from pitviper.errors import InputError, warn
from pitviper.geometry import Box, Floats, Pixels, centre_and_size
from pitviper.runtime.manifest import ROLES, Stage, checksum, read_manifest
from pitviper.runtime.providers import providers_for

SHIPPED = Path(__file__).parent.parent / "models"
DEFAULT = "adtrack"
MAX_THREADS = 256
SLOWER = ["SkipLayerNormFusion"]
"""On a CPU, its fused node takes over twice as long as the two that it replaces."""

Tensors = Mapping[str, NDArray[Any]]
Shapes = dict[str, list[int]]


class Exit(NamedTuple):
    """What one stage predicts, over S x S cells of the search crop."""

    scores: Floats  # (S, S), from 0 to 1
    boxes: Floats  # (4, S, S): centre x, centre y, width and height, in crop pixels
    depth: int


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob("*/manifest.json"))


def locate(model: str | os.PathLike[str]) -> Path:
    """The folder of a shipped model's name, or the folder given. A name wins: write ./name for a folder."""
    if model in shipped_names():
        return SHIPPED / model
    if not Path(model).is_dir():
        raise InputError(f"{model} is neither a model folder nor a shipped model ({', '.join(shipped_names())})")
    return Path(model)


class Graph:
    def __init__(self, path: Path | bytes, threads: int, providers: Sequence[str] = ("CPUExecutionProvider",)) -> None:
        """`path` is an ONNX file, or its content."""
        self.name = "in memory" if isinstance(path, bytes) else str(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Each graph has its own threads. Left spinning, they would starve the next graph's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                path, options, providers=providers, disabled_optimizers=SLOWER, enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"cannot load the graph {self.name}: {str(error).splitlines()[0]}") from error
        if providers[0] not in self._session.get_providers():  # it is built in, but its libraries did not load
            raise InputError(f"ONNX Runtime could not start {providers[0]}: are its device and libraries there?")
        self._session.disable_fallback()  # older versions ignore the argument
        self.inputs: Shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self.outputs: Shapes = {value.name: value.shape for value in self._session.get_outputs()}

    def __call__(self, known: Tensors) -> Tensors:
        values = self._session.run(None, {name: known[name] for name in self.inputs})
        return dict(zip(self.outputs, values, strict=True))


def template_feed(fixed: Sequence[Tensors], updated: Sequence[Tensors]) -> Tensors:
    """What the stages take, from what the template graph gave for each camera."""
    return {
        name.replace("template", role, 1): np.concatenate([camera[name] for camera in cameras])
        for role, cameras in zip(ROLES, (fixed, updated), strict=True)
        for name in cameras[0]
    }


class Graphs:
    """All the graphs of a model, with its manifest. Those for two cameras load when they are first needed."""

    def __init__(self, model: str | os.PathLike[str], threads: int, provider: str = "cpu") -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.folder, self._threads, self._providers = locate(model), threads, providers_for(provider)
        self.manifest = read_manifest(self.folder)
        if self.manifest.precision == "int8" and provider.lower() not in ("cpu", "openvino"):
            warn(f"{provider} leaves most of an int8 graph to the CPU: use `pitviper export --precision float16`")
        self._template, size = self._load(self.manifest.template_graph), self.manifest.template_size
        _check_inputs(self._template, {"template": [1, size, size, 3], "box": [1, 4]})
        self._stages: dict[tuple[int, bool], list[tuple[Graph, int]]] = {}
        self.stages(1)

    def _load(self, name: str) -> Graph:
        path = self.folder / name
        if not path.is_file():
            raise InputError(f"cannot load the graph {path}: it is missing")
        if name in self.manifest.checksums and checksum(path) != self.manifest.checksums[name]:
            raise InputError(f"cannot load the graph {path}: it is damaged, since its checksum is not the manifest's")
        return Graph(path, self._threads, self._providers)

    def stages(self, cameras: int, narrow: bool = False) -> list[tuple[Graph, int]]:
        """Each stage's graph and depth, for one camera or two. A narrow crop has only the first."""
        if (cameras, narrow) not in self._stages:
            listed = self.manifest.stages if cameras == 1 else self.manifest.paired_stages
            if not listed:
                raise InputError(f"the model {self.folder.name} takes one camera at a time: {DEFAULT} takes both")
            size = self.manifest.search_size
            if narrow and (own := self.manifest.narrow):
                size, name = own.size, own.paired_graph if cameras == 2 and own.paired_graph else own.graph
                listed = (Stage(graph=name, depth=listed[0].depth),)
            loaded = [(self._load(stage.graph), stage.depth) for stage in listed]
            self._check_wiring([graph for graph, _ in loaded], cameras, size)
            if self.manifest.narrow and not narrow:  # so that a damaged graph is refused before tracking
                self.stages(cameras, narrow=True)
            self._stages[cameras, narrow] = loaded
        return self._stages[cameras, narrow]

    def _check_wiring(self, stages: list[Graph], cameras: int, size: int) -> None:
        known: Shapes = {"search": [cameras, size, size, 3]}
        for role in ROLES[: self.manifest.templates]:
            for name, (_, *shape) in self._template.outputs.items():
                known[name.replace("template", role, 1)] = [cameras, *shape]
        for graph in stages:
            _check_inputs(graph, known)
            if not {"scores", "boxes"} <= graph.outputs.keys():
                raise InputError(f"{graph.name} does not fit its manifest: a stage must give scores and boxes")
            known |= graph.outputs

    def embed(self, crop: Pixels, box: Box) -> Tensors:
        """What the stages need to know of a template crop and the target's box in it."""
        return self._template(template_inputs(crop, box))

    def exits(self, crops: Pixels, templates: Tensors) -> Iterator[Exit]:
        """Each stage's prediction for (cameras, H, W, 3) search crops. A stage runs only when it is asked for."""
        known = {**templates, "search": crops}
        for graph, depth in self.stages(len(crops), crops.shape[1] != self.manifest.search_size):
            known.update(graph(known))
            yield Exit(known["scores"][0], known["boxes"][0], depth)


def template_inputs(crop: Pixels, box: Box) -> Tensors:
    return {"template": crop[None], "box": np.array([centre_and_size(box)], np.float32)}


def _check_inputs(graph: Graph, known: Shapes) -> None:
    for name, shape in graph.inputs.items():
        if known.get(name) != shape:
            raise InputError(f"{graph.name} does not fit its manifest: it needs {name} of shape {shape}")
