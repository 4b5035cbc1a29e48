"""What gets scored: the network alone, as in the paper, or the pipeline that users get."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from pacsrnet.data.sample import Sample
from pacsrnet.data.shadow_parts import one_shadow
from pacsrnet.evaluation import protocol
from pacsrnet.evaluation.evaluator import Answer
from pacsrnet.inference.remover import ShadowRemover
from pacsrnet.models.pacsrnet import Output
from pacsrnet.models.weights import Weights
from pacsrnet.prompts.draw import deepest_point, exact_prompt
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import SUBJECT_KINDS, AllShadows, Dot, Prompt, ShadowMask
from pacsrnet.prompts.view import View

CLICK_ERRORS = (1, 2, 4, 8)
"""How far imprecise clicks land from the exact dot, in percent of the picture's longer side."""


@dataclass(frozen=True, eq=False)
class Question:
    row: str
    sample: Sample
    prompt: Prompt


def questions(sample: Sample, kinds: Sequence[str]) -> Iterator[Question]:
    """The `true_mask` row, then the evaluation prompt of each of `kinds` that the sample has a target for."""
    guide: Prompt = ShadowMask(sample.shadow)
    if sample.subjects and "subject" in kinds:
        guide = exact_prompt("subject", sample.subjects[0])
    elif not sample.subjects and "all_shadows" in kinds:
        guide = AllShadows()
    yield Question("true_mask", sample, guide)
    for kind in SUBJECT_KINDS if sample.subjects else ():
        if kind in kinds:
            yield Question(kind, sample, exact_prompt(kind, sample.subjects[0]))
    if "all_shadows" in kinds and not sample.subjects:
        yield Question("all_shadows", sample, AllShadows())
    if "shadow_dot" in kinds and sample.shadow.any():
        single = sample if sample.subjects else one_shadow(sample)
        yield Question("shadow_dot", single, exact_prompt("shadow_dot", single.shadow))


def imprecise_clicks(sample: Sample) -> Iterator[Question]:
    """The exact dot moved in a direction that the sample's name fixes. Far ones often miss the subject."""
    (x, y), (height, width) = deepest_point(sample.subjects[0]), sample.shadow.shape
    angle = np.random.default_rng(zlib.crc32(ascii(sample.name).encode())).uniform(0, 2 * np.pi)
    for percent in CLICK_ERRORS:
        reach = max(height, width) * percent / 100
        moved = np.clip([x + reach * np.cos(angle), y + reach * np.sin(angle)], 0, [width - 1, height - 1])
        yield Question(str(percent), sample, Dot(*moved.tolist()))


class Method(Protocol):
    @property
    def weights(self) -> Weights: ...

    def answer(self, asked: Sequence[Question]) -> list[Answer]:
        """Answer questions about one picture."""


@dataclass(frozen=True)
class NetworkAlone:
    """Pictures with subjects are resized whole to the weights' working size. Others run at their own size."""

    weights: Weights
    native: bool = False

    @torch.no_grad()
    def run(self, asked: Sequence[Question]) -> tuple[Tensor, Output]:
        """The picture as the network saw it, and the network's output for each question."""
        network, sample = self.weights.network, asked[0].sample
        height, width = sample.shadow.shape
        view = View(0, 0, width, height, *((self.weights.usage.size,) * 2 if sample.subjects else (width, height)))
        device = next(network.parameters()).device
        image = torch.tensor(sample.image, device=device).permute(2, 0, 1)[None] / 255
        with torch.autocast(device.type, enabled=False):
            image = protocol.resize(image, view.rows, view.columns).clamp(0, 1)
        planes = np.stack([encode([view.prompt(question.prompt)], view.rows, view.columns) for question in asked])
        shadow = torch.tensor(view.mask(sample.shadow), device=device).expand(len(asked), 1, -1, -1)
        given = torch.tensor([question.row == "true_mask" for question in asked], device=device)
        return image, network(image.expand(len(asked), -1, -1, -1), torch.tensor(planes, device=device), shadow, given)

    def answer(self, asked: Sequence[Question]) -> list[Answer]:
        seen, output = self.run(asked)
        height, width = asked[0].sample.shadow.shape
        images = output.image.clamp(0, 1)
        if self.native or seen.shape[2:] != (protocol.SIZE, protocol.SIZE):
            # Scored at another size than it ran at, only the change is resized: the photo is not blurred.
            with torch.autocast(seen.device.type, enabled=False):
                change = protocol.resize(images - seen, height, width)
            images = torch.tensor(asked[0].sample.image, device=seen.device).permute(2, 0, 1) / 255 + change
        pictures = (images * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return [
            Answer(q.row, q.sample, picture, None if q.row == "true_mask" else cv2.resize(mask, (width, height)))
            for q, picture, mask in zip(asked, pictures, output.mask[:, 0].cpu().numpy(), strict=True)
        ]


@dataclass(frozen=True)
class Pipeline:
    """`ShadowRemover`, with its zoom, segmenter and lifting."""

    remover: ShadowRemover

    @property
    def weights(self) -> Weights:
        return self.remover.weights

    def answer(self, asked: Sequence[Question]) -> list[Answer]:
        session, answers = self.remover.open(asked[0].sample.image), []
        for question in asked:
            sample, given = question.sample, question.row == "true_mask"
            if given and not sample.shadow.any():
                answers.append(Answer(question.row, sample, sample.image))
                continue
            result = session.predict(ShadowMask(sample.shadow) if given else question.prompt)
            answers.append(Answer(question.row, sample, result.image, None if given else result.mask))
        return answers
