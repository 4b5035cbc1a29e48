"""For each place in a shadow, lit ground nearby that looks alike. It tells what grain to aim for, and lends detail."""

from dataclasses import dataclass

import cv2
import numpy as np

from pacsrnet.inference.edits import Place
from pacsrnet.inference.lift import enlarged
from pacsrnet.inference.regions import blurred, local_mean, ramp
from pacsrnet.inference.relight import Relit
from pacsrnet.pictures.masks import distance_to
from pacsrnet.pictures.view import View, white

CELL = 12
"""The side of a piece of borrowed ground, in the view's pixels."""
_LAB_WEIGHTS = np.array([0.5, 1, 1], np.float32)
_SMOOTH = 6.0
"""What is coarser than this many of the view's pixels is never borrowed."""


@dataclass(frozen=True, eq=False)
class Donors:
    view: View
    shifts: dict[tuple[int, int], tuple[int, int]]
    """From a cell's top row and left column in the view, how far down and right its donor lies."""
    likeness: np.ndarray
    """At the view's resolution: 1 where the donor has the ground's colour, and 0 where nothing lit does."""
    smooth: np.ndarray

    @classmethod
    def find(cls, relit: Relit) -> "Donors":
        taken = (relit.support > 0.5) | (cv2.dilate(relit.subject, np.ones((5, 5), np.uint8)) > 0)
        rows, columns = taken.shape
        lab = cv2.cvtColor(relit.after, cv2.COLOR_RGB2Lab)
        ground = (relit.subject == 0).astype(np.float32)

        def in_cell(values: np.ndarray) -> np.ndarray:
            """The mean over the cell whose top left is each pixel."""
            return cv2.blur(values, (CELL, CELL), anchor=(0, 0))

        colour = in_cell(lab * ground[..., None]) / (in_cell(ground)[..., None] + 1e-6)
        soft = blurred(lab, 2)
        unevenness = np.sqrt((in_cell(soft * soft) - in_cell(soft) ** 2).sum(axis=2).clip(0))
        free = in_cell(taken.astype(np.float32)) < 1e-4
        sources = 3 * np.argwhere(free[: max(0, rows - CELL) : 3, : max(0, columns - CELL) : 3])
        # Ground is borrowed, not things on it: a cell far more uneven than the shadow's surroundings holds some.
        beside = free & (distance_to(relit.support > 0) < 2 * CELL)
        usual = np.median(unevenness[beside]) if beside.any() else np.inf
        sources = sources[unevenness[*sources.T] <= 1.5 * usual + 0.5]
        colours, cost = colour[*sources.T], 0.7 * unevenness[*sources.T]
        ys, xs = sources.T.astype(np.float32)

        shifts, likeness = {}, np.zeros(taken.shape, np.float32)
        needed = in_cell((relit.support > 0).astype(np.float32))[::CELL, ::CELL] > 1e-4
        for top, left in (CELL * np.argwhere(needed)).tolist() if len(sources) else ():
            unlike = np.sqrt(np.square(colours - colour[top, left]) @ _LAB_WEIGHTS)
            # Scale and focus change with depth, which is up and down the picture, so its own rows count as nearer.
            best = int((unlike + cost + 0.25 * np.hypot(3 * (ys - top), xs - left) / CELL).argmin())
            cost += np.maximum(abs(ys - ys[best]), abs(xs - xs[best])) < 0.7 * CELL  # Repeats show.
            shifts[top, left] = int(ys[best]) - top, int(xs[best]) - left
            likeness[top : top + CELL, left : left + CELL] = ramp(unlike[best], 16, 8)
        smooth = local_mean(relit.before, ~taken, _SMOOTH)
        return cls(relit.view, shifts, cv2.blur(likeness, (5, 5)), smooth)

    def detail(self, pixels: np.ndarray, place: Place) -> np.ndarray:
        """The donors' pixels for a place in the photo, less their smooth part, so that the cells meet without steps."""
        view, (rows, columns) = self.view, place
        down, across = view.height / view.rows, view.width / view.columns
        detail = np.zeros((rows.stop - rows.start, columns.stop - columns.start, 3), np.float32)
        for (top, left), (dy, dx) in self.shifts.items():
            y0, y1 = (view.top + round(at * down) for at in (top, min(view.rows, top + CELL)))
            x0, x1 = (view.left + round(at * across) for at in (left, min(view.columns, left + CELL)))
            y0, y1, x0, x1 = max(y0, rows.start), min(y1, rows.stop), max(x0, columns.start), min(x1, columns.stop)
            if y0 < y1 and x0 < x1:
                dy, dx = int(dy * down), int(dx * across)
                source = slice(y0 + dy, y1 + dy), slice(x0 + dx, x1 + dx)
                cell = detail[y0 - rows.start : y1 - rows.start, x0 - columns.start : x1 - columns.start]
                cell[:] = pixels[source] * np.float32(1 / white(pixels)) - enlarged(self.smooth, view, source)
        return detail
