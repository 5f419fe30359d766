"""Plots as PNG files."""

from __future__ import annotations

import io
import math
import re

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfsh._values.stats import Summary
from tfsh._values.tensor import Array
from tfsh._views.plot.data import Bins, Series, extent, ticks, trace
from tfsh._views.plot.raster import NOT_FINITE, Picture, arrange, aspect, caption, colours, fit, resample
from tfsh._views.tensor.cells import number_text
from tfsh._views.terminal.screen import Line, Screen, plain, spans

_INK, _FAINT, _GRID, _ALARM = "#222222", "#666666", "#e6e6e6", "#c4161c"
_LINES = ("#2a6fbb", "#e07b1a", "#2e9448", "#8a56b8", "#17a2b0", "#6b4a3a")
_WIDTH, _HEIGHT = 960, 540
_LEFT, _TOP, _RIGHT, _BOTTOM = 90, 76, 930, 480
_MARGIN = 24
_MOST_TILES = 256
_LARGEST_PHOTO = 4096


class _Figure:
    def __init__(self, title: Line, width: int = _WIDTH, height: int = _HEIGHT) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.draw = ImageDraw.Draw(self.image)
        self.fonts = {size: ImageFont.load_default(size) for size in (11, 14, 18)}
        parts = [part for part in spans(title) if isinstance(part, str) or part[1] != "bar"]
        self.text(_MARGIN, 22, plain(parts[:3]), "lm", _INK, 18)
        alarms = [part for part in parts if not isinstance(part, str) and part[1] == "bad"]
        end = self.text(_MARGIN, 46, plain([part for part in parts[3:] if part not in alarms]).strip(), "lm")
        self.text(end + 14, 46, "  ".join(map(plain, alarms)), "lm", _ALARM)

    def text(self, x: float, y: float, text: str, anchor: str, colour: str = _FAINT, size: int = 14) -> float:
        """Returns where text that starts at `x` ends. The built-in font has little beyond ASCII."""
        text = re.sub("  +", "    ", Screen(unicode=False).render(text))
        self.draw.text((x, y), text, colour, self.fonts[size], anchor)
        return x + self.draw.textlength(text, self.fonts[size])

    def axes(self, across: list[tuple[float, str]], up: list[tuple[float, str]]) -> None:
        for place, text in up:
            y = round(_BOTTOM - place * (_BOTTOM - _TOP))
            self.draw.line([_LEFT, y, _RIGHT, y], _GRID)
            self.text(_LEFT - 8, y, text, "rm")
        for place, text in across:
            x = round(_LEFT + place * (_RIGHT - _LEFT))
            self.draw.line([x, _BOTTOM, x, _BOTTOM + 5], _FAINT)
            self.text(x, _BOTTOM + 16, text, "mm")
        self.draw.line([_LEFT, _BOTTOM, _RIGHT, _BOTTOM], _FAINT)

    def key(self, x: float, y: float, colour: str | tuple[int, int, int], label: str) -> float:
        self.draw.rectangle([x, y - 6, x + 12, y + 6], colour)
        return self.text(x + 18, y, label, "lm") + 20


def _encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def histogram_png(title: Line, bins: Bins) -> bytes:
    figure = _Figure(title)
    top = max(*bins.counts, 1) * 1.04
    figure.axes(ticks(bins.low, bins.high, 10, bins.whole), ticks(0, top, 7, whole=True))
    edges = np.linspace(_LEFT, _RIGHT, len(bins.counts) + 1).round().tolist()
    for at, count in enumerate(bins.counts):
        if count:
            height = max(count / top * (_BOTTOM - _TOP), 2)
            figure.draw.rectangle([edges[at] + 1, _BOTTOM - height, edges[at + 1] - 1, _BOTTOM - 1], _LINES[0])
    return _encode(figure.image)


def lines_png(title: Line, series: Series, summary: Summary) -> bytes:
    figure = _Figure(title)
    low, high = extent(summary)
    margin = high / 25 - low / 25
    low, high = max(low - margin, -1.79e308), min(high + margin, 1.79e308)
    figure.axes(ticks(0, max(series.rows.shape[1] - 1, 1), 10, whole=True), ticks(low, high, 8))
    # Each line is a mask of three times the size, which shrinks to smooth edges.
    size = (_RIGHT - _LEFT + 1, _BOTTOM - _TOP)
    broken = np.zeros(size[0] * 3, bool)
    for colour, row in zip(_LINES, series.rows, strict=False):
        least, most, gaps = trace(row, size[0] * 3, low, high)
        mask = Image.new("L", (size[0] * 3, size[1] * 3))
        pen = ImageDraw.Draw(mask)
        for x in np.flatnonzero(np.isfinite(least)).tolist():
            pen.rectangle([x - 2, (1 - most[x]) * mask.height - 2, x + 2, (1 - least[x]) * mask.height + 2], 255)
        figure.image.paste(colour, (_LEFT, _TOP), mask.reduce(3))
        broken |= gaps
    for x in np.flatnonzero(broken).tolist():
        figure.draw.line([_LEFT + x // 3, _TOP, _LEFT + x // 3, _BOTTOM], NOT_FINITE)
    start: float = _LEFT
    for colour, label in zip(_LINES, series.labels, strict=False):
        start = figure.key(start, _HEIGHT - 18, colour, label)
    if broken.any():
        figure.key(start, _HEIGHT - 18, NOT_FINITE, "not finite")
    return _encode(figure.image)


def picture_png(title: Line, picture: Picture) -> bytes:
    """A single photo is saved bare, at its own size where that is a usable one. The rest get a title and a scale."""
    count, rows, columns, _ = picture.tiles.shape
    if count == 1 and picture.palette == "photo":
        side = min(max(rows, columns, 256), _LARGEST_PHOTO)
        return _encode(_tile(picture, resample(picture, 0, *fit(picture, side, side))))
    shown, label = min(count, _MOST_TILES), 16 * (count > 1)
    room = (760, _WIDTH - 2 * _MARGIN)
    _, tile_width = arrange(shown, aspect(picture), room, (label + 4, 6))
    tile_height = tile_width / aspect(picture)
    if count == 1 and not picture.square:
        tile_width = min(room[1], max(tile_width, columns))
    height, width = fit(picture, min(tile_width, 96 * columns), min(tile_height, 96 * rows))
    pitch = max(width, 22) + 6
    across = min((room[1] + 6) // pitch, shown)
    bottom = 68 + math.ceil(shown / across) * (height + label + 4)
    figure = _Figure(title, _WIDTH, bottom + 48)
    broken = False
    for at in range(shown):
        x, y = _MARGIN + at % across * pitch, 68 + at // across * (height + label + 4)
        shares = resample(picture, at, height, width)
        broken = broken or bool(np.isnan(shares).any())
        figure.image.paste(_tile(picture, shares), (x, y + label))
        if label:
            figure.text(x, y + 8, str(at), "lm", size=11)
    y = bottom + 22
    start = round(figure.text(_MARGIN, y, number_text(picture.low), "lm")) + 8
    figure.image.paste(_tile(picture, np.tile(np.linspace(0, 1, 200)[:, np.newaxis], (13, 1, 1))), (start, y - 6))
    end = figure.text(start + 208, y, number_text(picture.high), "lm") + 20
    end = figure.key(end, y, NOT_FINITE, "not finite") if broken else end
    figure.text(end, y, "; ".join(caption(picture, shown)), "lm")
    return _encode(figure.image)


def _tile(picture: Picture, shares: Array) -> Image.Image:
    return Image.fromarray(colours(shares, picture.palette))
