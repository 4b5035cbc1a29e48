"""From the checkpoints that each baseline's own code writes to our weights."""

import hashlib
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from pacsrnet.errors import InputError, listed, unknown
from pacsrnet.files import read_text
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights, require_finite

RELEASES: dict[str, dict[str, Any]] = yaml.safe_load(read_text(Path(__file__).with_name("releases.yaml")))


def _renamed(release: Mapping[str, Any], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    ours = {}
    for name, tensor in tensors.items():
        name = name.removeprefix("module.")  # From DataParallel.
        if not re.match(release.get("unused", "$^"), name):
            for pattern, replacement in release["renames"].items():
                name = re.sub(pattern, replacement, name)
            ours[name] = tensor
    return ours


def _arguments(method: str, tensors: dict[str, Tensor]) -> dict[str, int]:
    """The network's, read from the renamed tensors."""
    if method == "bmnet":
        last = max(int(name.split(".")[1]) for name in tensors if name.startswith("couplings."))
        return {"couplings": last + 1, "frozen_colours": True}
    arguments = {"width": len(tensors[RELEASES[method]["width"]])}
    if method == "shadowformer":
        arguments["window"] = round(len(tensors["middle.0.attention.position_bias"]) ** 0.5 + 1) // 2
    return arguments


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The state dict in a checkpoint. The restricted reader builds only tensors and plain containers."""
    if not path.is_file():
        raise InputError(f"No checkpoint at {path}.")
    try:
        with warnings.catch_warnings(action="ignore"):  # About the pickle protocol of files that are then refused.
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a checkpoint of plain tensors. It is another kind of file, or opening it would run code. "
            "If you trust it, save its state dict alone with torch.save, and convert that."
        ) from error
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise InputError(f"{path} is damaged, or is not a PyTorch checkpoint ({type(error).__name__}).") from error
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("generator", content))
    if not isinstance(content, dict) or not all(type(k) is str and isinstance(v, Tensor) for k, v in content.items()):
        raise InputError(f"{path} holds no state dict. Name the network's file, not the optimiser's.")
    return content


def convert(method: str, path: Path) -> Weights:
    """Every tensor of the checkpoint must have its place in the network, and every place its tensor."""
    if method not in RELEASES:
        raise unknown("method", method, RELEASES)
    release, theirs = RELEASES[method], read_tensors(path)
    mismatch = f"{path} is not a checkpoint of the released {release['network']}"
    try:
        tensors = _renamed(release, theirs)
        arguments = _arguments(method, tensors)
    except (LookupError, ValueError) as error:
        raise InputError(f"{mismatch}: its tensors have other names.") from error

    removal = {"_target_": f"{__package__}.{method}.{release['network']}", **arguments}
    network = PACSRNet(ModelConfig(prompt_aware=False, removal=removal))
    shapes = {name: tensor.shape for name, tensor in network.removal.state_dict().items()}
    for name in shapes.keys() & tensors.keys():
        if tensors[name].ndim == 2 and len(shapes[name]) == 4:  # Our linear layers are 1x1 convolutions.
            tensors[name] = tensors[name][:, :, None, None]
    faults = [f"{name} is missing" for name in shapes if name not in tensors]
    faults += [f"{name} does not fit" for name, tensor in tensors.items() if tensor.shape != shapes.get(name)]
    if faults:
        raise InputError(f"{mismatch}:{listed(faults, 4)}")
    network.removal.load_state_dict(tensors)
    require_finite(network, path)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Weights(network.eval(), Usage([], 256), {"name": method, "converted_from": path.name, "sha256": digest})


def released(model: ModelConfig, path: Path) -> Weights | None:
    """The weights in a file from a baseline's own code. None if the file is ours, or the network is no baseline."""
    method = model.baseline.lower()
    return convert(method, path) if method and path.suffix not in (".safetensors", ".ckpt") else None
