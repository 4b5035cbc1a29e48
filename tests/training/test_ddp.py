"""Two gloo ranks on the CPU stand in for GPUs."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from helpers import TINY, final_state, read, run, start, wait_for

pytestmark = pytest.mark.slow
LONG = ["train", "full", *TINY, "train.devices=2", "train.max_steps=30", "train.checkpoint_every=3", "--run-dir"]


def assert_all_ended(process):
    process.wait(timeout=120)
    for _ in range(300):
        listing = subprocess.run(["ps", "-o", "stat=", "--sid", str(process.pid)], capture_output=True, text=True)
        if all(state.startswith("Z") for state in listing.stdout.split()):
            return
        time.sleep(0.1)
    pytest.fail("a rank outlived the run")


def other_rank(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return next(int(pid) for pid in children if b"LOCAL_RANK=1" in Path(f"/proc/{pid}/environ").read_bytes())


def test_ranks_and_accumulation_give_the_same_gradients_and_evaluation(cli, smoke_run):
    one_step = [
        *TINY,
        f"train.init_from={smoke_run}",
        "train.max_steps=1",
        "train.learning_rate=0",
        "train.gradient_clip=0",
    ]
    one_step += ["data.scenes.held_out=17", "data.validation_samples=17"]  # Rank 1's second batch is empty.
    cli("train", "full", *one_step, "--run-dir=one").ok()
    cli("train", "full", *one_step, "train.device_batch_size=2", "--run-dir=accumulated").ok()
    run("train", "full", *one_step, "train.devices=2", "train.device_batch_size=2", "--run-dir=two").ok()

    def gradients(folder):
        """After one step, Adam's first moment is a tenth of the gradient."""
        state = torch.load(f"{folder}/checkpoints/step-00000001.ckpt", weights_only=True)["optimizer_states"][0][
            "state"
        ]
        return torch.cat([10 * state[index]["exp_avg"].flatten() for index in sorted(state)])

    assert gradients("one").abs().max() > 0.01
    for folder in ("accumulated", "two"):
        torch.testing.assert_close(gradients(folder), gradients("one"), atol=1e-5, rtol=0)
        assert read(f"{folder}/history.json")["validation"][-1] == pytest.approx(
            read("one/history.json")["validation"][-1], rel=1e-9
        )
        assert read(f"{folder}/metrics.json")["rows"] == read("one/metrics.json")["rows"]


@pytest.mark.parametrize("experiment", ["removal_only", "no_sfi", "no_sparse", "no_guidance"])
def test_every_variant_trains_and_only_rank_0_speaks(experiment):
    said = run("train", experiment, *TINY, "train.devices=2", "--run-dir=run").ok().out
    assert said.count("2 x CPU") == 1 and len(read("run/run.json")["attempts"]) == 1


def test_killed_stopped_and_failed_ranks_end_together_and_resume_exactly():
    run(*LONG, "straight").ok()
    blows = [
        (3, lambda p: os.killpg(p.pid, signal.SIGKILL)),
        (9, lambda p: os.kill(other_rank(p), signal.SIGKILL)),
        (15, lambda p: os.kill(other_rank(p), signal.SIGTERM)),
    ]
    for step, blow in blows:
        process = start(*LONG, "run")
        wait_for(Path(f"run/checkpoints/step-{step:08d}.ckpt").exists, process)
        blow(process)
        assert_all_ended(process)
        assert process.returncode != 0
    assert process.returncode == 128 + signal.SIGTERM
    run(*LONG, "run").ok()
    torch.testing.assert_close(final_state("run"), final_state("straight"), atol=1e-6, rtol=0)
