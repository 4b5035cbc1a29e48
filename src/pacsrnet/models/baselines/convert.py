"""From the checkpoints that each baseline's own code writes to our weights."""

import hashlib
import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pacsrnet.errors import InputError, listed, unknown
from pacsrnet.files import refuse_overwrite
from pacsrnet.models.baselines.bmnet import BMNet
from pacsrnet.models.baselines.homoformer import HomoFormer
from pacsrnet.models.baselines.inpaint4shadow import Inpaint4Shadow
from pacsrnet.models.baselines.shadowdiffusion import ShadowDiffusion
from pacsrnet.models.baselines.shadowformer import ShadowFormer
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights, read_weights, require_finite


class Release(NamedTuple):
    network: type[nn.Module]
    arguments: Callable[[dict[str, Tensor]], dict[str, int]]
    """The network's arguments, read from the renamed tensors."""
    renames: Mapping[str, str | Callable[[re.Match[str]], str]]
    """Regular expressions and their replacements, applied in order to each tensor's name."""
    unused: str = "$^"
    """Matches the names of tensors that the released network never reads, or that ours works out itself."""

    def renamed(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        ours = {}
        for name, tensor in tensors.items():
            name = name.removeprefix("module.")  # From DataParallel.
            if not re.match(self.unused, name):
                for pattern, replacement in self.renames.items():
                    name = re.sub(pattern, replacement, name)
                ours[name] = tensor
        return ours


_UFORMER = {
    r"^input_proj\.proj\.0": "stem",
    r"^output_proj\.proj\.0": "head",
    r"^(en|de)coderlayer_(\d)\.blocks": r"\1coder.\2",
    r"^conv\.blocks": "middle",
    r"^dowsample_(\d)\.conv\.0": r"down.\1",
    r"^upsample_(\d)\.deconv\.0": r"up.\1",
    r"attn\.qkv\.to_q": "attention.query",
    r"attn\.qkv\.to_kv": "attention.key_value",
    r"attn\.proj": "attention.project",
}

RELEASES = {
    "bmnet": Release(
        BMNet,
        lambda tensors: {
            "couplings": 1 + max(int(name.split(".")[1]) for name in tensors if name.startswith("couplings.")),
            "frozen_colours": True,
        },
        {
            r"^CG(\d)": lambda m: ("stem", "head", "reverse_stem", "reverse_head")[int(m[1])],
            r"^condition\.convpre": "colours.encoder.0.0",
            r"^condition\.conv(\d)": lambda m: f"colours.encoder.{int(m[1]) - 1}.1",
            r"^condition\.down(\d)": r"colours.encoder.\1.0",
            r"^condition\.Global": "colours.context",
            r"^condition\.context_g": "colours.middle",
            r"^condition\.merge(\d)": lambda m: f"colours.decoder.{2 - int(m[1])}",
            r"^condition\.context(\d)": lambda m: f"colours.decoder.{2 - int(m[1])}.3",
            r"^condition\.conv_last": "colours.head",
            r"^operations\.(\d+)\.shadowpre": r"guides.\1",
            r"^operations\.(\d+)\.shadowpro\.process": r"guides.\1.2",
            r"^operations\.(\d+)\.shadowpro\.Attention\.0": r"guides.\1.3",
            r"^operations\.(\d+)\.s1": r"couplings.\1.from_first",
            r"^operations\.(\d+)\.s2": r"couplings.\1.from_second",
            r"down(\d)": lambda m: f"down.{int(m[1]) - 1}",
            r"op(\d)": lambda m: f"scales.{int(m[1]) - 1}",
            r"conv_?(\d)": lambda m: ("first", "second", "fuse")[int(m[1]) - 1],
            "conv_mul": "factor",
            "conv_add": "offset",
            "conv_du": "gate",
            "process": "body",
            "identity": "skip",
        },
    ),
    "shadowformer": Release(
        ShadowFormer,
        lambda tensors: {
            "width": len(tensors["stem.bias"]),
            "window": round(len(tensors["middle.0.attention.position_bias"]) ** 0.5 + 1) // 2,
        },
        {
            **_UFORMER,
            r"attn\.relative_position_bias_table": "attention.position_bias",
            "norm1": "attention_norm",
            "norm2": "feed_forward_norm",
            r"CAB\.body": "channel_attention.body",
            r"CAB\.CA\.conv_du": "channel_attention.gate",
            r"mlp\.linear1\.0": "expand",
            r"mlp\.dwconv\.0": "local",
            r"mlp\.linear2\.0": "project",
        },
        unused=r".*\.relative_position_index",
    ),
    "shadowdiffusion": Release(
        ShadowDiffusion,
        lambda tensors: {"width": len(tensors["denoiser.encoder.0.bias"])},
        {
            "^denoise_fn": "denoiser",
            r"noise_level_mlp\.(\d)": lambda m: f"time.{int(m[1]) - 1}",
            r"mid\.0\.attn\.out": "attention.project",
            r"mid\.0\.attn": "attention",
            r"downs\.(\d+)(\.conv)?": r"encoder.\1",
            r"mid\.": "middle.",
            r"ups\.(\d+)\.conv": r"decoder.\1.1",
            r"ups\.": "decoder.",
            r"res_block\.block1": "first",
            r"res_block\.block2": "second",
            r"res_block\.noise_func\.noise_func\.0": "time",
            r"res_block\.res_conv": "skip",
            "final_conv": "noise_head",
            r"block\.0": "0",
            r"block\.3": "2",
            r"mask_tail\.fcn": "mask_head",
        },
        unused=r"(betas|\w*alphas_cumprod\w*|posterior_\w+)$",
    ),
    "inpaint4shadow": Release(
        Inpaint4Shadow,
        lambda tensors: {"width": len(tensors["hole_encoder.0.bias"])},
        {
            r"^branch_up\.encoder(\d)\.0": lambda m: f"shadow_encoder.{2 * int(m[1])}",
            r"^branch_down\.encoder(\d)\.0": lambda m: f"hole_encoder.{2 * int(m[1])}",
            r"^branch_down\.middle\.(\d)\.conv_block": r"middle.\1",
            r"^branch_down\.decoder_2\.0": "head",
            r"^branch_down\.decoder_(\d)\.0": lambda m: f"decoder.{2 * int(m[1])}",
            "^kernel_64": "gate",
            "^fuse_64": "fuse",
        },
        unused=r"branch_up\.(middle|decoder)|(fuse|kernel)_256",
    ),
    "homoformer": Release(
        HomoFormer,
        lambda tensors: {"width": len(tensors["stem.bias"])},
        {
            **_UFORMER,
            "norm2": "attention_norm",
            "norm1": "feed_forward_norm",
            r"Pmodule\.linear1": "feed_forward.expand",
            r"Pmodule\.dwconv": "feed_forward.local",
            r"Pmodule\.linear2\.0": "feed_forward.project",
        },
    ),
}
"""In the order of the paper's Table 1."""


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
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Weights(network.eval(), Usage([], 256), {"name": method, "converted_from": path.name, "sha256": digest})


def write_converted(method: str, checkpoint: Path, output: Path) -> None:
    """An earlier conversion of the same checkpoint may be replaced, but no other file."""
    weights = convert(method, checkpoint)
    refuse_overwrite(output, "Name another file with -o.", lambda old: read_weights(old)[0]["origin"] == weights.origin)
    weights.save(output)
