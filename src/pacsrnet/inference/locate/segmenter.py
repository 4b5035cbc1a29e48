"""From a dot or a line to all of its subject, by a pretrained SAM 2.1, which also offers a wheel or a shirt."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import getproxies

import cv2
import numpy as np
import torch

from pacsrnet.errors import InputError
from pacsrnet.pictures.regions import pieces_under
from pacsrnet.pictures.view import View
from pacsrnet.prompts.kinds import Add, Line, Stroke

log = logging.getLogger(__name__)

NAME = "facebook/sam2.1-hiera-tiny"
_FILES = ("config.json", "model.safetensors")
_SIDE = 1024
_CHOOSING = 512
"""The side of the square on which its answers are compared."""
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_SURE = 0.9
"""A score from which the segmenter's answer needs no second opinion."""

Segment = Callable[[np.ndarray, Sequence[Stroke]], np.ndarray | None]
"""From points on a subject (N x 2, as x and y) to its mask at the photo's size, if any. Raises `OnBackground`."""


class Candidate(NamedTuple):
    """One of the segmenter's answers."""

    mask: np.ndarray
    score: float
    """Its own estimate of the mask's IoU. It favours parts, such as a shirt."""
    stability: float
    """The share of the mask that stays when its threshold goes from a logit of -1 to 1."""


class OnBackground(Exception):
    """The points are on ground, sky or a wall."""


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
    def read(self, pixels: np.ndarray) -> Segment:
        """The slow part, which depends on the photo alone. What it gives answers quickly."""
        height, width = pixels.shape[:2]
        image = (View(0, 0, width, height, _SIDE, _SIDE, glance=True).picture(pixels) - _MEAN) / _DEVIATION
        embedding = self.model.get_image_embeddings(torch.from_numpy(image).permute(2, 0, 1)[None].to(self.device))
        return partial(self._subject, embedding, View(0, 0, width, height, _CHOOSING, _CHOOSING))

    def _subject(self, embedding: Any, view: View, points: np.ndarray, edits: Sequence[Stroke]) -> np.ndarray | None:
        chosen = whole_subject(partial(self._candidates, embedding), np.array([view.point(*each) for each in points]))
        if chosen is None:
            return None
        mask = chosen.mask
        for edit in edits:
            part = max(self._candidates(embedding, edit.moved(view).anchors()), key=lambda each: each.score).mask
            mask = mask | part if isinstance(edit, Add) else mask & ~part
        smooth = cv2.GaussianBlur(mask.view(np.uint8) * np.uint8(255), (3, 3), 0.6)
        mask = cv2.resize(smooth, (view.width, view.height)) >= 128
        return mask if mask.any() else None

    @torch.inference_mode()
    def _candidates(self, embedding: Any, points: np.ndarray) -> list[Candidate]:
        """Its three answers, each cut to its pieces under the points."""
        clicks = torch.tensor((points + 0.5) * _SIDE / _CHOOSING - 0.5, dtype=torch.float32, device=self.device)
        output = self.model(image_embeddings=embedding, input_points=clicks[None, None], multimask_output=True)
        answers = [cv2.resize(each, (_CHOOSING, _CHOOSING)) for each in output.pred_masks[0, 0].float().cpu().numpy()]
        return [
            Candidate(pieces_under(logits > 0, points), score, float((logits > 1).sum() / max(1, (logits > -1).sum())))
            for logits, score in zip(answers, output.iou_scores[0, 0].tolist(), strict=True)
        ]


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


def is_background(mask: np.ndarray) -> bool:
    """A subject lies in a picture. Ground, sky and walls run out of it: they fill it, cross it or line its frame."""
    down, across = (max(1, round(0.04 * side)) for side in mask.shape)
    edges = mask[:down].any(0), mask[-down:].any(0), mask[:, :across].any(1), mask[:, -across:].any(1)
    crosses = mask.any(axis=0).mean() > 0.98
    return bool(mask.mean() > 0.6 or crosses or np.mean([edge.mean() for edge in edges]) > 0.2)


def whole_subject(ask: Callable[[np.ndarray], list[Candidate]], points: np.ndarray) -> Candidate | None:
    """The subject under the points (N x 2, as x and y), or None if the segmenter offers none. Raises `OnBackground`.

    If its answer is unsure, or may be a part of a larger one, it is asked again with points along the largest.
    """
    offered = _subjects(answers := ask(points))
    if any(is_background(each.mask) and each.stability >= 0.55 for each in answers):
        # Beside a firm background, only a clear object counts: not a patch of that ground.
        if not (offered := [each for each in offered if each.stability >= 0.8 and each.score >= 0.5]):
            raise OnBackground
    elif not offered:
        return None
    first, largest = _choice(offered), offered[0]
    if first.score >= _SURE and largest.mask.sum() < 1.3 * first.mask.sum():
        return first
    offered = _subjects(ask(np.concatenate([points, Line.exact(largest.mask).anchors()])))
    return second if offered and (second := _choice(offered)).score >= min(first.score, _SURE) else first


def _subjects(answers: list[Candidate]) -> list[Candidate]:
    """Those that may be a subject, the largest first."""
    possible = [each for each in answers if each.mask.any() and not is_background(each.mask)]
    return sorted(possible, key=lambda each: -np.count_nonzero(each.mask))


def _choice(subjects: list[Candidate]) -> Candidate:
    """The largest firm one. A shaky one tends to be the subject with its shadow or its neighbours."""
    sure = any(each.score >= _SURE and each.stability >= 0.85 for each in subjects)
    return next((each for each in subjects if each.stability >= (0.8 if sure else 0.55)), subjects[0])
