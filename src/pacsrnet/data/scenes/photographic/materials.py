"""New ground and walls for each view, so that the examples of one geometry do not look alike."""

from functools import lru_cache

import cv2
import numpy as np

from pacsrnet.data.framing import smooth_field
from pacsrnet.data.scenes.surfaces import SIDE, Assets, backdrop, log_uniform, noise, one_of, plain, square_photo

_GENERATED = 128
"""How many textures, and how many backdrops, stand in for the user's."""


@lru_cache(maxsize=_GENERATED)
def _generated_texture(number: int) -> np.ndarray:
    """Earth or slabs, with the grain of gravel, grass or planks, and now and then cracks or crazy paving."""
    rng = np.random.default_rng((number, 0x7E8))
    grit: np.ndarray = rng.standard_normal((SIDE, SIDE), np.float32)
    sigma = log_uniform(rng, 0.4, 2)
    grit = cv2.GaussianBlur(grit, (0, 0), sigma, sigmaY=sigma * (log_uniform(rng, 2, 10) if rng.random() < 0.3 else 1))
    relief = np.exp(grit / grit.std() * log_uniform(rng, 0.02, 0.3) + noise(rng) * rng.uniform(0, 0.1))
    if rng.random() < 0.3:
        centres = rng.random((SIDE, SIDE)) > log_uniform(rng, 6, 600) / SIDE**2
        _, cells = cv2.distanceTransformWithLabels(centres.view(np.uint8), cv2.DIST_L2, 5)
        joints = cv2.morphologyEx(cells.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
        tones = rng.normal(1, rng.uniform(0, 0.12), cells.max() + 1)
        relief = relief * tones[cells] * (1 - rng.uniform(0.15, 0.6) * joints)
    return (plain(rng) * (0.8 * relief[..., None])).clip(0, 255).astype(np.uint8)


@lru_cache(maxsize=_GENERATED)
def _generated_backdrop(number: int) -> np.ndarray:
    return backdrop(np.random.default_rng((number, 0xBAC)), (), distance=5)[::-1].copy()


def _laid(rng: np.random.Generator, picture: np.ndarray, span: float, size: int, flat: bool) -> np.ndarray:
    """A view of about `span` pixels of the picture, mirrored beyond its edges. A `flat` one is turned, and recedes."""
    angle, recession, squash = rng.uniform((0, 0, 1), (2 * np.pi, 0.45, 1.5)) if flat else (0, 0, 1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    axes = turn * (rng.choice([-1, 1]), squash) * span / 2
    centre = len(picture) * rng.uniform(0.25, 0.75, 2)
    # From the view, as [-1, 1] on both axes, to the picture.
    mapping = np.outer([*centre, 1], [0, recession, 1]) + np.pad(axes, (0, 1))
    mapping = mapping @ np.array([[2 / size, 0, -1], [0, 2 / size, -1], [0, 0, 1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(picture, mapping, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT)


def photo(rng: np.random.Generator, assets: Assets, size: int) -> np.ndarray:
    """An upright part of a backdrop."""
    if assets.backdrops:
        picture = square_photo(one_of(rng, assets.backdrops))
    else:
        picture = _generated_backdrop(int(rng.integers(_GENERATED)))
    return _laid(rng, picture, SIDE * log_uniform(rng, 0.5, 1.1), size, flat=False)


def material(rng: np.random.Generator, assets: Assets, size: int) -> np.ndarray:
    """A texture in any tone, often nearly plain: on smooth ground the least trace of a shadow shows."""
    if assets.grounds and rng.random() < 0.8:
        picture = square_photo(one_of(rng, assets.grounds))
    elif assets.textures:
        picture = square_photo(one_of(rng, assets.textures), 2 * SIDE)
    else:
        picture = _generated_texture(int(rng.integers(_GENERATED)))
    texture = _laid(rng, picture, SIDE * log_uniform(rng, 0.35, 1.2), size, flat=True)
    tone = mean = np.array(cv2.mean(texture)[:3]) + 2
    if rng.random() < 0.45:  # From grey to sand, and now and then any colour.
        stray = 0.4 if rng.random() < 0.12 else 0.03
        tone = np.exp(rng.uniform(-0.06, 0.3) * np.array([0.6, 0.1, -0.9]) + rng.normal(0, stray, 3))
    tone = tone / tone.max() * 255 * rng.uniform(0.35, 0.97)
    contrast = log_uniform(rng, 0.03, 0.5) if rng.random() < 0.4 else rng.uniform(0.5, 1.2)
    return cv2.transform(texture, np.column_stack([np.diag(contrast * tone / mean), (1 - contrast) * tone]))


def _ground(rng: np.random.Generator, assets: Assets, size: int) -> np.ndarray:
    """A material, often crossed by a line, a path or a border of another."""
    if rng.random() < 0.05:
        return photo(rng, assets, size)
    first = material(rng, assets, size)
    if rng.random() >= 0.35:
        return first
    x, angle = np.linspace(-1, 1, size, dtype=np.float32), rng.uniform(0, 2 * np.pi)
    across = x * float(np.cos(angle)) + x[:, None] * float(1.5 * np.sin(angle)) + rng.normal(0, 0.4)
    across += smooth_field(rng, 4, size) * rng.uniform(0, 0.15)
    band = ((log_uniform(rng, 0.015, 1.5) - np.abs(across)) * 60).clip(0, 1)
    return cv2.blendLinear(material(rng, assets, size), first, band, 1 - band)


def resurfaced(rng: np.random.Generator, background: np.ndarray, assets: Assets, close: bool) -> np.ndarray:
    """The colours of a view's `Geometry.background`. The rendered ground is too blurred for most `close` views."""
    size, wall = len(background), background[..., 3] / np.float32(255)
    ground = behind = cv2.cvtColor(background, cv2.COLOR_RGBA2RGB)
    if rng.random() < (0.85 if close else 0.5):
        ground = _ground(rng, assets, size)
    if wall.any() and (choice := rng.random()) < 0.65:
        behind = photo(rng, assets, size) if choice < 0.5 else material(rng, assets, size)
    return cv2.blendLinear(behind, ground, wall, 1 - wall)


def redressed(rng: np.random.Generator, foreground: np.ndarray, assets: Assets) -> np.ndarray:
    """A view's `Geometry.foreground`, now and then overprinted with a photo."""
    if rng.random() >= 0.25:
        return foreground
    cover, share = cv2.extractChannel(foreground, 3), rng.uniform(0.3, 0.9)
    printed = cv2.multiply(photo(rng, assets, len(cover)), cv2.merge([cover] * 3), scale=1 / 255)
    return cv2.addWeighted(cv2.merge([printed, cover]), share, foreground, 1 - share, 0)
