"""Draw docs/tfsh.png: the real browser on MobileNetV2, typed into through a pseudo-terminal.

First run `make demo`, and `python benchmarks/models.py mobilenet build/bench/mobilenet`.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
from terminal import ENTER, Terminal  # noqa: E402

# Keys, each with a pattern that shows once they have had their effect.
STEPS = [
    ("", "q quit"),
    ("2", "multiply-adds: "),
    (f"/block_1_expand{ENTER}ll", "/block_1_expand/convolution"),
    ("v", "channels"),
]
NAMES = ("default", "background", "black", "red", "green", "brown", "blue", "magenta", "cyan", "white")
DARK = ("d8dee9", "1b1f27", "3b4252", "ec6a76", "98c379", "e5c07b", "61afef", "c678dd", "56c2cf", "d8dee9")
LIGHT = ("24292f", "ffffff", "24292f", "cf222e", "116329", "9a6700", "0550ae", "8250df", "1b7c83", "d0d7de")
BRAILLE = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
SIZE, WIDTH, HEIGHT, MARGIN = 25, 15, 30, 24


def record(model, image, columns, rows):
    """The screen after the steps."""
    with tempfile.TemporaryDirectory() as home:
        env = {f"XDG_{kind}_HOME": home for kind in ("CONFIG", "STATE")}
        env |= {"COLORTERM": "truecolor", "NO_COLOR": "", "TFSH_SESSION": "", "LC_ALL": "C.UTF-8"}
        feed = (f"image=@{image}", "--resize=auto", "--scale=-1,1")
        command = (os.path.join(os.path.dirname(sys.executable), "tfsh"), "browse", model, *feed)
        with Terminal(*command, cwd=ROOT, env=env, columns=columns, rows=rows) as terminal:
            for keys, pattern in STEPS:
                terminal.send(keys).shows(pattern).until(lambda: "…" not in terminal.lines[0])
            end = time.monotonic() + 1  # for the rest of the frame
            terminal.until(lambda: time.monotonic() > end)
            return terminal.screen


def draw(screen, palette, font):
    def rgb(name):
        return tuple(bytes.fromhex(dict(zip(NAMES, palette, strict=True)).get(name.removeprefix("bright"), name)))

    fonts = [ImageFont.truetype(f"{font}{weight}.ttf", SIZE) for weight in ("", "-Bold")]
    size = (screen.columns * WIDTH + 2 * MARGIN, screen.lines * HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, rgb("background"))
    pen = ImageDraw.Draw(image)
    for row in range(screen.lines):
        for column in range(screen.columns):
            cell, x, y = screen.buffer[row][column], MARGIN + column * WIDTH, MARGIN + row * HEIGHT
            ink, paper = rgb(cell.fg), rgb("background" if cell.bg == "default" else cell.bg)
            if cell.reverse:
                ink, paper = paper, ink
            if cell.blink:  # dim
                ink = tuple((3 * a + 2 * b) // 5 for a, b in zip(ink, paper, strict=True))
            right, bottom = x + WIDTH - 1, y + HEIGHT - 1
            pen.rectangle((x, y, right, bottom), paper)
            # Blocks are drawn as terminals draw them, since a font's leave seams.
            if cell.data == "▀":
                pen.rectangle((x, y, right, y + HEIGHT // 2 - 1), ink)
            elif cell.data and cell.data in "▁▂▃▄▅▆▇█":
                pen.rectangle((x, y + HEIGHT - HEIGHT * (ord(cell.data) - 0x2580) // 8, right, bottom), ink)
            elif cell.data and cell.data in "▏▎▍▌▋▊▉":
                pen.rectangle((x, y, x + WIDTH * (0x2590 - ord(cell.data)) // 8, bottom), ink)
            elif cell.data and cell.data in "│┃":
                reach = 2 if cell.data == "┃" else 0
                pen.rectangle((x + WIDTH // 2 - reach, y, x + WIDTH // 2 + reach, bottom), ink)
            elif "\u2800" <= cell.data <= "\u28ff":  # Braille, which few monospaced fonts have
                for bit, (across, down) in enumerate(BRAILLE):
                    if ord(cell.data) >> bit & 1:
                        left, top = x + 2 + across * WIDTH // 2, y + 2 + down * HEIGHT // 4
                        pen.ellipse((left, top, left + 3, top + 3), ink)
            else:
                pen.text((x, y), cell.data, ink, fonts[cell.bold])
            if cell.underscore:
                pen.line((x, bottom - 2, right, bottom - 2), ink)
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="build/bench/mobilenet", help="MobileNetV2, as Keras exports it")
    parser.add_argument("--image", default="build/demo/triangle.png")
    parser.add_argument("-o", "--output", default=ROOT / "docs/tfsh.png")
    parser.add_argument("--columns", type=int, default=140)
    parser.add_argument("--rows", type=int, default=39)
    parser.add_argument("--light", action="store_true")
    parser.add_argument("--font", default="DejaVuSansMono", help="FONT.ttf and FONT-Bold.ttf must be installed")
    args = parser.parse_args()
    image = draw(record(args.model, args.image, args.columns, args.rows), LIGHT if args.light else DARK, args.font)
    image.save(args.output, optimize=True)


if __name__ == "__main__":
    main()
