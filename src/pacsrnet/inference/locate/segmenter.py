"""Turning a dot or a line into a subject mask with a pretrained SAM 2.1."""

import logging
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import cv2
import numpy as np
import torch

from pacsrnet.errors import InputError
from pacsrnet.inference.locate.subjects import Candidate, Segment, whole_subject
from pacsrnet.pictures.regions import pieces_under
from pacsrnet.pictures.view import View

log = logging.getLogger(__name__)

NAME = "facebook/sam2.1-hiera-tiny"
_FILES = ("config.json", "model.safetensors")
_WITHOUT = "Or use --no-segmenter (in Python, segmenter=False), which needs no download."
_SIDE = 1024
_CHOOSING = 512
"""The side of the square on which its answers are compared."""
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class DownloadError(InputError):
    """The segmenter could not be fetched or loaded. It is no fault of the photo at hand."""

    @classmethod
    def of(cls, what: str, error: BaseException, remedy: str) -> "DownloadError":
        while error.__cause__:  # The first failure, under the libraries' guesses at what it means.
            error = error.__cause__
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        return cls(f"{what}: {cause}.\n{remedy} {_WITHOUT}")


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

    def load(self) -> None:
        """Load it now, and download it if need be."""
        _ = self._model

    @cached_property
    def _model(self) -> Any:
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
        embedding = self._model.get_image_embeddings(torch.from_numpy(image).permute(2, 0, 1)[None].to(self.device))
        return partial(self._subject, embedding, View(0, 0, width, height, _CHOOSING, _CHOOSING))

    @torch.inference_mode()
    def _subject(self, embedding: Any, view: View, points: np.ndarray) -> np.ndarray | None:
        chosen = whole_subject(partial(self._candidates, embedding), np.array([view.point(*each) for each in points]))
        if chosen is None:
            return None
        smooth = cv2.GaussianBlur(chosen.mask.view(np.uint8) * np.uint8(255), (3, 3), 0.6)
        mask = cv2.resize(smooth, (view.width, view.height)) >= 128
        return mask if mask.any() else None

    def _candidates(self, embedding: Any, points: np.ndarray) -> list[Candidate]:
        """Its three answers, each cut to its pieces under the points."""
        clicks = torch.tensor((points + 0.5) * _SIDE / _CHOOSING - 0.5, dtype=torch.float32, device=self.device)
        labels = torch.ones(1, 1, len(clicks), dtype=torch.long, device=self.device)
        output = self._model(
            image_embeddings=embedding, input_points=clicks[None, None], input_labels=labels, multimask_output=True
        )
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
