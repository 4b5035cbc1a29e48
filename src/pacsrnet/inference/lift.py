"""Lifting the network's correction to the photo's own resolution.

The correction is a gain per colour, so the photo's texture is brightened rather than replaced.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from kornia.filters import box_blur
from kornia.morphology import dilation, erosion
from torch import Tensor

from pacsrnet.inference.edits import Patch
from pacsrnet.prompts.view import View, white

_FLOOR = 0.02
"""Added before taking ratios, so that black has a finite gain."""
_DETAIL = 5
"""Edges are placed at up to this many times the network's resolution."""
_STRIP_PIXELS = 2**20


@dataclass(frozen=True, eq=False)
class Correction:
    """The network's answer for one view: float32 arrays at the view's resolution."""

    view: View
    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray


def shadow_area(mask: np.ndarray, peak: float = 0.5) -> np.ndarray:
    """The pieces of the mask that somewhere reach `peak`, out to their faint fringes."""
    _, pieces = cv2.connectedComponents((mask > 0.1).view(np.uint8))
    return np.isin(pieces, np.unique(pieces[mask >= peak]))


def _support(mask: np.ndarray) -> np.ndarray:
    """1 on the shadow and its penumbra, fading to exactly 0 a few pixels further out."""
    reach = max(3.0, mask.size**0.5 / 40)
    distance = cv2.distanceTransform((~shadow_area(mask)).view(np.uint8), cv2.DIST_L2, 5)
    return np.clip(2 - 2 * distance / reach, 0, 1)


def _tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels).permute(2, 0, 1)[None]


def _sharpened(gain: np.ndarray, correction: Correction, pixels: np.ndarray) -> np.ndarray:
    """Guided upsampling: near an edge, each colour's gain is linear in its log, which is known at any resolution."""
    view = correction.view
    if (view.columns, view.rows) == (view.width, view.height) or min(view.rows, view.columns) < 3:
        return gain
    fine = replace(view, columns=min(view.width, _DETAIL * view.columns), rows=min(view.height, _DETAIL * view.rows))
    detailed = fine.picture(pixels)
    if fine.columns > 2.5 * view.columns:  # A median keeps the shadow's edge, but hides grain from being flattened.
        detailed = cv2.medianBlur(detailed, 3)

    coarse, low = _tensor(np.log(correction.before + _FLOOR)), _tensor(gain)
    mean_light, mean_gain = box_blur(coarse, 3), box_blur(low, 3)
    variance = box_blur(coarse * coarse, 3) - mean_light**2
    slope = ((box_blur(coarse * low, 3) - mean_light * mean_gain) / (variance + 1e-3)).clamp(-1, 0)
    least, most = erosion(low, torch.ones(3, 3)), dilation(low, torch.ones(3, 3))
    slack = (most - least) / 2  # Enough to undo the halo that a camera's sharpening leaves.

    def up(maps: Tensor) -> np.ndarray:
        return cv2.resize(maps[0].permute(1, 2, 0).contiguous().numpy(), (fine.columns, fine.rows))

    sharp = up(low) + up(slope) * (np.log(detailed + _FLOOR) - up(coarse))
    return sharp.clip(up(least - slack), up(most + slack))


def relight(correction: Correction, pixels: np.ndarray, grey: bool) -> Patch:
    view, support = correction.view, _support(correction.mask)
    gain = np.log((correction.after + _FLOOR) / (correction.before + _FLOOR))
    if grey:
        gain[:] = gain.mean(axis=2, keepdims=True)
    gain = _sharpened(gain, correction, pixels)

    x, y, columns, rows = cv2.boundingRect((support > 0).view(np.uint8))
    across, down = view.width / view.columns, view.height / view.rows
    left, right = max(0, int((x - 1) * across)), min(view.width, int((x + columns + 1) * across) + 1)
    top, bottom = max(0, int((y - 1) * down)), min(view.height, int((y + rows + 1) * down) + 1)
    step, full = max(1, _STRIP_PIXELS // (right - left)), white(pixels)
    place = slice(view.top + top, view.top + bottom), slice(view.left + left, view.left + right)
    patch = Patch(place, pixels[place].copy(), np.zeros(pixels[place].shape[:2], np.float32))
    for start in range(0, bottom - top, step):
        box = slice(top + start, min(top + start + step, bottom)), slice(left, right)
        weight = _enlarged(support, view, box)
        strip, touched = patch.pixels[start : start + step], weight > 0
        factor = np.exp(_enlarged(gain, view, box) * weight[..., None])
        relit = np.clip(strip * factor + np.float32(_FLOOR * full) * (factor - 1), 0, full)
        strip[:] = relit.round() if full > 1 else np.where(touched[..., None], relit, strip)
        patch.mask[start : start + step] = _enlarged(correction.mask, view, box).clip(0.02, 1) * touched
    return patch


def _enlarged(maps: np.ndarray, view: View, box: tuple[slice, slice]) -> np.ndarray:
    """Part of `maps`, which cover the view, bilinearly at the photo's resolution."""
    across, down = maps.shape[1] / view.width, maps.shape[0] / view.height
    rows, columns = box
    to_maps = np.array([[across, 0, (columns.start + 0.5) * across - 0.5], [0, down, (rows.start + 0.5) * down - 0.5]])
    size, flags = (columns.stop - columns.start, rows.stop - rows.start), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(maps, to_maps, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
