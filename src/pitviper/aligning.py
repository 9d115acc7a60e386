"""Estimating where a thermal image lies in the visible one, from the edges that both show.

1. Each image becomes a field of edge orientations, which ignores whether an edge is light or dark.
2. A coarse search tries every scale and rotation, and every shift at once by FFT.
3. The best candidates are refined: blocks are matched one by one, and a transform is fitted to their shifts.

The result is sure when many blocks are inliers, and when it hardly moves if some blocks are left out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from pitviper import homography
from pitviper.geometry import Floats, ImageArray, Pixels
from pitviper.homography import Size
from pitviper.media.frame import inside_bars, size_of
from pitviper.media.thermal import GainControl

Field = NDArray[np.complex64]
"""(H, W): an edge's strength, up to 1, at twice its angle, so that dark-to-light equals light-to-dark."""


class Grey(NamedTuple):
    """An image to align."""

    image: Image.Image
    content: tuple[int, int, int, int]
    """Left, top, right and bottom, inside any black bars. Two images' bars would match each other perfectly."""


def grey(picture: ImageArray, thermal: bool) -> Grey:
    if thermal:
        values = GainControl.measure(picture).apply(picture)
    else:  # the square root lifts a night scene's shadows
        values = np.asarray(Image.fromarray(picture[..., ::-1]).convert("L").point(lambda value: (255 * value) ** 0.5))
    return Grey(Image.fromarray(values), inside_bars(picture))


def _box_filter(values: NDArray[np.inexact], radius: int) -> NDArray[np.inexact]:
    """The mean over a square of side 2 * radius + 1."""
    for _ in range(2):
        sums = np.pad(values, ((radius + 1, radius), (0, 0)), "edge").cumsum(0)
        values = ((sums[2 * radius + 1 :] - sums[: -2 * radius - 1]) / (2 * radius + 1)).T
    return values


def _edge_field(picture: Grey, to_canvas: Floats, size: Size) -> tuple[Field, NDArray[np.bool_]]:
    """A picture's edges as they lie on a canvas, and which of the canvas's pixels it covers."""
    inner = picture.image.crop(picture.content)
    outline = homography.project(to_canvas, homography.corners(inner.size) + picture.content[:2])
    zoom = min(1.0, float(np.linalg.norm(outline[2] - outline[0]) / np.hypot(*inner.size)))
    small = inner.resize(
        (max(1, round(inner.width * zoom)), max(1, round(inner.height * zoom))), Image.Resampling.BILINEAR
    )
    placed = to_canvas @ homography.similarity(1, 0, *picture.content[:2]) @ homography.stretch(small.size, inner.size)
    drawn = homography.resample(small.convert("F"), np.linalg.inv(placed), size, np.nan)
    values = np.pad(np.asarray(drawn), 1, constant_values=np.nan)
    across, down = values[:, 2:] - values[:, :-2], values[2:] - values[:-2]
    # The Sobel gradient as a complex number. Squaring it doubles its angle.
    gradient = across[:-2] + 2 * across[1:-1] + across[2:] + 1j * (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])
    covered = np.isfinite(gradient)
    squared = np.where(covered, gradient, 0) ** 2
    strength = np.abs(squared)
    field = squared / (strength + _box_filter(strength, 5) + 0.25 * strength.sum() / max(1, covered.sum()) + 30)
    # Streets are full of horizontal and vertical edges, which match anywhere. Subtracting the local mean stops that.
    return ((field - 0.7 * _box_filter(field, 7)) * covered).astype(np.complex64), covered


WIDTHS = np.geomspace(0.3, 2.2, 41)
"""The thermal picture's diagonal, as a share of the visible one's."""
ROTATIONS = np.radians(np.arange(-12, 13, 4))
DIAGONAL = 180
"""Pixels, of the smaller view on the canvas."""
LEAST_OVERLAP = 0.5


