"""Heat maps and images in the terminal: two pixels to a cell in colour, one shade to a cell without."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfsh._values.tensor import Array
from tfsh._views.plot.charts import merged
from tfsh._views.plot.raster import Palette, Picture, arrange, aspect, caption, colours, fit, resample
from tfsh._views.tensor.cells import number_text
from tfsh._views.terminal.layout import flowed
from tfsh._views.terminal.screen import Line, Screen, Span

Cells = list[list[tuple[str, str]]]
_SHADES = "·░▒▓█"
_ASCII_SHADES = ".:-=+*#%@"
_SIGNS = (("=", "blue"), ("-", "blue"), (".", "quiet"), ("+", "red"), ("#", "red"))
# Of 256 colours, the nearest to a pale blue or red are grey, green and pink, which makes noise of values near zero.
_SIGNED_256 = (19, 26, 33, 75, 117, 153, 255, 224, 217, 210, 203, 160, 124)
_NOT_FINITE_256 = 201
_SMALLEST = 7  # pixels across a tile
_LARGEST_CELL = 8


def draw(picture: Picture, screen: Screen) -> Iterator[Line]:
    count, rows, columns, _ = picture.tiles.shape
    several = count > 1
    # In pixels, of which a cell is one wide and two high. Each of several tiles has its number above it.
    room = (2 * max(screen.height - 5 - several, 3), max(screen.width - 3, 8))
    shown = min(count, 400)
    while True:
        across, tile_width = arrange(shown, aspect(picture), room, (2 * several, 1))
        if shown == 1 or tile_width >= min(_SMALLEST, max(columns, 3)):
            break
        shown -= 1
    tile_height = tile_width / aspect(picture)
    if not several and not picture.square:
        tile_width = min(room[1], max(tile_width, columns))
    height, cells = fit(picture, min(tile_width, columns * _LARGEST_CELL), min(tile_height, rows * _LARGEST_CELL))
    if height > rows and not (_in_colour(screen) and screen.unicode):  # a cell is one pixel, so rows must fill cells
        height -= rows * (height // rows % 2)
    pitch = max(cells, len(str(shown - 1))) + 1
    across = max(min((room[1] + 1) // pitch, shown), 1)
    broken = False
    for first in range(0, shown, across):
        numbers = range(first, min(first + across, shown))
        if several:
            yield ["  ", ("".join(str(number).ljust(pitch) for number in numbers).rstrip(), "quiet")]
        tiles = [resample(picture, at, height if _in_colour(screen) else (height + 1) // 2, cells) for at in numbers]
        broken = broken or any(np.isnan(tile).any() for tile in tiles)
        for parts in zip(*(_cells(tile, picture.palette, screen) for tile in tiles), strict=True):
            yield ["  ", *merged([cell for part in parts for cell in (*part, *[(" ", "")] * (pitch - cells))])]
    yield from _legend(picture, shown, broken, screen)


def _in_colour(screen: Screen) -> bool:
    return screen.colors >= 256


def _cells(shares: Array, palette: Palette, screen: Screen) -> Cells:
    if not _in_colour(screen):
        return _shaded(shares, palette, screen)
    # Fewer distinct colours make for longer spans and fewer styles to parse, and look the same.
    rgb = colours(shares, palette).astype(int) // 5 * 5
    names = [[f"#{code:06x}" for code in row] for row in (rgb @ [1 << 16, 1 << 8, 1]).tolist()]
    if palette == "signed" and screen.colors == 256:
        steps = np.rint(np.nan_to_num(shares[..., 0] * (len(_SIGNED_256) - 1), nan=len(_SIGNED_256))).astype(int)
        names = [[f"color({(*_SIGNED_256, _NOT_FINITE_256)[step]})" for step in row] for row in steps.tolist()]
    if not screen.unicode:
        broken = np.isnan(shares.sum(axis=2)).tolist()
        pairs = zip(names[::2], [*names[1::2], names[-1]], [*broken[1::2], broken[-1]], strict=False)
        return [[(" ", f"on {low if bad else up}") for up, low, bad in zip(*pair, strict=True)] for pair in pairs]
    rows = [
        [("▀", f"{upper} on {lower}") for upper, lower in zip(*pair, strict=True)]
        for pair in zip(names[::2], names[1::2], strict=False)
    ]
    return [*rows, [("▀", name) for name in names[-1]]] if len(names) % 2 else rows


def _ramp(palette: Palette, screen: Screen) -> list[tuple[str, str]]:
    if palette == "signed":
        return list(_SIGNS)
    return [(shade, "") for shade in (_SHADES if screen.unicode else _ASCII_SHADES)]


def _shaded(shares: Array, palette: Palette, screen: Screen) -> Cells:
    ramp = _ramp(palette, screen)
    level = shares[..., 0] if shares.shape[2] == 1 else shares[..., :3] @ [0.299, 0.587, 0.114]
    level = level * shares[..., 3] if shares.shape[2] == 4 else level
    steps = np.where(np.isnan(level), len(ramp), np.minimum(level * len(ramp), len(ramp) - 1)).astype(int)
    ramp.append(("!", "bad"))
    return [[ramp[step] for step in row] for row in steps.tolist()]


def _legend(picture: Picture, shown: int, broken: bool, screen: Screen) -> Iterator[Line]:
    def swatch(shares: Array) -> list[Span]:
        return merged(_cells(np.tile(shares[:, np.newaxis], (2, 1, 1)), picture.palette, screen)[0])

    steps = 16 if _in_colour(screen) else len(_ramp(picture.palette, screen))
    low, high = number_text(picture.low), number_text(picture.high)
    parts: list[Line] = [[f"{low} ", *swatch(np.linspace(0, 1, steps)), f" {high}"]]
    if broken:
        parts.append([*swatch(np.full(2 if _in_colour(screen) else 1, np.nan)), " not finite"])
    parts += [[(note, "quiet")] for note in caption(picture, shown)]
    return (["  ", *line] for line in flowed(parts, screen.width - 2, len(parts)))
