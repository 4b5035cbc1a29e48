"""What a batch script runs after its ranks have saved: ask SLURM for another attempt, unless they get nowhere."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from pacsrnet.files import read_json, write_json

MOST_WITHOUT_PROGRESS = 3


def may_requeue(run: Path, state_file: Path) -> bool:
    """Count this attempt, and tell whether another is worth it. Progress is a newer checkpoint."""
    newest = max((path.name for path in run.glob("checkpoints/step-*.ckpt")), default="")
    before: dict[str, Any] = read_json(state_file) if state_file.is_file() else {"checkpoint": "", "stalled": 0}
    stalled = before["stalled"] + 1 if newest == before["checkpoint"] else 0
    write_json(state_file, {"checkpoint": newest, "stalled": stalled})
    return stalled < MOST_WITHOUT_PROGRESS


def main(run: Path, job_folder: Path) -> None:
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # One task's plain id is also the whole array's.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if not may_requeue(run, job_folder / f"requeues-{job}.json"):
        sys.exit(
            f"pacsrnet: {MOST_WITHOUT_PROGRESS} attempts in a row made no progress. Submit again with a longer --time."
        )
    print(f"Requeueing job {job}.", flush=True)
    subprocess.run(["scontrol", "requeue", job], check=True)
    time.sleep(60)  # SLURM ends this attempt. Were it to end by itself first, it would count as complete.
    sys.exit(f"pacsrnet: SLURM did not requeue job {job}. Submit it again to resume.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