class Candidate(NamedTuple):
    strength: float
    """How far its correlation stands out from that of other shifts, in standard deviations."""
    matrix: Floats


def _coarse_search(pairs: Sequence[tuple[Grey, Grey]]) -> list[Candidate]:
    """The best shift for each scale and rotation, the strongest first. Pairs are visible and thermal."""
    found = [candidate for width in WIDTHS for candidate in _at_width(pairs, width)]
    return sorted(found, key=lambda candidate: -candidate.strength)


def _at_width(pairs: Sequence[tuple[Grey, Grey]], width: float) -> list[Candidate]:
    visible, thermal = (np.array(one.image.size) for one in pairs[0])
    visible_zoom = DIAGONAL / min(1, max(width, 0.6)) / math.hypot(*visible)
    thermal_zoom = visible_zoom * width * math.hypot(*visible) / math.hypot(*thermal)
    larger, smaller = np.sort([visible * visible_zoom, thermal * thermal_zoom], 0)[::-1]
    canvas = 16 * np.ceil((larger + 0.35 * smaller) / 16)
    size = int(canvas[0]), int(canvas[1])

    def centred(zoom: float, angle: float, picture: Floats) -> Floats:
        return homography.similarity(zoom, angle, *(canvas / 2)) @ homography.similarity(1, 0, *(-picture / 2))

    def spectra(camera: int, matrix: Floats) -> tuple[NDArray[np.complexfloating], Floats]:
        fields = [_edge_field(pair[camera], matrix, size) for pair in pairs]
        softened = [field + 2 * _box_filter(field, 1) for field, _ in fields]  # tolerates the coarse steps
        return np.fft.fft2(np.array(softened, np.complex64)), fields[0][1].astype(np.float32)

    to_canvas = centred(visible_zoom, 0, visible)
    visible_fft, visible_mask = spectra(0, to_canvas)
    found, overlap = [], None
    for angle in sorted(ROTATIONS, key=abs):
        placed = centred(thermal_zoom, angle, thermal)
        thermal_fft, thermal_mask = spectra(1, placed)
        if overlap is None:  # rotation hardly changes it
            overlap = np.fft.ifft2(np.fft.fft2(visible_mask) * np.fft.fft2(thermal_mask).conj()).real.clip(1)
            allowed = overlap >= min(overlap.max(), LEAST_OVERLAP * min(visible_mask.sum(), thermal_mask.sum()))
        scores = np.fft.ifft2((visible_fft * thermal_fft.conj()).sum(0)).real / np.sqrt(overlap)
        best = np.array(np.unravel_index(np.where(allowed, scores, -np.inf).argmax(), scores.shape))
        shift = (best[::-1] + canvas / 2) % canvas - canvas / 2
        matrix = np.linalg.inv(to_canvas) @ homography.similarity(1, 0, *shift) @ placed
        found.append(Candidate(float(scores[tuple(best)] / (scores[allowed].std() + 1e-9)), matrix))
    return found


BLOCK, STEP, RADIUS = 36, 18, 6
"""Canvas pixels: a block's side, the step between blocks, and how far each is searched for."""
COARSE, FINE = 240, 460
"""The diagonal of the shared view on the canvas."""
MOST_CANDIDATES = 6
INLIER_PIXELS = 1.5
LEAST_BLOCKS, LEAST_SHARE, MOST_INSTABILITY = 36, 0.15, 0.007
"""An estimate is sure with this many inliers, as a number and as a share of the blocks, and if it is this stable."""


class Estimate(NamedTuple):
    matrix: Floats
    """From thermal to visible pixels."""
    inliers: int
    blocks: int
    instability: float
    """How far leaving blocks out moves the picture, as a share of the shared view's diagonal."""

    @property
    def problem(self) -> str | None:
        """Why the estimate is unsure, or None if it is sure."""
        if self.inliers < max(LEAST_BLOCKS, LEAST_SHARE * self.blocks):
            return f"only {self.inliers} of {self.blocks} parts of the pictures agree"
        if self.instability > MOST_INSTABILITY:
            return "the parts that agree do not pin down the rest of the picture"
        return None


