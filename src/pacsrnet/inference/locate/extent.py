"""How far a shadow goes. The network's belief can fade in the middle of even shade, but a shadow ends at light."""

import cv2
import numpy as np

from pacsrnet.inference.network import Maps
from pacsrnet.pictures.regions import blurred, distance_to, pieces_with, ramp
from pacsrnet.pictures.view import Box
from pacsrnet.prompts.geometry import largest_part

_SHADE = 0.35
"""From this probability in either look, a pixel may be shade."""
_SURE = 0.85
"""From this share of the highest probability, a pixel is the shadow whatever lies beside it."""
_OWNED = 0.2
"""The least share of a piece's shade that the looks must give to the prompt, or it is a neighbour's shadow."""
_SCRAP, _GAP = 0.05, 0.08
"""A piece under this share of the shadow's area, and within this share of its length, is taken for a part of it."""
_DECIDED = 0.7
"""A piece of which this share is already in the shadow has only a fringe to add."""
_LIT_RIM = 0.6
"""A piece is bordered by light if this share of the ground around it is brighter."""
_DARK_RIM, _WIDER = 0.7, 3
"""A darker piece leaves if less than this share of it is bordered by light, and it is so many times wider."""
_DARKER = 0.15
"""Shadows grow lighter away from their subject, so a piece that is darker by this share of the depth is suspect."""


def settled(picture: np.ndarray, far: Maps, close: Maps, open_edges: np.ndarray) -> np.ndarray:
    """The shadow, after each piece of doubtful shade beside it has joined it or left it as a whole.

    A piece joins if it is a dead end in lit ground that the looks partly give to the prompt, such as the head of a
    long shadow. It leaves if it runs on into darkness, such as a building's shade.

    Args:
        picture: The view, H x W x 3 in [0, 1].
        far: The mean of the looks that were given the prompt. What it takes for the subject is no shadow.
        close: A look that was given a dot on the shadow. It knows every shadow better.
        open_edges: Booleans: where the view ends and the photo goes on.
    """
    subject = far.subject >= 0.5
    found = (far.shadow >= 0.5) & ~subject
    sure = found & (far.shadow >= _SURE * far.shadow.max())
    lit = ~subject & (distance_to(found) > 2) & (distance_to(found) < 6)
    if not (sure.any() and lit.any()):
        return far.shadow * ~subject
    light = cv2.blur(np.log(picture.mean(axis=2) + 0.02), (3, 3))
    joined, building, neighbours = _judged(light, far, close, found, sure, lit, open_edges)
    kept = ((found & ~building) | joined) & ~neighbours
    if building.any():
        kept = largest_part(kept)

    seen = (far.every_shadow + close.every_shadow) / 2
    level = np.where(distance_to(joined) <= 2.5, np.maximum(far.shadow, seen), far.shadow)
    level /= np.sqrt(np.maximum(cv2.dilate(level, np.ones((7, 7), np.uint8)), 0.2))  # Raises what is kept but faint.
    solid = distance_to(distance_to(kept) > 1) > 2.5  # Over its pinholes, and clear of its border.
    penumbra = ramp(blurred(building, 2), 0.9, 0.1)  # The building's shade gets a new edge, which should be soft.
    return np.maximum(ramp(level, 0.25, 0.75), solid) * (distance_to(kept) <= 2.5 + 2 * building) * penumbra * ~subject


def _judged(
    light: np.ndarray, far: Maps, close: Maps, found: np.ndarray, sure: np.ndarray, lit: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The doubtful pieces that join the shadow, those that are a building's shade, and neighbours' shadows.

    `light` is the log of each pixel's brightness, and `lit` is the ground beside the shadow.
    """
    sun, dark = float(np.percentile(light[lit], 75)), float(np.median(light[sure]))
    subject, beyond, darker = far.subject >= 0.5, distance_to(sure), light < dark - _DARKER * (sun - dark)
    free = (distance_to(subject) > 2) & (beyond > 2)
    beside, near = (beyond < 4) | found, distance_to(found) < _GAP * Box.around(found).side + 4
    claimed, seen = far.shadow + close.shadow, far.every_shadow + close.every_shadow
    joined, building, neighbours = np.zeros((3, *found.shape), bool)
    for maps in ((far.shadow, close.shadow), (far.every_shadow, close.every_shadow)):
        shade = (np.maximum(*maps) >= _SHADE) | found
        for piece in _largest(shade & ~subject & (beyond > 2), near):  # The rim would join them all.
            lit_rim, owned = _lit_rim(piece, free & ~shade, light, sun), claimed[piece].sum() / seen[piece].sum()
            scrap, touches = piece.sum() < _SCRAP * found.sum(), (piece & beside).any()
            dead_end = not (piece & edges).any() and piece.sum() * (1 - owned) < 1.5 * found.sum()
            on_subject = not touches and (piece & ~free).any()
            if darker[piece].mean() > 0.5:
                wide = distance_to(~piece).max() > _WIDER * distance_to(~sure).max()
                building |= piece & (wide and lit_rim < _DARK_RIM)
            elif scrap and np.median(light[piece]) > sun - 0.3 * (sun - dark):
                continue  # A gap of light, or a stain.
            elif owned < _OWNED and not scrap:
                neighbours |= piece
            elif dead_end and not on_subject and lit_rim >= _LIT_RIM and found[piece].mean() < _DECIDED:
                joined |= pieces_with(piece & (found | ~darker), beside if touches else near)
    return joined, building, neighbours


def _lit_rim(piece: np.ndarray, ground: np.ndarray, light: np.ndarray, sun: float) -> float:
    """The share of the ground around a piece that is brighter. What lies outside the view counts as dark."""
    own, away = np.median(light[piece]), distance_to(piece)
    rim = ground & (away > 1.5) & (away < 4)
    unseen = 2.5 * (piece.sum() - piece[1:-1, 1:-1].sum())
    return float((light[rim] > own + max(0.3 * (sun - own), 0.04)).sum() / max(1, rim.sum() + unseen))


def _largest(mask: np.ndarray, seeds: np.ndarray, most: int = 12) -> list[np.ndarray]:
    """The largest of the mask's connected pieces that hold a seed."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    touched = sorted(np.unique(labels[seeds & mask]), key=lambda label: -stats[label, cv2.CC_STAT_AREA])
    return [labels == label for label in touched[:most]]
