"""One scene: subjects on a ground before a backdrop, under one sun.

The shadow of a convex part on a plane is the convex hull of its points' shadows, so everything is drawn as
polygons, at twice the size, and averaged down. No draw of a random number depends on the size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.camera import Camera
from pacsrnet.data.scenes.drawing import draw_background, draw_subjects, halved, silhouette
from pacsrnet.data.scenes.layout import outsider, place_subjects, sun_and_wall
from pacsrnet.data.scenes.light import in_shadow, soften
from pacsrnet.data.scenes.surfaces import noise, patterned
from pacsrnet.data.scenes.world import PLAIN, World


@dataclass(frozen=True)
class Scene:
    """Layers from which the picture is composed with any of its shadows left out."""

    lit: np.ndarray
    """HxWx3: the picture with no cast shadow."""
    shaded: np.ndarray
    """HxWx3: the picture with all of the ground and backdrop in shadow."""
    bodies: np.ndarray
    """N x H x W booleans: what is seen of each subject."""
    blocked: np.ndarray
    """M x H x W uint8: how much sun each subject blocks. A row past N is cast from outside the picture."""
    open_ground: np.ndarray
    """HxW booleans: where no subject is in the way."""

    def shade(self, casters: Sequence[int]) -> np.ndarray:
        return self.blocked[list(casters)].max(axis=0, initial=0)

    def picture(self, shade: np.ndarray) -> np.ndarray:
        """Light adds up in linear space, so a half-blocked sun leaves more than half of the brightness."""
        darkness = (shade.astype(np.float32) / 255) ** 1.25
        return cv2.blendLinear(self.shaded, self.lit, darkness, 1 - darkness)

    def mask(self, shade: np.ndarray) -> np.ndarray:
        return (shade >= 112) & self.open_ground

    def sample(self, chosen: Sequence[int]) -> Sample:
        everyone = range(len(self.blocked))
        before, after = self.shade(everyone), self.shade([n for n in everyone if n not in chosen])
        others = self.mask(after)
        subjects = tuple(self.bodies[n] for n in chosen if n < len(self.bodies))
        return Sample("", self.picture(before), self.picture(after), self.mask(before) & ~others, subjects, others)


def render(rng: np.random.Generator, size: int, photos: Sequence[Path] = (), world: World = PLAIN) -> Scene:
    camera, fine = Camera.random(rng, world), 2 * size
    light, wall_normal, wall_distance = sun_and_wall(rng, world)
    background, on_wall = draw_background(rng, world, camera, wall_normal, wall_distance, photos, fine)
    subjects = place_subjects(rng, world, camera, light, wall_normal, wall_distance)
    casters = [parts for parts, _ in subjects] + ([outsider(rng, light)] if rng.random() < 0.25 else [])

    softness, roughness = 0.002 * 9 ** (rng.random() ** 1.5), 0.006 * rng.random() ** 3
    if world.unruly:
        softness *= rng.uniform(0.4, 1)
    pixels = np.arange(size, dtype=np.float32)
    across, down = [noise(rng, size) * np.float32(roughness * size) + grid for grid in (pixels, pixels[:, None])]
    blocked = []
    for parts in casters:
        shadow = silhouette(camera, parts - parts[..., 1:2] * -light, fine)
        shadow[on_wall] = 0
        if (towards := light @ wall_normal) > 0.05 and wall_distance < 4:
            reach = np.maximum(wall_distance - parts @ wall_normal, 0)[..., None] / towards
            shadow[on_wall] = silhouette(camera, parts + reach * light, fine)[on_wall]
        shadow = soften(halved(shadow), camera.project(parts.mean(axis=(0, 1)) * (1, 0, 1)), softness)
        blocked.append(cv2.remap(shadow, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))

    foreground, labels = draw_subjects(rng, camera, light, subjects, fine)
    covers = np.stack([halved((labels == number + 1).view(np.uint8) * 255) for number in range(len(subjects))])
    cover = covers.sum(axis=0, dtype=np.float32).clip(max=255) / 255
    background, foreground = halved(background), halved(foreground)
    if world.unruly:
        foreground = patterned(rng, foreground, cover)
    shaded = in_shadow(rng, world, background, cover)
    behind = cv2.merge([1 - cover] * 3)
    lit, shaded = (cv2.add(cv2.multiply(x, behind, dtype=cv2.CV_8U), foreground) for x in (background, shaded))
    return Scene(lit, shaded, covers >= 128, np.stack(blocked), cover < 0.5)
