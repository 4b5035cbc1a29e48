"""The photographic world's training examples, with real pairs mixed in. Each is a function of (seed, position)."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pacsrnet.data.augment import Augmentation
from pacsrnet.data.config import DataConfig
from pacsrnet.data.folder import Pairs
from pacsrnet.data.loaded import Loaded, packed
from pacsrnet.data.order import shuffled_index
from pacsrnet.data.sample import Sample
from pacsrnet.data.scenes.assets import Assets
from pacsrnet.data.scenes.photographic.geometry import Geometry, render
from pacsrnet.data.scenes.photographic.imaging import UNCHANGED, random_imaging
from pacsrnet.data.scenes.photographic.marks import brushed, traced, upper_part
from pacsrnet.data.scenes.photographic.pairs import exposure_matched, varied
from pacsrnet.data.scenes.photographic.shot import Shot, expose
from pacsrnet.data.scenes.photographic.view import Frame, View
from pacsrnet.data.scenes.source import scene_key
from pacsrnet.data.shadow_parts import one_shadow
from pacsrnet.data.stream import draw_kind, frequencies, hand_prompts, is_relit, without_shadow
from pacsrnet.prompts.kinds import SUBJECT_KINDS, TRAINABLE_KINDS, Prompt, ShadowMask

_CLOSE_RATE = {"rough_shadow": 1.0, "shadow_dot": 0.4, "all_shadows": 0.3}
"""The kinds that need no subject, and how often their view is close to the shadow."""
_NO_PICTURE = np.empty((0, 0, 3), np.uint8)


@lru_cache(maxsize=1)
def training_geometry(seed: int, index: int, side: int, assets: Assets) -> tuple[Geometry, list[int]]:
    """A geometry, and the subjects to prompt. In some, those need no shadow of their own."""
    rng = np.random.default_rng(scene_key(seed, "train", index))
    while True:
        geometry = render(rng, side, assets)
        if subjects := geometry.visible if rng.random() < 0.12 else geometry.casting:
            return geometry, subjects


@dataclass(frozen=True, eq=False)
class PhotographicStream(Dataset[Loaded]):
    """`scenes.repeats` consecutive positions share a geometry, so the one worker that has them renders it once."""

    assets: Assets
    pairs: Pairs | None
    config: DataConfig
    seed: int

    def __getitem__(self, position: int) -> Loaded:
        config, rng = self.config, np.random.default_rng((self.seed, position, 0x10C))
        relit = is_relit(position, config.removal_rate)
        # Examples queue for the relit positions: real pairs first, then scenes' shadow prompts, then subject prompts.
        place = rng.uniform(0, config.removal_rate) if relit else rng.uniform(config.removal_rate, 1)
        real_share = 1 - config.scenes.share if self.pairs else 0
        if self.pairs and place < real_share:
            kind = draw_kind(frequencies(config.prompts, self.pairs.kinds), rng)
            shot, truth = self._pair(self.pairs[shuffled_index(self.seed, position, len(self.pairs))], kind, rng)
        else:
            kind = self._scene_kind((place - real_share) / (1 - real_share), rng)
            shot, truth = self._scene(position // config.scenes.repeats, kind, rng)

        use_true_mask = relit and rng.random() < (0.75 if kind == "rough_shadow" else config.true_mask_rate)
        given = self._marked(truth.shadow, rng) if use_true_mask or kind == "rough_shadow" else truth.shadow
        prompts = [ShadowMask(given >= 0.5)] if kind == "rough_shadow" else _prompts(kind, truth, rng)
        flags = {"knows_subjects": kind in SUBJECT_KINDS, "use_true_mask": use_true_mask, "relit": relit}
        loaded = packed(truth, shot.layers, prompts, given, rng, **flags)
        return loaded._replace(settings=torch.from_numpy(shot.settings), fields=loaded.fields.half())

    def pictures(self, loaded: Loaded) -> tuple[Tensor, Tensor]:
        """A batch's photos and targets."""
        return expose(loaded.planes(), loaded.settings, loaded.seed)

    @cached_property
    def _augmentation(self) -> Augmentation:
        return Augmentation(self.config.size, camera=0, zoom=self.config.zoom)

    def _scene_kind(self, place: float, rng: np.random.Generator) -> str:
        kinds = frequencies(self.config.prompts, TRAINABLE_KINDS)
        on_shadow = place < sum(kinds.get(kind, 0) for kind in _CLOSE_RATE) / sum(kinds.values())
        return draw_kind({kind: kinds[kind] for kind in kinds if (kind in _CLOSE_RATE) == on_shadow} or kinds, rng)

    def _scene(self, index: int, kind: str, rng: np.random.Generator) -> tuple[Shot, Sample]:
        """A shot, and its masks as a sample whose pictures are yet to be made."""
        config = self.config
        geometry, subjects = training_geometry(self.seed, index, 2 * config.size, self.assets)
        chosen = rng.permutation(subjects)[: 2 if kind == "several" else 1].tolist()
        close = rng.random() < _CLOSE_RATE.get(kind, 0) and bool(geometry.shadows[chosen[0]].any())
        if close:
            frame = Frame.around(rng, geometry.shadows[chosen[0]], rng.uniform(1.05, 2.3))
        elif config.zoom:  # Only a mask tells `remove` the subject's size, so the other kinds see all sizes.
            field = config.size / config.zoom * np.exp(rng.normal(0, 0.22 if kind == "subject" else 0.47))
            frame = Frame.around(rng, np.max([geometry.bodies[n] for n in chosen], axis=0) >= 128, field)
        else:
            frame = Frame(mirrored=rng.random() < 0.5)
        view = View(rng, geometry, frame, self.assets, config.size, close)

        bodies, absent = tuple(view.body(n) for n in chosen), []
        if kind == "all_shadows":
            chosen = list(range(len(geometry.hidden_sun)))
            absent = chosen if rng.random() < config.shadow_free_rate else []
        elif kind in ("dot", "subject") and rng.random() < config.background_rate:
            background = (view.on_wall if rng.random() < 0.35 else ~view.on_wall) & view.open_ground
            if background.any():
                chosen, bodies = [], (background,)
        shot, shadow, others = view.shot(chosen, absent)
        return shot, Sample("", _NO_PICTURE, _NO_PICTURE, shadow, bodies, others)

    def _pair(self, pair: Sample, kind: str, rng: np.random.Generator) -> tuple[Shot, Sample]:
        pair = exposure_matched(pair)
        if not pair.subjects and (kind == "shadow_dot" or (kind == "rough_shadow" and rng.random() < 0.25)):
            pair = one_shadow(pair, rng)
        if kind == "all_shadows" and rng.random() < self.config.shadow_free_rate:
            pair = without_shadow(pair)
        pair = varied(self._augmentation(self._augmentation.framed(pair, kind, rng), rng), rng)
        return Shot.of_pair(pair, random_imaging(rng) if rng.random() < self.config.camera_rate else UNCHANGED), pair

    def _marked(self, shadow: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < self.config.brush_rate:
            return brushed(shadow, rng)
        return traced(shadow, rng) if rng.random() < self.config.mask_error_rate else shadow


def _prompts(kind: str, truth: Sample, rng: np.random.Generator) -> list[Prompt]:
    if kind == "subject" and rng.random() < 0.08:
        truth = replace(truth, subjects=(upper_part(truth.subjects[0], rng),))
    return hand_prompts(kind, truth, rng)
