"""The network as an ONNX file."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pacsrnet.errors import RunError
from pacsrnet.files import atomic
from pacsrnet.models.folding import folded
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Weights
from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import Dot


class _Exported(nn.Module):
    """Takes the picture and the encoded prompt, or for the removal module alone the shadow mask."""

    def __init__(self, network: PACSRNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, prompt: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(image, prompt, None if self.network.config.prompt_aware else prompt)
        return output.image.clamp(0, 1), output.mask.clamp(0, 1)


def export_onnx(weights: Weights, path: Path, width: int, height: int) -> float:
    """Write the file if onnxruntime agrees with torch on a trial picture. Returns their largest difference."""
    import onnxruntime

    model, prompted = _Exported(folded(weights.network)).eval(), weights.network.config.prompt_aware
    image = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    planes = torch.from_numpy(encode([Dot(width / 2, height / 2)], height, width))[None]
    inputs = {"image": image, "prompt": planes} if prompted else {"image": image, "shadow": planes[:, :1].clone()}
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with atomic(path) as scratch, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        arguments = tuple(inputs.values())
        names = {"input_names": list(inputs), "output_names": ["result", "mask"]}
        program = torch.onnx.export(model, arguments, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # Stack traces, with this machine's paths.
        program.save(scratch, external_data=False)
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        theirs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        difference = max(float(np.abs(a - b.numpy()).max()) for a, b in zip(theirs, model(*arguments), strict=True))
        if not difference < 1e-2:
            raise RunError(f"onnxruntime differs from torch by {difference:.1e}, so nothing was written.")
    return difference
