"""The trackers that a user with only a CPU would pick today, dressed as `pitviper.Tracker`, on one thread."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime

from pitviper import Box, Frame, Result
from pitviper.evaluation.passes import TrackerLike
from pitviper.geometry import Floats, Pixels, box_around, centre, side


class OpenCVTracker:
    """Where OpenCV reports failure, the last box stands."""

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create = create

    def init(self, frame: Frame, box: Iterable[float]) -> None:
        self._box = Box(*map(round, box))
        self._tracker = self._create()
        self._tracker.init(frame.image, self._box)

    def update(self, frame: Frame) -> Result:
        found, box = self._tracker.update(frame.image)
        if found:
            self._box = Box(*box)
        return Result(box=self._box, score=float(found), lost=not found, depth=0)


class NanoTrackV3:
    """OpenCV cannot run version 3, so this drives its two graphs, with its published constants."""

    TEMPLATE, SEARCH, CELLS, STRIDE = 127, 255, 15, 16
    PENALTY, WINDOW, SIZE_RATE = 0.138, 0.455, 0.348

    def __init__(self, folder: Path) -> None:
        backbone = onnx.load(folder / "nanotrack_backbone.onnx")
        self._search = _session(backbone)
        for value, size in ((backbone.graph.input[0], self.TEMPLATE), (backbone.graph.output[0], 8)):
            for dimension in value.type.tensor_type.shape.dim[2:]:
                dimension.dim_value = size
        self._template = _session(backbone)
        self._head = _session(onnx.load(folder / "nanotrack_head.onnx"))
        steps = (np.arange(self.CELLS) - self.CELLS // 2) * self.STRIDE
        self._x, self._y = (grid.ravel() for grid in np.meshgrid(steps, steps))
        self._hann = np.outer(np.hanning(self.CELLS), np.hanning(self.CELLS)).ravel()

    def init(self, frame: Frame, box: Iterable[float]) -> None:
        self._box, self._mean = Box(*box), cv2.mean(frame.image)
        crop = self._crop(frame.image, 2 * side(*self._box[2:]), self.TEMPLATE)
        self._known = self._template.run(None, {"input": crop})[0]

    def update(self, frame: Frame) -> Result:
        w, h = self._box[2:]
        step = 2 * side(w, h) / self.TEMPLATE
        seen = self._search.run(None, {"input": self._crop(frame.image, step * self.SEARCH, self.SEARCH)})[0]
        logits, distances = self._head.run(None, {"input1": self._known, "input2": seen})
        scores = 1 / (1 + np.exp(logits[0, 0] - logits[0, 1]).ravel())
        left, top, right, bottom = distances.reshape(4, -1) * step
        widths, heights = left + right, top + bottom
        margins = (widths + heights) / 2
        growth = np.sqrt((widths + margins) * (heights + margins)) / (2 * side(w, h))
        scores_kept = scores * np.exp(-self.PENALTY * (_change(growth) * _change(widths / heights * h / w) - 1))
        best = int(((1 - self.WINDOW) * scores_kept + self.WINDOW * self._hann).argmax())
        rate, (x, y), (height, width, _) = self.SIZE_RATE * scores_kept[best], centre(self._box), frame.image.shape
        self._box = box_around(
            min(max(x + self._x[best] * step + (right[best] - left[best]) / 2, 0), width),
            min(max(y + self._y[best] * step + (bottom[best] - top[best]) / 2, 0), height),
            min(max(w + rate * (widths[best] - w), 10), width),
            min(max(h + rate * (heights[best] - h), 10), height),
        )
        return Result(box=self._box, score=float(scores[best]), lost=False, depth=0)

    def _crop(self, frame: Pixels, span: float, size: int) -> Floats:
        """A whole number of pixels, padded with the first frame's mean colour."""
        whole = round(span)
        left, top = (math.floor(middle - whole / 2 - 0.5) for middle in centre(self._box))
        inside = frame[max(top, 0) : top + whole, max(left, 0) : left + whole]
        above, before = max(-top, 0), max(-left, 0)
        below, after = whole - above - inside.shape[0], whole - before - inside.shape[1]
        padded = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT, value=self._mean)
        return np.ascontiguousarray(cv2.resize(padded, (size, size)).transpose(2, 0, 1)[None], np.float32)


def _change(ratio: Floats) -> Floats:
    return np.maximum(ratio, 1 / ratio)


def _session(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _nanotrack_v2(folder: Path) -> Any:
    settings = cv2.TrackerNano.Params()
    settings.backbone = str(folder / "nanotrack_backbone_sim.onnx")
    settings.neckhead = str(folder / "nanotrack_head_sim.onnx")
    return cv2.TrackerNano.create(settings)


def load_peers(nanotrack: Path | None, opencv: bool) -> dict[str, TrackerLike]:
    """`nanotrack` holds the folders nanotrackv2 and nanotrackv3."""
    cv2.setNumThreads(1)
    peers: dict[str, TrackerLike] = {}
    if nanotrack:
        peers["NanoTrack v3"] = NanoTrackV3(nanotrack / "nanotrackv3")
        if opencv:
            peers["NanoTrack v2"] = OpenCVTracker(lambda: _nanotrack_v2(nanotrack / "nanotrackv2"))
    if opencv:
        peers["CSRT"] = OpenCVTracker(cv2.TrackerCSRT.create)
        peers["KCF"] = OpenCVTracker(cv2.TrackerKCF.create)
    return peers
