"""How a shadow looks: its penumbra, strength and colour."""

import cv2
import numpy as np

from pacsrnet.data.scenes.world import World


def soften(shadow: np.ndarray, foot: np.ndarray, softness: float) -> np.ndarray:
    """The penumbra widens away from the subject's foot, and is thinner up the picture, where the ground recedes."""
    size = len(shadow)
    pixels = (np.arange(size, dtype=np.float32) + 0.5) / size
    x, y = foot.astype(np.float32)
    far = np.minimum(3.5 * np.sqrt((pixels - x) ** 2 + (pixels[:, None] - y) ** 2), 1)
    sharp, soft = (cv2.GaussianBlur(shadow, (0, 0), s * size, sigmaY=0.6 * s * size) for s in (softness / 3, softness))
    return cv2.blendLinear(soft, sharp, far, 1 - far)


def in_shadow(rng: np.random.Generator, world: World, background: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """The background under tinted ambient light alone, which is weaker close to the subjects."""
    size, mean = len(background), np.array(cv2.mean(background)[:3])
    if world.unruly:
        strength, blue = rng.triangular(0.06, 0.36, 0.95), rng.normal(0.06, 0.13)
        # A camera's curve is steep in the dark, and the ground lights its own shadow. Both deepen its colours.
        levels, steepness = np.arange(256, dtype=np.float32), rng.uniform(-0.2, 0.9) * (1 - strength)
        source = cv2.LUT(background, (levels * ((levels + 8) / (mean.mean() + 8)) ** steepness).astype(np.float32))
    else:
        strength, blue, source = rng.uniform(0.16, 0.72), rng.normal(0.1, 0.11), background
    tint = np.exp((np.array([-1, -0.1, 1.2]) * blue + rng.normal(0, 0.025, 3)) * 1.7 * (1 - strength))
    crowded = cv2.blur(cv2.blur(cover, (size // 12, size // 12)), (size // 12, size // 12))
    drift = cv2.resize(rng.standard_normal((3, 3), np.float32), (size, size)) * np.float32(0.1 * rng.random())
    ambient = (1 - np.float32(rng.uniform(0, 1.1)) * np.minimum(crowded, 0.6)) * (1 + drift)
    # Haze and tone curves keep real shadows from being exactly a multiple of the lit colour.
    flat = rng.uniform(-0.15, 0.35)
    gain = strength * tint
    toned = cv2.transform(source, np.column_stack([np.diag(gain * (1 - flat)), gain * flat * mean]))
    return cv2.min(cv2.multiply(toned, cv2.merge([ambient] * 3), dtype=cv2.CV_8U), background)
