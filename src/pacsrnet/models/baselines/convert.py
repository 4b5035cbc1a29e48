"""From a baseline's released checkpoint to our weights."""

import hashlib
import pickle
import warnings
from pathlib import Path

import torch
from torch import Tensor

from pacsrnet.errors import InputError, listed, unknown
from pacsrnet.files import refuse_overwrite
from pacsrnet.models.baselines.released import RELEASES
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights, read_weights, require_finite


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
    release = RELEASES[method]
    mismatch = f"{path} is not a checkpoint of the released {release.network.__name__}"
    theirs = read_tensors(path)
    try:
        tensors = release.renamed(theirs)
        arguments = release.arguments(tensors)
    except (LookupError, ValueError) as error:
        raise InputError(f"{mismatch}: its tensors have other names.") from error

    removal = {"_target_": f"{release.network.__module__}.{release.network.__name__}", **arguments}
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
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Weights(network.eval(), Usage([], 256), {"name": method, "converted_from": path.name, "sha256": digest})


def write_converted(method: str, checkpoint: Path, output: Path) -> None:
    """An earlier conversion of the same checkpoint may be replaced, but no other file."""
    weights = convert(method, checkpoint)
    refuse_overwrite(
        output, "Name another file with -o.", lambda path: read_weights(path)[0]["origin"] == weights.origin
    )
    weights.save(output)
