"""Turning a dot or a line into a subject mask with a pretrained SAM 2.1."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from pacsrnet.errors import InputError
from pacsrnet.prompts.draw import deepest_path
from pacsrnet.prompts.kinds import Dot, Line, SubjectMask
from pacsrnet.prompts.view import View

log = logging.getLogger(__name__)

NAME = "facebook/sam2.1-hiera-tiny"
_SIDE = 1024
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_LARGEST_SHARE = 0.6
_SURE = 0.9


class DownloadError(InputError):
    """The segmenter could not be had. It is no fault of the photo at hand."""


class Candidate(NamedTuple):
    mask: np.ndarray
    score: float
    """SAM's own estimate of the mask's IoU. It favours parts, such as a shirt."""
    stability: float
    """The share of the mask that stays when its threshold goes from a logit of -1 to 1."""

    @classmethod
    def under(cls, points: np.ndarray, logits: np.ndarray, score: float) -> "Candidate":
        """One of SAM's answers, cut to its pieces under the points (N x 2, as x and y)."""
        x, y = np.clip(points.round().astype(int), 0, np.array(logits.shape[::-1]) - 1).T
        count, pieces = cv2.connectedComponents((logits > 0).view(np.uint8))
        touched = np.zeros(count, bool)
        touched[pieces[y, x]] = True
        touched[0] = False
        return cls(touched[pieces.astype(np.intp)], score, float((logits > 1).sum() / max(1, (logits > -1).sum())))


def choose(candidates: list[Candidate]) -> Candidate | None:
    """The largest that is not most of the picture.

    A shaky one gives way to a firm one, because it tends to be the subject with its shadow or its neighbours.
    """
    possible = [each for each in candidates if 0 < each.mask.mean() < _LARGEST_SHARE]
    sure = any(each.score >= _SURE and each.stability >= 0.85 for each in possible)
    firm = [each for each in possible if each.stability >= (0.8 if sure else 0.55)]
    return max(firm or possible, key=lambda each: each.mask.sum(), default=None)


def whole_subject(ask: Callable[[np.ndarray], list[Candidate]], points: np.ndarray) -> Candidate | None:
    """SAM's subject under the points. If it is unsure, it is asked again with more points along that first answer."""
    first = choose(ask(points))
    if first is None or first.score >= _SURE:
        return first
    second = choose(ask(np.concatenate([points, _along(deepest_path(first.mask))])))
    return second if second is not None and second.score > first.score else first


class Segmenter:
    def __init__(self, name: str, device: torch.device) -> None:
        """`name` is a model on huggingface.co, or a folder with one. It is loaded at first use."""
        self.name, self.device = name, device

    @cached_property
    def _model(self) -> Any:
        import transformers  # Slow to import, and not needed for the other prompts.

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        load = transformers.Sam2Model.from_pretrained
        try:
            model = load(self.name, use_safetensors=True, local_files_only=True)
            log.info("Finding the subject with %s.", self.name)
        except OSError:
            log.warning(
                "Downloading the segmenter %s (about 150 MB, once). --no-segmenter works without it.", self.name
            )
            try:
                model = load(self.name, use_safetensors=True)
            except Exception as error:  # The hub's client has many of its own.
                raise DownloadError(
                    f"The download of the segmenter {self.name} failed: {str(error).splitlines()[0][:200]}\n"
                    "Try again online, or use --no-segmenter (in Python, segmenter=False), which needs no download."
                ) from error
        return model.to(self.device).eval()

    @torch.inference_mode()
    def embed(self, pixels: np.ndarray) -> Any:
        """The slow part, which depends on the photo alone."""
        image = (_view(pixels.shape).picture(pixels) - _MEAN) / _DEVIATION
        return self._model.get_image_embeddings(torch.from_numpy(image).permute(2, 0, 1)[None].to(self.device))

    @torch.inference_mode()
    def subject(self, embedding: Any, prompt: Dot | Line, shape: tuple[int, ...]) -> SubjectMask | None:
        """The subject under the prompt, or None if SAM offers nothing that could be one."""
        view = _view(shape)
        marks = [(prompt.x, prompt.y)] if isinstance(prompt, Dot) else _along(np.array(prompt.points))
        points = np.array([view.point(x, y) for x, y in marks])
        chosen = whole_subject(partial(self._candidates, embedding), points)
        if chosen is None:
            return None
        mask = cv2.resize(chosen.mask.view(np.uint8) * np.uint8(255), (shape[1], shape[0])) >= 128
        return SubjectMask(mask) if mask.any() else None

    def _candidates(self, embedding: Any, points: np.ndarray) -> list[Candidate]:
        clicks = torch.tensor(points, dtype=torch.float32, device=self.device)[None, None]
        labels = torch.ones(clicks.shape[:3], dtype=torch.long, device=self.device)
        output = self._model(
            image_embeddings=embedding, input_points=clicks, input_labels=labels, multimask_output=True
        )
        outputs = zip(output.pred_masks[0, 0].float().cpu().numpy(), output.iou_scores[0, 0].tolist(), strict=True)
        return [Candidate.under(points, cv2.resize(logits, (_SIDE, _SIDE)), score) for logits, score in outputs]


def _view(shape: tuple[int, ...]) -> View:
    return View(0, 0, shape[1], shape[0], _SIDE, _SIDE)


def _along(path: np.ndarray) -> np.ndarray:
    """Three points along a line, short of its ends, which often overshoot the subject."""
    along = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
    return np.stack([np.interp(np.array([0.2, 0.5, 0.8]) * along[-1], along, axis) for axis in path.T], axis=1)
