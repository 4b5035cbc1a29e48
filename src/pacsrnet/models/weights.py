"""The weights file: tensors, the network's shape and how to use it, in one safetensors file."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pacsrnet.errors import InputError
from pacsrnet.files import read_json, write_bytes
from pacsrnet.formats import WEIGHTS, check_format, read_checkpoint
from pacsrnet.models.config import ModelConfig, check_size
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.parts import require_trust

SHIPPED = Path(__file__).parents[1] / "weights" / "pacsrnet.safetensors"
LARGEST_SIZE = 2048
"""As for `data.size`."""


@dataclass(frozen=True)
class Usage:
    """What training prepared the network for."""

    prompts: list[str]
    """The prompt kinds it was trained on. A given shadow mask always works."""
    size: int
    """Its working size: it runs on about size x size pixels."""
    zoom: int = 0
    """If not 0, it expects a view in which the subject spans about this many pixels."""

    def check(self) -> None:
        check_size("usage.size", self.size, 1, LARGEST_SIZE)
        check_size("usage.zoom", self.zoom, 0, LARGEST_SIZE)
        if not isinstance(self.prompts, list) or not all(isinstance(kind, str) for kind in self.prompts):
            raise InputError("usage.prompts must be a list of prompt kinds.")


@dataclass
class Weights:
    network: PACSRNet
    usage: Usage
    origin: dict[str, Any] = field(default_factory=dict)
    """Where the weights came from: the run, its data, the step and its validation score."""
    trained_on: list[dict[str, Any]] = field(default_factory=list)
    """Each dataset that trained them or their starting weights, as `data.sample.Seen`. Empty if it is not known."""

    def digest(self) -> str:
        """Of the tensors alone."""
        found = hashlib.sha256()
        for value in self.network.state_dict().values():
            found.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
        return found.hexdigest()[:16]

    def header(self) -> dict[str, Any]:
        model, usage = asdict(self.network.config), asdict(self.usage)
        return {"format": WEIGHTS, "model": model, "usage": usage, "origin": self.origin, "trained_on": self.trained_on}

    def save(self, path: Path, dtype: torch.dtype = torch.float32) -> None:
        tensors = {
            name: value.to("cpu", dtype if value.is_floating_point() else value.dtype, copy=True).contiguous()
            for name, value in self.network.state_dict().items()
        }
        write_bytes(path, save(tensors, {"pacsrnet": json.dumps(self.header())}))


def weights_file(source: str | Path | None) -> Path:
    """The file that `source` means: itself, a run folder's weights, or for None and "shipped" the shipped ones."""
    path = SHIPPED if source is None or (str(source) == "shipped" and not Path(source).exists()) else Path(source)
    inside = (path / "model.safetensors", path / "checkpoints" / "best.safetensors")
    for candidate in inside if path.is_dir() else (path,):
        if candidate.is_file():
            return candidate
    raise InputError(f"No weights at {path}. Name a model.safetensors file, or the run folder that holds one.")


def read_weights(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors of a weights file, or of a checkpoint's averaged network. Nothing is imported."""
    with _explained(path):
        if path.suffix == ".ckpt":
            checkpoint = read_checkpoint(path)
            header, state = checkpoint["weights"], checkpoint["state_dict"]
            tensors = {name.removeprefix("network."): state[name] for name in state if name.startswith("network.")}
        else:
            with safe_open(path, "pt") as file:
                header, tensors = json.loads((file.metadata() or {})["pacsrnet"]), file.get_tensors()
        check_format(path, header, WEIGHTS)
        return header, tensors


def load_weights(source: str | Path | None = None, trust: Sequence[str] = ()) -> Weights:
    """Load a weights file, checkpoint or run folder, on the CPU and in evaluation mode.

    It imports no module but our own networks and those in `trust`, and no code in the file can run.
    """
    path = weights_file(source)
    header, tensors = read_weights(path)
    with _explained(path):
        config, usage = ModelConfig(**header["model"]), Usage(**header["usage"])
        require_trust(config.parts(), trust, path)
        try:
            config.check()
            usage.check()
            if config.least_parameters() > sum(tensor.numel() for tensor in tensors.values()):
                raise ValueError("its header describes a larger network than it holds")
            with torch.random.fork_rng(devices=[]):  # Leave the caller's random numbers alone.
                network = PACSRNet(config)
        except InputError as error:
            raise InputError(f"{path} cannot be used: {error}") from error
        network.load_state_dict(tensors)
        require_finite(network, path)
        # The shipped file cannot take its record in: runs that start from it know it by its bytes.
        record = read_json(SHIPPED.with_name("trained-on.json")) if path.resolve() == SHIPPED.resolve() else header
        return Weights(network.eval(), usage, header["origin"], record.get("trained_on", []))


def require_finite(network: PACSRNet, source: Path) -> None:
    """A buffer may hold infinities, as attention masks do."""
    faulty = [name for name, parameter in network.named_parameters() if not parameter.isfinite().all()]
    faulty += [name for name, buffer in network.named_buffers() if buffer.isnan().any()]
    if faulty:
        raise InputError(
            f"{source} holds NaN or infinite values, first in {faulty[0]}. It is damaged, or its training diverged. "
            "Use an earlier checkpoint, or other weights."
        )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, UnpicklingError, LookupError, TypeError, AttributeError, RuntimeError, ValueError) as e:
        raise InputError(
            f"{path} is damaged, is not a pacsrnet weights file, or does not fit the network's code as it is now "
            f"({type(e).__name__}: {' '.join(str(e).split())[:200]}). Use a run's model.safetensors."
        ) from e
