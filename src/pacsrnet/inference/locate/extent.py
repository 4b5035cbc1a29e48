"""Judging a shadow's map: how firm it is, how far it goes, and whether the photo's light bears it out."""

import cv2
import numpy as np

from pacsrnet.inference.network import Maps
from pacsrnet.pictures.regions import blurred, distance_to, pieces_with, ramp

_CLAIMED = 0.25
"""Shade that touches a subject's shadow is a part of it from this probability, which a neighbour's stays under."""


def firmness(shadow: np.ndarray) -> float:
    """The share of a shadow that stays when its threshold goes from 0.3 to 0.7. A wrong shadow tends to be vague."""
    return float((shadow > 0.7).sum() / max(1, (shadow > 0.3).sum()))


def completed(maps: Maps) -> np.ndarray:
    """Belief in a shadow's owner fades along it, but a shadow ends at light. So it runs on through claimed shade."""
    shade = ((maps.shadow > _CLAIMED) & (maps.every_shadow > 0.5)) | (maps.shadow > 0.4)
    away = distance_to(pieces_with(shade, maps.shadow >= 0.5))
    level = np.maximum(maps.shadow, maps.every_shadow * ramp(maps.shadow, 0, _CLAIMED) * (away < 1.5))
    return ramp(level, 0.25, 0.7) * (away < 3)


def apart_from_shade(picture: np.ndarray, mask: np.ndarray, belief: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Weights without a building's shade: wider than the subject, darker than its surest shadow, and half believed."""
    light, sure = picture.mean(axis=2) + 0.02, belief >= 0.85 * belief.max()
    side = 1 + 2 * round(min(len(mask), max(3, 3 * distance_to(~sure).max(), distance_to(~subject).max())))
    wide = cv2.morphologyEx((mask > 0.3).view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)) > 0
    darker = wide.any() and np.median(light[wide]) < 0.9 * np.median(light[sure])
    if not (darker and belief[wide].mean() < 0.62 and belief.max() > 0.85):
        return np.ones_like(mask)
    rest = ((mask > 0.3) & (distance_to(wide) > side / 4)) | sure
    return ramp(blurred(distance_to(pieces_with(rest, sure)) < 4, 1), 0.1, 0.9)


def is_loose(picture: np.ndarray, cover: np.ndarray) -> bool:
    """Whether a mask's border runs over lit ground: the light hardly steps there, though it is darker further in."""
    light, inward, outward = _light(picture), distance_to(cover < 0.5), distance_to(cover >= 0.5)
    rim, outside = (light[(each > 0) & (each <= max(2, inward.max() / 4))] for each in (inward, outward))
    if not (rim.size and outside.size):
        return False
    lit = np.median(outside)
    return bool(lit - np.median(rim) < 0.2 * (lit - np.percentile(light[inward > 0], 10)))


def darker_part(picture: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """1 where the light is nearer to the darkest under a mask than to the brightest."""
    light = blurred(_light(picture), 1)
    return (light < np.percentile(light[cover >= cover.max() / 2], [10, 90]).mean()).astype(np.float32)


def _light(picture: np.ndarray) -> np.ndarray:
    return np.log(picture.mean(axis=2) + 0.02)
