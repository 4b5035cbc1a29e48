"""Which device to run on, given that a GPU can be present and yet beyond the installed torch."""

import logging
import re
import warnings

import torch

from pacsrnet.errors import InputError

log = logging.getLogger(__name__)


def gpu_problem(index: int = 0) -> str | None:
    """Why torch cannot drive a GPU that it counts, and what to install. None if it can, or if there is no GPU."""
    if index >= torch.cuda.device_count():
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Torch's own account of what is diagnosed here.
            major, minor = torch.cuda.get_device_capability(index)
        built = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"(?:sm|te)_(\d+)", name)]
        if not built or 10 * major + minor >= min(built):
            return None
        cause = f"it has compute capability {major}.{minor}, and this build starts at {min(built) / 10}"
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0].strip()
    return (
        f"torch {torch.__version__} cannot drive this machine's GPU: {cause}. The CUDA 12.6 build takes older GPUs and "
        "drivers: pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"
    )


def choose_device(name: str | None = None) -> torch.device:
    """The named device. By default, a GPU if torch can drive it, or else the CPU."""
    if name in (None, "auto"):
        if problem := gpu_problem():
            log.warning("Using the CPU, because %s", problem)
        return torch.device("cuda" if torch.cuda.device_count() and not problem else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", str(name)):
        raise InputError(f"Unknown device '{name}'. Choose from: cpu, cuda, cuda:N, mps.")
    device = torch.device(str(name))
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[device.type]
    if (device.index or 0) >= count:
        raise InputError(f"There is no device '{name}': torch finds {count} of that kind. Use --device cpu.")
    if device.type == "cuda" and (problem := gpu_problem(device.index or 0)):
        raise InputError(problem)
    return device