def estimate(pairs: Sequence[tuple[Grey, Grey]]) -> Estimate:
    """One alignment for (visible, thermal) pairs from the same two cameras."""
    outline, starts = homography.corners(pairs[0][1].image.size), list[Floats]()
    for _, matrix in _coarse_search(pairs):
        corners = homography.project(matrix, outline)
        apart = (np.abs(homography.project(start, outline) - corners).max() for start in starts)
        if len(starts) < MOST_CANDIDATES and min(apart, default=math.inf) > 0.06 * math.dist(corners[0], corners[2]):
            starts.append(matrix)
    rough = (_refined(pairs, _refined(pairs, start, COARSE).matrix, COARSE) for start in starts)
    best = max(rough, key=lambda one: one.inliers)
    best = _refined(pairs, _refined(pairs, best.matrix, FINE).matrix, FINE)
    projective = _refined(pairs, _refined(pairs, best.matrix, FINE, "homography").matrix, FINE, "homography")
    return projective if projective.problem is None and projective.inliers > 1.2 * best.inliers else best


def _refined(
    pairs: Sequence[tuple[Grey, Grey]], matrix: Floats, diagonal: int, kind: homography.Kind = "similarity"
) -> Estimate:
    visible, thermal = (one.image.size for one in pairs[0])
    outline = homography.project(matrix, homography.corners(thermal))
    low, high = outline.min(0).clip(0, visible), outline.max(0).clip(0, visible)
    zoom = diagonal / max(1, math.dist(low, high))
    width, height = np.maximum(zoom * (high - low), BLOCK).astype(int) + 2 * RADIUS
    to_canvas = homography.similarity(zoom, 0, *(RADIUS - zoom * low))
    centres, shifts, weights = _matches(pairs, to_canvas, to_canvas @ matrix, (width, height))
    found = _robust_fit(centres, shifts, weights, kind)
    if found is None:
        return Estimate(matrix, 0, len(centres), math.inf)
    inliers = _residuals(found, centres, shifts) < INLIER_PIXELS
    instability = _instability(centres, shifts, weights, kind, found, homography.corners((width, height))) / diagonal
    refined = np.linalg.inv(to_canvas) @ found @ to_canvas @ matrix
    return Estimate(refined, int(inliers.sum()), len(centres), instability)


def _matches(
    pairs: Sequence[tuple[Grey, Grey]], from_visible: Floats, from_thermal: Floats, size: Size
) -> tuple[Floats, Floats, Floats]:
    """Blocks' (N, 2) centres, their (N, 2) shifts from thermal to visible, and how distinct each shift is."""
    wide, span = BLOCK + 2 * RADIUS, 2 * RADIUS + 1
    products = []
    for visible, thermal in pairs:
        visible_edges, visible_mask = _edge_field(visible, from_visible, size)
        thermal_edges, thermal_mask = _edge_field(thermal, from_thermal, size)
        fields = visible_edges, thermal_edges, visible_mask & thermal_mask
        around, blocks, cover = (sliding_window_view(field, (wide, wide))[::STEP, ::STEP] for field in fields)
        inner = np.s_[..., RADIUS:-RADIUS, RADIUS:-RADIUS]
        products.append(np.fft.fft2(around) * np.fft.fft2(blocks[inner], (wide, wide)).conj())
    inside = cover[inner].mean((2, 3)) > 0.7
    scores = np.fft.ifft2(np.sum(products, 0)[inside]).real[:, :span, :span]
    rows, columns = np.divmod(scores.reshape(-1, span * span).argmax(1), span)
    each, row, column = np.arange(len(scores)), rows.clip(1, span - 2), columns.clip(1, span - 2)
    top = scores[each, row, column]
    shifts = [  # the subpixel peak, by a parabola along each axis
        place - RADIUS + ((after - before) / (2 * (2 * top - before - after).clip(1e-6))).clip(-1, 1)
        for place, before, after in (
            (column, scores[each, row, column - 1], scores[each, row, column + 1]),
            (row, scores[each, row - 1, column], scores[each, row + 1, column]),
        )
    ]
    distinct = (top / (scores.std((1, 2)) + 1e-6) - 2).clip(0.05) * (row == rows) * (column == columns) * (top > 0)
    return np.argwhere(inside)[:, ::-1] * STEP + wide / 2, np.stack(shifts, 1), distinct


