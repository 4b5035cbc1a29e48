"""New ground and walls for each view, so that the examples of one geometry do not look alike."""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from pacsrnet.data.framing import smooth_field
from pacsrnet.data.scenes import surfaces
from pacsrnet.data.scenes.subjects import paint
from pacsrnet.data.scenes.surfaces import SIDE, Assets, log_uniform, noise, one_of, sometimes, square_photo

Scenery = tuple[np.ndarray, np.ndarray]
Dress = Callable[[np.random.Generator, Assets, np.ndarray, np.ndarray, np.ndarray], Scenery]
"""From a view's ground, its wall, and how much of each pixel the wall covers, to a new ground and wall."""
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
    return (surfaces.plain(rng) * (0.8 * relief[..., None])).clip(0, 255).astype(np.uint8)


@lru_cache(maxsize=_GENERATED)
def _generated_backdrop(number: int) -> np.ndarray:
    return surfaces.backdrop(np.random.default_rng((number, 0xBAC)), (), distance=5)[::-1].copy()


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


def _paper(rng: np.random.Generator, size: int) -> np.ndarray:
    """Paper, paint or cloth: one colour, most often white, and now and then with folds."""
    white = rng.random() < 0.55
    colour = rng.uniform(0.75, 1) * rng.uniform(0.95, 1, 3) if white else 0.15 + 0.8 * np.array(paint(rng))
    folds = np.abs(cv2.resize(smooth_field(rng, 5, size)[: rng.integers(size // 5, size)], (size, size)))
    relief = 1 - sometimes(rng, 0.3, 0, 0.15) * np.exp(-4 * folds) + noise(rng, size) * (0.02 * rng.random() ** 2)
    return (255 * relief[..., None] * colour).clip(0, 255).astype(np.uint8)


def _slanted(rng: np.random.Generator, size: int, squash: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's place along two turned axes on the ground, in half pictures from about the middle."""
    x, angle = np.linspace(-1, 1, size, dtype=np.float32), rng.uniform(0, 2 * np.pi)
    places = (x - rng.normal(0, 0.2) + 1j * squash * (x[:, None] - rng.normal(0.15, 0.2))) * np.exp(1j * angle)
    return places.real, places.imag


def _over(top: np.ndarray, under: np.ndarray, depth: np.ndarray, cover: float = 1) -> np.ndarray:
    """`top` where `depth`, in half pictures, is positive."""
    weight = (cover * (0.5 + depth * len(depth) / 2).clip(0, 1)).astype(np.float32)
    return cv2.blendLinear(top, under, weight, 1 - weight)


def table(rng: np.random.Generator, assets: Assets, ground: np.ndarray, behind: np.ndarray, _: np.ndarray) -> Scenery:
    """Seamless paper, a cloth or a table top, often with a plate or a napkin."""
    size = len(ground)
    ground = _paper(rng, size) if rng.random() < 0.55 else material(rng, assets, size)
    behind = ground if rng.random() < 0.5 else behind
    if rng.random() < 0.12:  # Stripes or checks.
        dye, pitch = _paper(rng, size), rng.uniform(8, 40)
        for axis in _slanted(rng, size, 1.4)[: rng.integers(1, 3)]:
            ground = _over(dye, ground, np.sin(pitch * axis) / pitch, 0.5)
    for power, rate in ((2, 0.35), (30, 0.2)):  # Round, and square.
        if rng.random() < rate:
            across, along = np.abs(_slanted(rng, size, rng.uniform(1, 2)))
            depth, rim = rng.uniform(0.45, 1.1) - (across**power + along**power) ** (1 / power), rng.uniform(0, 0.25)
            well = np.exp(-np.square((depth - rim) / rng.uniform(0.01, 0.07))) * (1 + np.sin(3 * across + rim * 40))
            plate = _paper(rng, size) * (1 - rng.uniform(0, 0.14) * well[..., None])
            ground = _over(plate.astype(np.uint8), ground, depth)
    return ground, behind


def room(rng: np.random.Generator, assets: Assets, ground: np.ndarray, behind: np.ndarray, wall: np.ndarray) -> Scenery:
    """A bare wall, often with a skirting board, and a floor that may be too dark to show a shadow."""
    size = len(ground)
    if (choice := rng.random()) < 0.85:
        behind = _paper(rng, size) if choice < 0.45 else material(rng, assets, size)
    if rng.random() < 0.4:
        height = cv2.distanceTransform((wall > 0.5).view(np.uint8), cv2.DIST_L2, 3) * 2 / size
        behind = _over(_paper(rng, size), behind, log_uniform(rng, 0.02, 0.25) - height)
    return cv2.convertScaleAbs(ground, alpha=1 - sometimes(rng, 0.3, 0.3, 0.8)), behind


def road(rng: np.random.Generator, assets: Assets, ground: np.ndarray, behind: np.ndarray, wall: np.ndarray) -> Scenery:
    """Often a kerb and painted lines, near the middle of the view, where the shadows are."""
    size = len(ground)
    across, along = _slanted(rng, size, rng.uniform(1, 4))
    across = across + rng.normal(0, 0.1) * along**2
    if rng.random() < 0.25:
        width, stone = log_uniform(rng, 0.03, 0.2), material(rng, assets, size)
        ground = _over(material(rng, assets, size), ground, across)
        ground = _over(stone, _over(stone // 2, ground, width - np.abs(across + 0.4 * width)), width - np.abs(across))
    for _ in range(rng.integers(1, 5) * (rng.random() < 0.5)):
        colour = np.full_like(ground, (240, 240, 235) if rng.random() < 0.7 else (235, 195, 50))
        line = np.abs((across if rng.random() < 0.75 else along) - rng.normal(0, 0.5))
        ground = _over(colour, ground, log_uniform(rng, 0.008, 0.07) - line, rng.uniform(0.4, 1))
    return ground, behind


def resurfaced(
    rng: np.random.Generator, background: np.ndarray, assets: Assets, close: bool, dress: Dress | None
) -> np.ndarray:
    """The colours of a view's `Geometry.background`. The rendered ground is too blurred for most `close` views."""
    size, wall = len(background), background[..., 3] / np.float32(255)
    ground = behind = cv2.cvtColor(background, cv2.COLOR_RGBA2RGB)
    if rng.random() < (0.85 if close else 0.5):
        ground = _ground(rng, assets, size)
    if wall.any() and (choice := rng.random()) < 0.65:
        behind = photo(rng, assets, size) if choice < 0.5 else material(rng, assets, size)
    if dress:
        ground, behind = dress(rng, assets, ground, behind, wall)
    return cv2.blendLinear(behind, ground, wall, 1 - wall)


def redressed(rng: np.random.Generator, foreground: np.ndarray, assets: Assets) -> np.ndarray:
    """A view's `Geometry.foreground`, now and then overprinted with a photo."""
    if rng.random() >= 0.25:
        return foreground
    cover, share = cv2.extractChannel(foreground, 3), rng.uniform(0.3, 0.9)
    printed = cv2.multiply(photo(rng, assets, len(cover)), cv2.merge([cover] * 3), scale=1 / 255)
    return cv2.addWeighted(cv2.merge([printed, cover]), share, foreground, 1 - share, 0)
