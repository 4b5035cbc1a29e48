"""The weights file: tensors, the network's shape and how to use it, in one safetensors file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from pacsrnet.errors import InputError, check_format
from pacsrnet.files import write_bytes
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet

FORMAT = 1
SHIPPED = Path(__file__).parents[1] / "weights" / "pacsrnet.safetensors"


@dataclass(frozen=True)
class Usage:
    """What training prepared the network for."""

    prompts: list[str]
    """The prompt kinds it was trained on. A given shadow mask always works."""
    size: int
    """Its working size: it runs on about size x size pixels."""
    zoom: int = 0
    """If not 0, it expects a view in which the subject spans about this many pixels."""


@dataclass
class Weights:
    network: PACSRNet
    usage: Usage
    origin: dict[str, Any] = field(default_factory=dict)
    """Where the weights came from: the run, its data, the step and its validation score."""

    def save(self, path: Path, dtype: torch.dtype = torch.float32) -> None:
        tensors = {name: value.to("cpu", dtype).contiguous() for name, value in self.network.state_dict().items()}
        header = {
            "format": FORMAT,
            "model": asdict(self.network.config),
            "usage": asdict(self.usage),
            "origin": self.origin,
        }
        write_bytes(path, save(tensors, {"pacsrnet": json.dumps(header)}))


def weights_file(source: str | Path | None) -> Path:
    """The file that `source` means: itself, a run folder's weights, or for None the shipped ones."""
    path = SHIPPED if source is None else Path(source)
    inside = (path / "model.safetensors", path / "checkpoints" / "best.safetensors")
    for candidate in inside if path.is_dir() else (path,):
        if candidate.is_file():
            return candidate
    raise InputError(f"No weights at {path}. Name a model.safetensors file, or the run folder that holds one.")


def load_weights(source: str | Path | None = None, trust: Sequence[str] = ()) -> Weights:
    """Load a weights file or run folder, on the CPU and in evaluation mode. No code in the file can run."""
    path = weights_file(source)
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["pacsrnet"])
            check_format(str(path), header["format"], FORMAT)
            with torch.random.fork_rng(devices=[]):  # Leave the caller's random numbers alone.
                network = PACSRNet(ModelConfig(**header["model"]))
            network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            return Weights(network.eval(), Usage(**header["usage"]), header["origin"])
    except (SafetensorError, KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a pacsrnet weights file ({type(error).__name__}: {str(error)[:200]}). "
            "Use a run's model.safetensors."
        ) from error
