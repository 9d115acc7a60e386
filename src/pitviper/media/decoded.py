"""From FFmpeg's decoded pictures to arrays, as a player shows them."""

import re
from fractions import Fraction
from functools import cache
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.stream import Disposition
from av.video.reformatter import Colorspace, VideoReformatter
from PIL import Image, ImageFilter

from pitviper.errors import InputError
from pitviper.geometry import Floats, ImageArray
from pitviper.media.frame import check_size, warn_of_counts

ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
"""For `av.open`: drones write tags that are not UTF-8. PyAV 19 accepts them, and has no such argument."""
STILL_CODECS = "mjpeg", "png", "bmp", "webp"
RESERVED_MATRIX = 3
"""Some encoders write it for "unknown"."""
UNREAD_MATRICES = {8: "YCgCo", 10: "constant-luminance BT.2020", 14: "ICtCp", 15: "IPT-C2", 16: "YCgCo", 17: "YCgCo"}
"""By their numbers in ITU-T H.273, as are the transfer curves and primaries below."""
PQ, HLG = 16, 18
BT709_PRIMARIES = 1
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
WHITE_NITS = 203
"""How bright white paper is in HDR video (ITU-R BT.2408)."""
KNEE = 0.6
"""The share of that white above which highlights are compressed."""
BT709_LUMA = np.array([0.2126, 0.7152, 0.0722])
CHROMA_GAIN = 1.25
"""HDR's signals carry little chroma, so a codec takes much of it: small coloured things come back a third paler."""
LUT_SIZE = 52
"""Points along each side of the colour table. Every fifth byte value is one."""


def main_stream(container: InputContainer) -> av.VideoStream:
    """The video stream that is not a cover or a thumbnail. Of several, the default one, or else the largest."""

    def rank(stream: av.VideoStream) -> tuple[bool, bool, bool, int]:
        codec, flags = stream.codec_context, stream.disposition
        cover = flags & (Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image)
        moving = stream.frames > 1 if stream.frames else codec.name not in STILL_CODECS
        return not cover, moving, bool(flags & Disposition.default), codec.width * codec.height

    return max((stream for stream in container.streams.video if stream.codec_context), key=rank)


class Converter:
    """For one stream, whose `first` picture says how all are turned. `name` is the source's, for messages."""

    def __init__(self, name: object, first: av.VideoFrame, pixel_aspect: Fraction | None, thermal: bool) -> None:
        self._name, self._turn, self._aspect, self._thermal = name, _display_matrix(first), pixel_aspect or 1, thermal
        self._reformatter = VideoReformatter()  # a picture's own would build its tables and threads anew
        if not thermal and re.match(r"gray(1|f)", first.format.name):
            warn_of_counts(name)

    def __call__(self, picture: av.VideoFrame) -> ImageArray:
        width = round(picture.width * self._aspect)
        layout = _thermal_layout(picture.format) if self._thermal else "bgr24"
        check_size(self._name, width, picture.height)
        matrix = Colorspace.DEFAULT if picture.colorspace == RESERVED_MATRIX else None
        try:
            image = self._reformatter.reformat(picture, width, format=layout, src_colorspace=matrix).to_ndarray()
        except (av.FFmpegError, OSError) as error:
            kind = UNREAD_MATRICES.get(picture.colorspace, f"{picture.format.name} with matrix {picture.colorspace}")
            raise InputError(f"{self._name} stores its colours as {kind}: convert it to BT.709 first") from error
        if picture.color_trc in (PQ, HLG) and layout == "bgr24":
            table = _tone_mapping(picture.color_trc, picture.color_primaries != BT709_PRIMARIES)
            image = np.array(Image.fromarray(image).filter(table))
        return _turned(image, self._turn)


@cache
def _tone_mapping(curve: int, wide_gamut: bool) -> ImageFilter.Color3DLUT:
    """From HDR to ordinary BGR. FFmpeg's own conversion takes seconds to set up for each reader."""
    levels = np.linspace(0, 1, LUT_SIZE)
    rgb = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), -1)  # the first channel, blue, changes fastest
    light = _nits(rgb, curve) / WHITE_NITS
    if wide_gamut:
        light = (light @ BT2020_TO_BT709.T).clip(min=0)
    peak = light.max(-1, keepdims=True).clip(min=KNEE)
    excess = (peak - KNEE) / (1 - KNEE)
    light *= (KNEE + (1 - KNEE) * excess / (1 + excess)) / peak  # all channels alike, which keeps the hue
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)  # sRGB, as screens are
    luma = (signal @ BT709_LUMA)[..., None]
    signal = (luma + CHROMA_GAIN * (signal - luma)).clip(0, 1)
    return ImageFilter.Color3DLUT(LUT_SIZE, signal[..., ::-1].astype(np.float32))


def _nits(rgb: Floats, curve: int) -> Floats:
    """The light that a display gives for signals from 0 to 1 (ITU-R BT.2100, tables 4 and 5; HLG at 1,000 nits)."""
    if curve == PQ:
        power = rgb ** (1 / 78.84375)
        return np.asarray(10000 * ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610))
    scene = np.where(rgb <= 0.5, rgb**2 / 3, (np.exp((rgb - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.asarray(1000 * scene**1.2)  # on each channel, as zimg does


def _thermal_layout(stored: av.VideoFormat) -> str:
    """Grey keeps its depth. So does anything deeper than video's 10 bits: that is raw counts, and no palette."""
    if stored.components[0].bits > (8 if stored.name.startswith("gray") else 10):
        return "grayf32le" if stored.name.startswith("grayf") else "gray16le"
    return "gray" if stored.name == "gray" else "bgr24"


def _display_matrix(picture: av.VideoFrame) -> Floats:
    """The (2, 2) matrix that takes a stored row vector (x, y) to where a player shows it, up to scale."""
    stored = picture.side_data.get(Type.DISPLAYMATRIX)
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _turned(image: ImageArray, matrix: Floats) -> ImageArray:
    """Apply the nearest quarter turn, and any mirroring."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image, matrix = image.swapaxes(0, 1), matrix[::-1]
    return np.ascontiguousarray(image[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])
