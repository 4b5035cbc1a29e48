"""A pretrained SAM 2.1, which outlines what lies under some points: a subject, a part of it, or more than it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import cv2
import numpy as np
import torch

from pacsrnet.errors import InputError
from pacsrnet.pictures.regions import blurred, distance_to, pieces_under, place_of
from pacsrnet.pictures.view import Box, View
from pacsrnet.prompts.kinds import Line, SubjectMask

log = logging.getLogger(__name__)

NAME = "facebook/sam2.1-hiera-tiny"
_FILES = ("config.json", "model.safetensors")
_SIDE = 1024
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@dataclass(frozen=True, eq=False)
class Outline:
    """One of the segmenter's answers. It stays small until `at_full_size`, since most are only compared."""

    view: View
    logits: np.ndarray
    score: float = 1
    """Its own estimate of the mask's IoU. It favours parts, such as a shirt."""
    stability: float = 1
    """The share of the mask that stays when its threshold goes from a logit of -1 to 1."""

    @property
    def mask(self) -> np.ndarray:
        return self.logits > 0

    @property
    def box(self) -> Box:
        return Box.around(self.mask, self.view)

    def spine(self) -> np.ndarray:
        """Three points along it, in the photo."""
        cell = np.array([self.view.width / self.view.columns, self.view.height / self.view.rows])
        return (Line.exact(self.mask).anchors() + 0.5) * cell - 0.5 + (self.view.left, self.view.top)

    def moved(self, view: View) -> SubjectMask:
        return SubjectMask(self.view.carried(self.logits, view) > 0)

    def joined(self, other: "Outline") -> "Outline":
        return replace(self, logits=np.maximum(self.logits, other.logits))

    def without(self, other: "Outline") -> "Outline":
        """A cell more than the other goes, or its rim would stay."""
        return replace(self, logits=np.minimum(self.logits, 4 * distance_to(other.mask) - 6))

    def at_full_size(self) -> np.ndarray:
        """The logits are enlarged before they are cut, so the edge has no steps."""
        mask, place = np.zeros((self.view.height, self.view.width), bool), self.view.place(place_of(self.mask, 1))
        if mask[place].size:
            mask[place] = self.view.enlarged(self.logits, place) > 0
        return mask


def core_of(mask: np.ndarray) -> np.ndarray:
    """An outline at full size without its rim, which may be ground. Thin parts lose less."""
    core, place = np.zeros(mask.shape, bool), place_of(mask, 1)
    rim = max(2, round(mask.size**0.5 / 400))
    if mask[place].size:
        depth = distance_to(~mask[place])
        core[place] = depth > np.minimum(rim, 0.4 * cv2.dilate(depth, np.ones((4 * rim + 1, 4 * rim + 1), np.uint8)))
    return core


Ask = Callable[[np.ndarray], list[Outline]]
"""From points in the photo (N x 2, as x and y) to three answers, of which the first tends to be the most whole."""


class DownloadError(InputError):
    """The segmenter could not be fetched or loaded. It is no fault of the photo at hand."""

    @classmethod
    def of(cls, what: str, error: BaseException, remedy: str) -> "DownloadError":
        while error.__cause__:  # The first failure, under the libraries' guesses at what it means.
            error = error.__cause__
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        return cls(f"{what}: {cause}.\n{remedy} Or use --no-segmenter (in Python, segmenter=False).")


class Segmenter:
    def __init__(self, name: str, device: torch.device) -> None:
        """`name` is a model on huggingface.co, or a folder with one. It is loaded at first use."""
        self.name, self.device = name, device

    @property
    def folder(self) -> Path | None:
        """Where it can be loaded from without the network."""
        from huggingface_hub import try_to_load_from_cache

        if Path(self.name).is_dir():
            return Path(self.name)
        with suppress(ValueError):  # Not a model's name.
            files = [try_to_load_from_cache(self.name, file) for file in _FILES]
            return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None
        return None

    @cached_property
    def model(self) -> Any:
        """SAM 2, which is downloaded if need be."""
        import transformers  # Slow to import, and not needed for the other prompts.

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        load: Any = transformers.Sam2Model.from_pretrained
        folder = self.folder or _download(self.name)
        try:
            model, report = load(folder, use_safetensors=True, output_loading_info=True)
            if report["missing_keys"]:
                raise ValueError(f"{len(report['missing_keys'])} of SAM 2's tensors are missing")
        except Exception as error:  # Each file's parser has its own.
            remedy = f"Put a SAM 2 model's {' and '.join(_FILES)} there."
            if not Path(self.name).is_dir():
                remedy = f"Delete the folder {folder.parents[1]}, and it will be downloaded again."
            raise DownloadError.of(f"The segmenter {self.name} cannot be loaded", error, remedy) from error
        log.info("Finding the subject with %s.", self.name)
        return model.to(self.device).eval()

    @torch.inference_mode()
    def read(self, pixels: np.ndarray) -> Ask:
        """The slow part, which depends on the photo alone. What it gives answers quickly."""
        height, width = pixels.shape[:2]
        image = (View(0, 0, width, height, _SIDE, _SIDE, glance=True).picture(pixels) - _MEAN) / _DEVIATION
        embedding = self.model.get_image_embeddings(torch.from_numpy(image).permute(2, 0, 1)[None].to(self.device))
        return partial(self._answers, embedding, View(0, 0, width, height, _SIDE // 4, _SIDE // 4))

    @torch.inference_mode()
    def _answers(self, embedding: Any, view: View, points: np.ndarray) -> list[Outline]:
        """Each is cut to its pieces under the points."""
        points = np.array([view.point(*each) for each in points])
        clicks = torch.tensor((points + 0.5) * 4 - 0.5, dtype=torch.float32, device=self.device)
        output = self.model(image_embeddings=embedding, input_points=clicks[None, None], multimask_output=True)
        answers, scores = [], output.iou_scores[0, 0].tolist()
        for logits, score in zip(output.pred_masks[0, 0].float().cpu().numpy(), scores, strict=True):
            stability = float((logits > 1).sum() / max(1, (logits > -1).sum()))
            smooth = (blurred(logits.clip(-4, 4), 1.3) + logits / 4).clip(logits - 1.5, logits + 1.5)  # Hides its grid.
            own = distance_to(pieces_under(distance_to(smooth > 0) < 1.5, points)) < 1.5
            answers.append(Outline(view, np.where(own, smooth, np.minimum(smooth, -4)), score, stability))
        return answers


def _download(name: str) -> Path:
    """Apart from loading, because transformers reports most failures of a download as a wrong folder."""
    from huggingface_hub import constants, errors, hf_hub_download

    log.warning("Downloading the segmenter %s (about 150 MB, once). --no-segmenter works without it.", name)
    try:
        files = [hf_hub_download(name, file) for file in _FILES]
    except Exception as error:  # The hub's client has many of its own.
        proxies = [f"{scheme.upper()}_PROXY" for scheme in ("http", "https", "all") if scheme in getproxies()]
        remedy = f"Try again when {constants.ENDPOINT} can be reached."
        if isinstance(error, errors.HFValidationError | errors.RepositoryNotFoundError):
            remedy = "Check its name, which is neither a folder nor a model that you may download."
        elif isinstance(error, OSError) and error.errno:
            remedy = f"Make {constants.HF_HUB_CACHE} writable, with room, or name another folder in HF_HUB_CACHE."
        elif proxies:
            remedy = f"Check the proxy in {' and '.join(proxies)}, which must be http://, https:// or socks5://."
        raise DownloadError.of(f"The download of the segmenter {name} failed", error, remedy) from error
    return Path(files[0]).parent
