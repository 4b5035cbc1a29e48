"""Pictures whose colour space is given by ITU-T H.273's code points (CICP), which most outputs cannot carry."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyvips
from coloraide import Color

from pacsrnet.inference.metadata import Metadata

_PRIMARIES = {9: "rec2020-linear", 12: "display-p3-linear"}
_CURVES = {16: "rec2100-pq", 18: "rec2100-hlg"}
"""Viewers show the standard-range curves as sRGB's."""
_P3, _HLG = 12, 18
_HLG_GAMMA = 1.2
"""From the scene's light, which HLG holds, to the display's. BT.2100 raises the luminance, and this each colour."""
_KNEE = 0.5
"""In linear light, where paper white is 1. Tones above it give way to any highlights beyond white."""


def with_profile(bands: np.ndarray, metadata: Metadata, primaries: int, transfer: int) -> tuple[np.ndarray, Metadata]:
    """Display P3 keeps its pixels and gets its ICC profile. HDR and BT.2020 become sRGB."""
    if transfer not in _CURVES and (primaries not in _PRIMARIES or bands.shape[2] < 3):
        return bands, metadata
    if transfer not in _CURVES and primaries == _P3:
        return bands, replace(metadata, profile=pyvips.Image.profile_load("p3"))
    colours, deep = 3 if bands.shape[2] > 2 else 1, bands.dtype == np.uint16
    table = np.interp(np.linspace(0, 1, 65536 if deep else 256), np.linspace(0, 1, 1024), _curve(transfer))
    light = pyvips.Image.new_from_array(bands)[:colours].maplut(pyvips.Image.new_from_array(np.dstack([table] * 3)))
    space = _PRIMARIES.get(primaries, "srgb-linear")
    light = light.recomb(
        np.transpose([Color(space, unit).convert("srgb-linear")[:3] for unit in np.eye(3).tolist()]).tolist()
    )
    shown = _rolled_off(light).copy(interpretation="scrgb").colourspace("rgb16" if deep else "srgb")
    return np.dstack([np.atleast_3d(shown.numpy())[..., :colours], bands[..., colours:]]), replace(
        metadata, profile=None
    )


@cache
def _curve(transfer: int) -> np.ndarray:
    """The linear light of 1024 even levels. Paper white, 203 cd/m² in HDR, is 1."""
    space = _CURVES.get(transfer, "srgb")
    light = np.array([Color(space, [level] * 3).convert("srgb-linear")[0] for level in np.linspace(0, 1, 1024)])
    return light**_HLG_GAMMA if transfer == _HLG else light


def _rolled_off(light: pyvips.Image) -> pyvips.Image:
    """Reinhard's curve above the knee, which takes the picture's peak to white. A peak of 1 changes nothing."""
    brightest = light[0].bandrank([light[1], light[2]], index=2)
    peak = brightest.shrink(min(8, light.width), min(8, light.height)).max()  # Glints and noise may clip.
    over, top = (brightest - _KNEE) / (1 - _KNEE), (max(1, peak) - _KNEE) / (1 - _KNEE)
    rolled = _KNEE + (1 - _KNEE) * over * (1 + over / top**2) / (1 + over)
    return (over > 0).ifthenelse(light * rolled / brightest, light).cast("float")
