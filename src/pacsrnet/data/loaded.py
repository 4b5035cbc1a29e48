"""Examples as they travel from a loader worker to the device: the same content as a `Batch`, in few bytes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pacsrnet.data.batch import Batch
from pacsrnet.data.sample import Sample
from pacsrnet.prompts.encode import NEARNESS, encode
from pacsrnet.prompts.kinds import Prompt


class Loaded(NamedTuple):
    """One example, or a batch of them with a leading axis. Fields that `Batch` has too mean the same."""

    layers: Tensor
    """H x W x C uint8: what the stream makes the photo and the target from."""
    settings: Tensor
    """The numbers that it needs for that, if any."""
    bits: Tensor
    """H x W uint8. From the lowest bit: the prompt's planes of marks, `shadow`, `all_shadows` and `subjects`."""
    fields: Tensor
    """The prompt's other planes."""
    given_mask: Tensor
    """H x W uint8."""
    knows_all_shadows: Tensor
    knows_subjects: Tensor
    use_true_mask: Tensor
    relit: Tensor
    seed: Tensor

    def unpacked(self, image: Tensor, target: Tensor) -> Batch:
        """The batch with these pictures."""
        places = torch.arange(NEARNESS + 3, dtype=torch.uint8, device=self.bits.device)
        marks, shadow, all_shadows, subjects = (self.bits[:, None] >> places[:, None, None] & 1).split(
            [NEARNESS, 1, 1, 1], dim=1
        )
        return Batch(
            image=image,
            target=target,
            prompt=torch.cat([marks.float(), self.fields.float()], dim=1),
            shadow=shadow.bool(),
            all_shadows=all_shadows.bool(),
            subjects=subjects.bool(),
            knows_all_shadows=self.knows_all_shadows,
            knows_subjects=self.knows_subjects,
            given_mask=self.given_mask[:, None] / 255,
            use_true_mask=self.use_true_mask,
            relit=self.relit,
            seed=self.seed,
        )

    def planes(self) -> Tensor:
        """The layers as B x C x H x W, in [0, 1]."""
        return self.layers.permute(0, 3, 1, 2).contiguous() / 255


def packed(
    sample: Sample,
    layers: np.ndarray,
    prompts: Sequence[Prompt],
    given_mask: np.ndarray,
    rng: np.random.Generator,
    *,
    knows_subjects: bool,
    use_true_mask: bool,
    relit: bool,
) -> Loaded:
    """An example with the masks of `sample`. `given_mask` is in [0, 1]."""
    nothing = np.zeros_like(sample.shadow)
    others = nothing if sample.other_shadows is None else sample.other_shadows
    planes = encode(prompts, *nothing.shape)
    masks = [*(planes[:NEARNESS] > 0), sample.shadow, sample.shadow | others, np.any([nothing, *sample.subjects], 0)]
    return Loaded(
        layers=torch.from_numpy(layers),
        settings=torch.empty(0),
        bits=torch.from_numpy(sum(mask.view(np.uint8) * np.uint8(1 << place) for place, mask in enumerate(masks))),
        fields=torch.from_numpy(planes[NEARNESS:]),
        given_mask=torch.from_numpy((given_mask * np.float32(255)).astype(np.uint8)),
        knows_all_shadows=torch.tensor(sample.other_shadows is not None or not sample.subjects),
        knows_subjects=torch.tensor(knows_subjects),
        use_true_mask=torch.tensor(use_true_mask),
        relit=torch.tensor(relit),
        seed=torch.tensor(int(rng.integers(1, 2**31))),
    )
