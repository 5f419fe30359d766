"""A tensor as tiles of pixels: which axes are which, how values map to colours, and resampling."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from tfsh._values.stats import Summary
from tfsh._values.tensor import Array, Tensor
from tfsh._views.plot.data import extent, real, share

Palette = Literal["photo", "rising", "signed"]
NOT_FINITE = (255, 0, 255)  # in none of the palettes
_STOPS = {
    "photo": [(0, 0, 0), (255, 255, 255)],
    "rising": [(32, 24, 84), (44, 92, 148), (32, 150, 140), (120, 204, 88), (252, 234, 60)],
    "signed": [(20, 60, 150), (90, 160, 215), (242, 242, 242), (240, 140, 90), (165, 15, 35)],
}
_SAMPLE = 200_000


class Picture(NamedTuple):
    tiles: Array  # [tiles, height, width, channels]; channels is 1, or 3 or 4 for a photo
    noun: str  # what a tile is
    palette: Palette
    low: float
    high: float
    square: bool  # whether pixels must keep their proportions
    notes: list[str]


def image_axes(array: Array) -> Array:
    """`array` as [batch, height, width, channels]. Channels come last, unless the shape speaks for first."""
    if array.ndim < 3:
        return array.reshape(1, -1, (array.shape or (1,))[-1], 1)
    first, second, third = array.shape[-3:]
    planar = third > 4 and (second == third != first or (first in (1, 3) and second > 4))
    array = np.moveaxis(array, -3, -1) if planar else array
    return array.reshape(-1, *array.shape[-3:])


def picture(tensor: Tensor, summary: Summary, kind: str) -> Picture:
    array = real(tensor.array)
    notes: list[str] = []
    low, high = extent(summary)
    images = image_axes(array)
    # Four channels that come first are not RGBA, but something like the heads of an attention layer.
    coloured = (images.shape[3] == 3 or (images.shape[3], *array.shape[-1:]) == (4, 4)) and min(images.shape[1:3]) > 1
    sample = np.abs(array.flat[:: array.size // _SAMPLE | 1].astype(np.float64))
    sample = sample[np.isfinite(sample)]
    signed = low < 0 < high and summary.min != summary.max
    reach = max(-low, high)
    # A photo in -1..1 fills its range, while a gradient hugs zero and has a few strong pixels.
    gradient = signed and len(sample) > 0 and float(np.quantile(sample, 0.5)) < reach / 5
    if kind == "image" and (coloured or images.shape[3] == 1) and not gradient:
        return Picture(images, "image", "photo", *_photo_range(summary), True, notes)
    if coloured:
        tiles, noun = _strongest(images.min(axis=3, keepdims=True), images.max(axis=3, keepdims=True)), "image"
        notes.append("strongest channel of each pixel")
    elif kind == "image" and images.shape[3] > 1:
        tiles, noun = np.moveaxis(images[0], 2, 0)[..., np.newaxis], "channel"
        notes += [f"first of a batch of {len(images):,}"] if len(images) > 1 else []
    else:
        planes = array.squeeze() if kind == "heatmap" else images[..., 0]
        tiles, noun = planes.reshape(-1, *(1, 1, *planes.shape)[-2:], 1), "slice"
    usual = float(np.quantile(sample, 0.995)) if len(sample) >= 1000 else reach
    if 1e-300 < usual < reach / 2 and (signed or 0 <= low < usual):
        reach = high = usual  # or a few outliers would leave all the rest blank
        notes.append("the top 0.5% is clipped")
    square = kind == "image" or coloured
    if signed:
        return Picture(tiles, noun, "signed", -reach, reach, square, notes)
    return Picture(tiles, noun, "rising", low, high, square, notes)


def _photo_range(summary: Summary) -> tuple[float, float]:
    """The convention that the values follow, else their own range."""
    least, most = summary.min or 0, summary.max or 0
    for low, high in ((0, 1), (-1, 1), (0, 255)):
        if low <= least and most <= high and (most - low > (high - low) / 4 or least == most):
            return low, high
    return extent(summary)


def _strongest(least: Array, most: Array) -> Array:
    least, most = least.astype(np.float64), most.astype(np.float64)
    return np.where(-least > most, least, most)


def resample(picture: Picture, tile: int, height: int, width: int) -> Array:
    """One tile at another size, as shares of the range. Any NaN or infinity under a pixel makes it NaN."""
    plane = picture.tiles[tile]
    starts = [np.arange(size) * plane.shape[axis] // size for axis, size in enumerate((height, width))]
    with np.errstate(all="ignore"):
        # reduceat repeats an element where it is asked for less than one, which enlarges.
        least, most = (
            extreme.reduceat(extreme.reduceat(plane, starts[0], 0), starts[1], 1)
            for extreme in (np.minimum, np.maximum)
        )
        if picture.palette == "signed":  # a mean would cancel to zero
            values = _strongest(least, most)
        else:
            rows, columns = (np.maximum(np.diff(at, append=plane.shape[axis]), 1) for axis, at in enumerate(starts))
            sums = np.add.reduceat(np.add.reduceat(plane, starts[0], 0, np.float64), starts[1], 1)
            values = sums / np.outer(rows, columns)[..., np.newaxis]
        shares = np.clip(share(values, picture.low, picture.high), 0, 1)
    return np.where(np.isfinite(least) & np.isfinite(most), shares, np.nan)


def colours(shares: Array, palette: Palette) -> Array:
    """[height, width, channels] shares as RGB bytes. Transparency shows a grey that suits any background."""
    broken = np.isnan(shares).any(axis=2)
    shares = np.nan_to_num(shares)
    if shares.shape[2] == 1:
        stops = np.array(_STOPS[palette])
        places = np.linspace(0, 1, len(stops))
        rgb = np.stack([np.interp(shares[..., 0], places, part) for part in stops.T], axis=2)
    else:
        alpha = shares[..., 3:] if shares.shape[2] == 4 else 1
        rgb = shares[..., :3] * 255 * alpha + 128 * (1 - alpha)
    rgb[broken] = NOT_FINITE
    return np.rint(rgb).astype(np.uint8)


def arrange(count: int, aspect: float, room: tuple[int, int], gap: tuple[int, int]) -> tuple[int, float]:
    """How many tiles across makes them largest in `room` (height, width), and how wide each then is."""

    def tile_width(across: int) -> float:
        down = math.ceil(count / across)
        return min((room[1] + gap[1]) / across - gap[1], ((room[0] + gap[0]) / down - gap[0]) * aspect)

    best = max(range(1, count + 1), key=lambda across: (int(tile_width(across)), across))
    return best, tile_width(best)


def fit(picture: Picture, width: float, height: float) -> tuple[int, int]:
    """A tile's height and width within these bounds. Enlarging is by whole steps, so that pixels stay even."""
    own = picture.tiles.shape[1:3]
    scales = [height / own[0], width / own[1]]
    if picture.square:
        scales = [min(scales)] * 2
    down, across = (
        max(int(size * (scale if scale < 1 else int(scale))), 1) for size, scale in zip(own, scales, strict=True)
    )
    return down, across


def aspect(picture: Picture) -> float:
    """Width over height. A matrix may be stretched, so that a long thin one can still be seen."""
    ratio: float = picture.tiles.shape[2] / picture.tiles.shape[1]
    return ratio if picture.square else min(max(ratio, 1 / 2), 8)


def caption(picture: Picture, shown: int) -> list[str]:
    count = len(picture.tiles)
    tiles = f"{count:,} {picture.noun}s" if shown == count else f"the first {shown:,} of {count:,} {picture.noun}s"
    return [*([tiles] if count > 1 else []), *picture.notes]
