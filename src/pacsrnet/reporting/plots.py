"""Drawing: labelled grids of pictures, and training curves."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure

CELL, _GAP, _DPI = 192, 4, 100


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def plain(text: str) -> str:
    """Keep matplotlib from reading `$...$` as mathematics."""
    return text.replace("$", r"\$")


def _cell(picture: np.ndarray) -> np.ndarray:
    if picture.ndim == 2:
        picture = np.repeat((picture * 255).astype(np.uint8)[..., None], 3, axis=2)
    scale = CELL / max(picture.shape[:2])
    columns, rows = (max(1, round(side * scale)) for side in picture.shape[1::-1])
    cell = np.full((CELL + _GAP, CELL + _GAP, 3), 255, np.uint8)
    top, left = (CELL - rows) // 2, (CELL - columns) // 2
    cell[top : top + rows, left : left + columns] = cv2.resize(picture, (columns, rows), interpolation=cv2.INTER_AREA)
    return cell


def mosaic(rows: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """RGB pictures and masks in [0, 1], as one picture."""
    return np.vstack([np.hstack([_cell(picture) for picture in row]) for row in rows])


def grid(rows: Sequence[tuple[str, Sequence[np.ndarray]]], columns: Sequence[str]) -> bytes:
    pixels, pitch = mosaic([pictures for _, pictures in rows]), CELL + _GAP
    figure = Figure((pixels.shape[1] / _DPI, pixels.shape[0] / _DPI))
    axes = figure.add_axes((0, 0, 1, 1), frameon=False)
    axes.imshow(pixels, interpolation="none")
    axes.set_xticks((np.arange(len(columns)) + 0.5) * pitch, [plain(c).replace(", ", ",\n") for c in columns])
    axes.set_yticks((np.arange(len(rows)) + 0.5) * pitch, [plain(name) for name, _ in rows], rotation=90, va="center")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return png(figure)


def curves(histories: Sequence[tuple[str, Mapping[str, list[dict[str, Any]]]]]) -> bytes:
    panels = [
        ("train", "total", "Training loss"),
        ("validation", "psnr", "Validation PSNR (dB), mean over prompts"),
        ("validation", "dot.iou", "Validation IoU by dot"),
    ]
    panels = [p for p in panels if any(p[1] in row for _, history in histories for row in history[p[0]])]
    figure = Figure((4.2 * len(panels), 3.2), layout="constrained")
    for axes, (part, key, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        lines = []
        for _, history in histories:
            rows = [row for row in history[part] if key in row]
            marker = "." if len(rows) < 30 else ""
            lines += axes.plot([row["step"] for row in rows], [row[key] for row in rows], marker=marker, linewidth=1)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    axes.legend(lines, [plain(name) for name, _ in histories], fontsize=8)
    return png(figure)
