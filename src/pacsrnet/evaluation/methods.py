"""What gets scored: the network alone, as in the paper, or the pipeline that users get."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from pacsrnet.data.sample import Sample
from pacsrnet.evaluation import metrics
from pacsrnet.evaluation.evaluator import Answer, Question, batches, stacked
from pacsrnet.models.folding import folded
from pacsrnet.models.pacsrnet import Output, PACSRNet
from pacsrnet.models.weights import Weights
from pacsrnet.pictures.view import View
from pacsrnet.prompts.encode import CHANNELS, encode
from pacsrnet.prompts.kinds import ShadowMask

if TYPE_CHECKING:
    from pacsrnet.inference.remover import Session, ShadowRemover


@dataclass(frozen=True)
class NetworkAlone:
    """Pictures with subjects are resized whole to the weights' working size. Others run at their own size, or at
    the removal network's `test_size`.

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
        side = self.weights.usage.size if sample.subjects else self.weights.network.test_size
        return View(0, 0, width, height, side or width, side or height)

    @torch.no_grad()
    def run(self, asked: Sequence[Question]) -> tuple[Tensor, Tensor, Output]:
        """The photos, what the network saw of them, and its output. All have one size, and a true mask or none."""
        view, device = self._view(asked[0].sample), self.device
        photos = stacked((question.sample.image for question in asked), device) / 255
        seen = metrics.resize(photos, view.rows, view.columns).clamp(0, 1)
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
        if self.native or seen.shape[2:] != (metrics.SIZE, metrics.SIZE):
            # Scored at another size than it ran at, only the change is resized: the photo is not blurred.
            images = photos + metrics.resize(images - seen, *size)
        pictures = (images * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        masks = F.interpolate(output.mask.float(), size, mode="bilinear")[:, 0]
        prompted, mask_free = asked[0].row != "true_mask", not self._network.takes
        return [
            Answer("no_mask" if mask_free else question.row, question.sample, picture, mask if prompted else None)
            for question, picture, mask in zip(asked, pictures, masks, strict=True)
        ]


@dataclass(frozen=True)
class WithPipeline:
    """`ShadowRemover`, with its zoom, segmenter and lifting."""

    remover: "ShadowRemover"
    scored = "pipeline"

    @classmethod
    def of(cls, weights: Weights, segmenter: bool) -> "WithPipeline":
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


class Cost(NamedTuple):
    parameters: int
    macs: int | None
    """Multiply-accumulates of convolutions, linear layers and attention. None if the network refuses the size."""


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query, key, value)


_UNCOUNTED = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}


@torch.no_grad()
def cost(network: PACSRNet, side: int = metrics.SIZE) -> Cost:
    """Of one picture with a given mask, from a real pass in evaluation mode: every step of a sampler counts."""
    parameters, device = sum(p.numel() for p in network.parameters()), next(network.parameters()).device
    image, prompt, mask = (torch.full((1, depth, side, side), 0.5, device=device) for depth in (3, CHANNELS, 1))
    training, fused = network.training, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # The counter cannot see into it.
    try:
        with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
            network.eval()(image, prompt, mask)
    except (RuntimeError, ValueError, AssertionError):
        return Cost(parameters, None)
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        network.train(training)
    return Cost(parameters, counter.get_total_flops() // 2)
