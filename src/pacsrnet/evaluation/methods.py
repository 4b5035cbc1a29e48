"""What gets scored: the network alone, as in the paper, or the pipeline that users get."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pacsrnet.data.sample import Sample
from pacsrnet.evaluation import protocol
from pacsrnet.evaluation.batches import batches, stacked
from pacsrnet.evaluation.questions import Answer, Question
from pacsrnet.models.folding import folded
from pacsrnet.models.pacsrnet import Output, PACSRNet
from pacsrnet.models.weights import Weights
from pacsrnet.pictures.view import View
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import ShadowMask

if TYPE_CHECKING:
    from pacsrnet.inference.remover import Session, ShadowRemover


@dataclass(frozen=True)
class NetworkAlone:
    """Pictures with subjects are resized whole to the weights' working size. Others run at their own size.

    It folds a copy of the network at first use, so later changes to the weights do not reach it.
    """

    weights: Weights
    native: bool = False
    scored = "network"

    @property
    def device(self) -> torch.device:
        return next(self.weights.network.parameters()).device

    @cached_property
    def _network(self) -> PACSRNet:
        with torch.autocast(self.device.type, enabled=False):
            return folded(self.weights.network)

    def _view(self, sample: Sample) -> View:
        height, width = sample.shadow.shape
        return View(0, 0, width, height, *((self.weights.usage.size,) * 2 if sample.subjects else (width, height)))

    @torch.no_grad()
    def run(self, asked: Sequence[Question]) -> tuple[Tensor, Tensor, Output]:
        """The photos, what the network saw of them, and its output. All have one size, and a true mask or none."""
        view, device = self._view(asked[0].sample), self.device
        photos = stacked((question.sample.image for question in asked), device) / 255
        seen = protocol.resize(photos, view.rows, view.columns).clamp(0, 1)
        planes = np.stack([encode([question.prompt.moved(view)], view.rows, view.columns) for question in asked])
        mask = stacked((view.mask(q.sample.shadow) for q in asked), device) if asked[0].row == "true_mask" else None
        return photos, seen, self._network(seen, torch.from_numpy(planes).to(device, non_blocking=True), mask)

    def answer(self, asked: Sequence[Question]) -> list[Answer]:
        alike, answers = defaultdict(list), dict[Question, Answer]()
        for question in asked:
            alike[self._view(question.sample), question.row == "true_mask"].append(question)
        for group in alike.values():
            for batch in batches(group, self._pixels, self.device):
                answers.update(zip(batch, self._answer_batch(batch), strict=True))
        return [answers[question] for question in asked]

    def _pixels(self, question: Question) -> int:
        view = self._view(question.sample)
        return max(view.rows * view.columns, view.height * view.width // 4)  # A photo only passes through.

    def _answer_batch(self, asked: Sequence[Question]) -> list[Answer]:
        photos, seen, output = self.run(asked)
        images, size = output.image.float().clamp(0, 1), photos.shape[2:]
        if self.native or seen.shape[2:] != (protocol.SIZE, protocol.SIZE):
            # Scored at another size than it ran at, only the change is resized: the photo is not blurred.
            images = photos + protocol.resize(images - seen, *size)
        pictures = (images * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        masks = F.interpolate(output.mask.float(), size, mode="bilinear")[:, 0]
        return [
            Answer(question.row, question.sample, picture, None if question.row == "true_mask" else mask)
            for question, picture, mask in zip(asked, pictures, masks, strict=True)
        ]


@dataclass(frozen=True)
class Pipeline:
    """`ShadowRemover`, with its zoom, segmenter and lifting."""

    remover: "ShadowRemover"
    scored = "pipeline"

    @classmethod
    def of(cls, weights: Weights, segmenter: bool) -> "Pipeline":
        from pacsrnet.inference.remover import ShadowRemover  # The network alone needs no photo codecs.

        return cls(ShadowRemover(weights, segmenter=segmenter))

    @property
    def weights(self) -> Weights:
        return self.remover.weights

    def answer(self, asked: Sequence[Question]) -> list[Answer]:
        answers, opened = [], dict[int, "Session"]()  # The segmenter reads each photo once.
        for question in asked:
            sample, given = question.sample, question.row == "true_mask"
            if given and not sample.shadow.any():
                answers.append(Answer(question.row, sample, sample.image))
                continue
            if id(sample.image) not in opened:
                opened[id(sample.image)] = self.remover.open(sample.image)
            result = opened[id(sample.image)].predict(ShadowMask(sample.shadow) if given else question.prompt)
            answers.append(Answer(question.row, sample, result.image, None if given else result.mask))
        return answers
