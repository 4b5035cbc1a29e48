"""Figures as files: labelled grids of pictures, in which every tile keeps its own pixels, and the training curves."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from pacsrnet.pictures.view import resize

LARGEST = 1024
"""A tile with a longer side is shrunk to this many pixels."""
_PAGE, _WIDEST, _POINTS = 6.8, 1.35, 7
"""In inches, the tiles' width together and each one's at most; and the labels' size."""
_INSET, _INK = 0.42, "#ff2a2a"
_PAGE_WIDTH = 1600
_PDF: Any = {"pdf.fonttype": 42, "image.composite_image": False}
"""Publishers refuse Type 3 fonts, and a composite would resample the tiles."""


class Tile(NamedTuple):
    pixels: np.ndarray
    """HxWx3 uint8, or an HxW mask in [0, 1]."""
    text: str = ""
    """Written under it."""
    zoom: tuple[float, float, float] | None = None
    """A square to enlarge in a corner: its left and top as shares of the sides, and its side as one of the shorter."""


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    files: dict[str, bytes]
    """By suffix: a PNG, and perhaps a PDF."""
    preview: bytes
    """A JPEG that is light enough for a web page."""

    @classmethod
    def of(cls, name: str, caption: str, figure: Figure, pdf: bool, pixels: np.ndarray | None = None) -> "Picture":
        """`pixels` is the figure, if it has been rasterised already."""
        raster = Image.fromarray(rasterised(figure)[..., :3] if pixels is None else pixels)
        png, preview, vector = io.BytesIO(), io.BytesIO(), io.BytesIO()
        raster.save(png, "PNG", compress_level=1, dpi=(figure.dpi, figure.dpi))
        raster.reduce(-(-raster.width // _PAGE_WIDTH)).save(preview, "JPEG", quality=90, subsampling=0)
        if pdf:
            with rc_context(_PDF):
                figure.savefig(vector, format="pdf", metadata={"CreationDate": None})
        files = {".png": png.getvalue()} | ({".pdf": vector.getvalue()} if pdf else {})
        return cls(name, caption, files, preview.getvalue())


def heat(levels: np.ndarray) -> np.ndarray:
    """Values in [0, 1] as colours."""
    return colormaps["inferno"](np.arange(256), bytes=True)[:, :3][(levels.clip(0, 1) * 255).astype(np.uint8)]


def as_picture(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 3 else cv2.cvtColor((pixels * 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)


def shrunk(pixels: np.ndarray, longest: int) -> np.ndarray:
    scale = longest / max(pixels.shape[:2])
    return pixels if scale >= 1 else resize(pixels, *(max(1, round(side * scale)) for side in pixels.shape[1::-1]))


@dataclass(frozen=True)
class Plate:
    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Tile]]]
    scale: tuple[str, float] | None = None
    """The label and the top of a colour bar for `heat`."""

    def picture(self, pdf: bool, largest: int = LARGEST) -> Picture:
        sheet = _Sheet(self, largest)
        ink = rasterised(sheet.figure)  # Matplotlib would resample each tile in floats, which takes many times longer.
        pixels = np.full((*ink.shape[:2], 3), 255, np.uint8)
        for picture, (x, y, width, height) in sheet.pictures:
            way = cv2.INTER_NEAREST_EXACT if width >= picture.shape[1] else cv2.INTER_AREA
            pixels[y : y + height, x : x + width] = cv2.resize(picture, (width, height), interpolation=way)
            if pdf:
                sheet.axes.imshow(picture, extent=(x, x + width, y + height, y), interpolation="none", aspect="auto")
        drawn = np.nonzero(ink[..., 3])
        cover = ink[drawn][:, 3:] / np.float32(255)
        pixels[drawn] = (pixels[drawn] * (1 - cover) + ink[drawn][:, :3] * cover).round()
        return Picture.of(self.name, self.caption, sheet.figure, pdf, pixels)


class _Sheet:
    """A plate laid out in the PNG's pixels: a figure with its labels and frames, and where its pictures go."""

    def __init__(self, plate: Plate, largest: int) -> None:
        shapes = [shrunk(tiles[0].pixels, largest).shape[:2] for _, tiles in plate.rows]
        self.side = side = (widest := max(width for _, width in shapes)) * -(-192 // widest)
        inches = min(_WIDEST, _PAGE / len(plate.columns))
        longest = max(len(word) for title in plate.columns for word in title.split() or [""])
        points = min(_POINTS, 10 * inches, 124 * inches / max(1, min(longest, 18)))  # So that a name stays whole.
        self.font: dict[str, Any] = {"fontsize": points, "ha": "center", "va": "center"}
        line, gap, letters = round(1.45 * points / 72 * side / inches), max(2, side // 50), int(inches * 125 / points)
        titles = [textwrap.fill(title, letters) for title in plate.columns]
        self.pictures: list[tuple[np.ndarray, tuple[int, int, int, int]]] = []
        self.figure = Figure(dpi=side / inches, facecolor="none")
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()

        lefts = [line + gap + n * (side + gap) for n in range(len(titles))]
        y = line * (1 + max(title.count("\n") for title in titles))
        for left, title in zip(lefts, titles, strict=True):
            self.axes.text(left + side / 2, y - gap, plain(title), fontsize=points, ha="center", va="bottom")
        y += gap
        for (label, tiles), (rows, columns) in zip(plate.rows, shapes, strict=True):
            height = min(max(1, round(side * rows / columns)), 2 * side)
            width, room = min(side, max(1, round(height * columns / rows))), max(4, int(letters * height / side))
            label = label if len(label) <= room else "…" + label[1 - room :]
            self.axes.text(line / 2, y + height / 2, plain(label), rotation=90, **self.font)
            for left, tile in zip(lefts, tiles, strict=True):
                self._place(tile, largest, left + (side - width) // 2, y, width, height)
                if tile.text:
                    self.axes.text(left + side / 2, y + height + line * 0.6, tile.text, **self.font)
            y += height + gap + (line if any(tile.text for tile in tiles) else 0)
        right = lefts[-1] + side + gap
        if plate.scale:
            self._colour_bar(*plate.scale, right // 2, y + gap, line)
            y += 2 * line + gap
        self.axes.set(xlim=(0, right), ylim=(y, 0), autoscale_on=False)
        self.figure.set_size_inches((right + 1e-3) / self.figure.dpi, (y + 1e-3) / self.figure.dpi)

    def _place(self, tile: Tile, largest: int, x: int, y: int, width: int, height: int) -> None:
        whole = as_picture(tile.pixels)
        self.pictures.append((shrunk(whole, largest), (x, y, width, height)))
        if not tile.zoom:
            return
        left, top, share = tile.zoom
        row, column, span = round(top * len(whole)), round(left * whole.shape[1]), round(share * min(whole.shape[:2]))
        small, large = share * min(width, height), max(1, round(_INSET * min(width, height)))
        corner = (
            x + (width - large) * (left * width + small / 2 < width / 2),
            y + (height - large) * (top * height + small / 2 < height / 2),
        )
        inset = whole[row : row + span + 1, column : column + span + 1]
        self.pictures.append((shrunk(inset, largest), (*corner, large, large)))
        for start, side in (((x + left * width, y + top * height), small), (corner, large)):
            self.axes.add_artist(Rectangle(start, side, side, fill=False, edgecolor=_INK, linewidth=0.6))

    def _colour_bar(self, label: str, top: float, middle: int, y: int, line: int) -> None:
        left, length = middle - self.side, 2 * self.side
        self.pictures.append((heat(np.linspace(0, 1, 192))[None], (left, y, length, line * 2 // 3)))
        for x, text in ((left - line, "0"), (left + length + 1.5 * line, f"≥ {top:g}")):
            self.axes.text(x, y + line / 3, text, **self.font)
        self.axes.text(middle, y + 1.3 * line, label, **self.font)


def rasterised(figure: Figure) -> np.ndarray:
    """HxWx4 uint8."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def plain(text: str) -> str:
    """Keep matplotlib from reading `$...$` as mathematics."""
    return text.replace("$", r"\$")


def curves(histories: Sequence[tuple[str, Mapping[str, list[dict[str, Any]]]]]) -> Figure | None:
    panels = [
        ("train", "total", "Training loss"),
        ("validation", "psnr", "Validation PSNR (dB), mean over prompts"),
        ("validation", "iou", "Validation IoU, mean over prompts"),
        ("validation", "dot.iou", "Validation IoU by dot"),
    ]
    panels = [p for p in panels if any(p[1] in row for _, history in histories for row in history.get(p[0], ()))]
    if not panels:
        return None
    figure = Figure((4.2 * len(panels), 3.2), dpi=100)
    figure.subplots_adjust(0.17 / len(panels), 0.15, 1 - 0.04 / len(panels), 0.9, wspace=0.24)
    for axes, (part, key, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        lines = []
        for _, history in histories:
            rows = [row for row in history.get(part, ()) if key in row]
            marker = "." if len(rows) < 30 else ""
            lines += axes.plot([row["step"] for row in rows], [row[key] for row in rows], marker=marker, linewidth=1)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("step")
        axes.grid(alpha=0.3)
    axes.legend(lines, [plain(name) for name, _ in histories], fontsize=8)
    return figure
