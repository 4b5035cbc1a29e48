"""Checkpoint files: written whole, read without running code, and brought up to date."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from pacsrnet.config.schema import RUN_FORMAT
from pacsrnet.errors import check_format
from pacsrnet.files import write_bytes


def migrate(checkpoint: dict[str, Any]) -> None:
    """Format 1 held `network` and `average` in one state. Format 2 has the layout of `WeightAveraging`."""
    check_format("The checkpoint", checkpoint.get("format"), RUN_FORMAT)
    if checkpoint["format"] == 1:
        state, step = checkpoint["state_dict"], checkpoint["global_step"]
        trained = {name: value for name, value in state.items() if name.startswith("network.")}
        checkpoint["current_model_state"] = trained
        checkpoint["state_dict"] = {name: state[name.replace("network.", "average.", 1)] for name in trained}
        checkpoint["averaging_state"] = {"n_averaged": torch.tensor(step)}
        checkpoint["callbacks"] = {"MovingAverage": {"latest_update_step": step}}
        checkpoint["format"] = 2


class RunCheckpointIO(TorchCheckpointIO):
    """For a run whose steps are each `passes` of Lightning's batches."""

    def __init__(self, passes: int) -> None:
        super().__init__()
        self.passes = passes

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Lightning's own writer goes through the temporary folder, and a move between disks is not atomic."""
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_bytes(Path(path), buffer.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Restate Lightning's counts from the step, since the passes per step may have changed."""
        checkpoint = torch.load(path, "cpu", weights_only=True)
        loop, step = checkpoint["loops"]["fit_loop"], checkpoint["global_step"]
        for name, count in (("batch_progress", step * self.passes), ("val_loop.batch_progress", 0)):
            counts = dict.fromkeys(("ready", "started", "processed", "completed"), count)
            loop[f"epoch_loop.{name}"] = {"total": counts, "current": dict(counts), "is_last_batch": False}
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
        return checkpoint
