"""Matplotlib figures as files, and the training curves."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

_PAGE_WIDTH = 1600
_PDF: Any = {"pdf.fonttype": 42, "image.composite_image": False}
"""Publishers refuse Type 3 fonts, and a composite would resample the tiles."""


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