def _residuals(matrix: Floats, centres: Floats, shifts: Floats) -> Floats:
    return np.asarray(np.hypot(*(homography.project(matrix, centres) - centres - shifts).T))


def _robust_fit(centres: Floats, shifts: Floats, weights: Floats, kind: homography.Kind) -> Floats | None:
    """Iteratively reweighted least squares, with a Geman-McClure weight that narrows at each step."""
    matrix: Floats | None = np.eye(3)
    for width in np.geomspace(RADIUS, INLIER_PIXELS, 10):
        if matrix is None or np.count_nonzero(weights) < 6:
            return None
        errors = _residuals(matrix, centres, shifts)
        matrix = homography.fit(centres, centres + shifts, kind, weights / (1 + (errors / width) ** 2) ** 2)
    return matrix


def _instability(
    centres: Floats, shifts: Floats, weights: Floats, kind: homography.Kind, found: Floats, outline: Floats
) -> float:
    """The most that the corners move, on average, when the blocks on one side of the picture are left out."""
    moves = []
    for side in (*centres.T, *-centres.T):
        kept = side > np.quantile(side, 1 / 3)
        other = _robust_fit(centres[kept], shifts[kept], weights[kept], kind)
        if other is None:
            return math.inf
        moves.append(np.hypot(*(homography.project(other, outline) - homography.project(found, outline)).T).mean())
    return float(max(moves))


WIDEST, SQUARES = 960, 10
EDGE_COLOUR = (255, 40, 200)


def check_picture(image: Pixels, thermal_image: ImageArray, matrix: Floats) -> Image.Image:
    """Side by side: the thermal edges drawn on the visible picture, and the two as a chequerboard."""
    visible = Image.fromarray(image[..., ::-1])
    visible.thumbnail((WIDEST, WIDEST))
    to_thermal = np.linalg.inv(homography.stretch(size_of(image), visible.size) @ matrix)
    gained = Image.fromarray(GainControl.measure(thermal_image).apply(thermal_image))
    thermal = homography.resample(gained, to_thermal, visible.size)
    covered = homography.resample(Image.new("L", gained.size, 255), to_thermal, visible.size)

    down, across = np.gradient(np.pad(np.asarray(thermal.filter(ImageFilter.GaussianBlur(1)), np.float32), 1, "edge"))
    slope = np.hypot(down, across)[1:-1, 1:-1] * (np.asarray(covered.filter(ImageFilter.MinFilter(7))) > 0)
    faint, strong = np.quantile(slope, [0.9, 0.99])
    edges = Image.fromarray((200 * ((slope - faint) / (strong - faint + 1e-6)).clip(0, 1)).astype(np.uint8))
    drawn = Image.composite(Image.new("RGB", visible.size, EDGE_COLOUR), visible, edges)
    outline = homography.project(np.linalg.inv(to_thermal), homography.corners(gained.size))
    ImageDraw.Draw(drawn).polygon(outline.ravel().tolist(), outline=EDGE_COLOUR)

    rows, columns = np.indices(visible.size[::-1]) * SQUARES // visible.width
    squares = ImageChops.darker(Image.fromarray(((rows + columns) % 2 * 255).astype(np.uint8)), covered)
    chequered = Image.composite(thermal.convert("RGB"), visible, squares)
    return Image.fromarray(np.hstack([np.asarray(drawn), np.asarray(chequered)]))
