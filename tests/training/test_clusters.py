"""What clusters do to a run: their launchers, file systems and GPUs. test_slurm.py has the real SLURM."""

import errno
import fcntl
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, read

from pacsrnet.devices import choose_device
from pacsrnet.models.weights import load_weights
from pacsrnet.runs import lock
from pacsrnet.training import ShadowData, load_config
from pacsrnet.training.hardware import under_srun
from pacsrnet.training.loggers import tracking

RUN = ["train", "removal_only", *TINY, "--run-dir=run"]


def srun(monkeypatch, tasks, per_node, nodes, **more):
    step = {"STEP_NUM_TASKS": tasks, "STEP_TASKS_PER_NODE": per_node, "STEP_NUM_NODES": nodes, "PROCID": 0} | more
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.mark.parametrize(
    ("layout", "words", "fragment"),
    [
        ((4, "4", 1), [], "train.devices=4 train.nodes=1"),
        ((4, "2(x2)", 2), ["train.devices=2"], "train.devices=2 train.nodes=2"),
        ((4, "3,1", 2), ["train.devices=2", "train.nodes=2"], "--ntasks-per-node"),
    ],
)
def test_tasks_that_are_not_one_per_rank_are_refused(cli, monkeypatch, layout, words, fragment):
    srun(monkeypatch, *layout)
    cli(*RUN, *words).refused("srun started 4 tasks", fragment)
    assert not Path("run").exists()


def test_a_shell_from_srun_trains_alone_but_an_srun_from_that_shell_has_ranks(cli, monkeypatch):
    srun(monkeypatch, 4, "4", 1, JOB_NAME="bash", PTY_PORT=1)
    assert "1 x CPU" in cli(*RUN).ok().out
    monkeypatch.setenv("SLURM_TASK_PID", str(os.getpid()))
    assert under_srun()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_still_keeps_a_second_run_out(cli, monkeypatch, number):
    def unsupported(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "lockf", unsupported)
    with lock.locked(Path("run")):
        cli(*RUN).refused("Another process")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as killed:
        Path("run/.lock").write_text(lock._holder(killed.pid))
        killed.kill()
    assert "without locks" in cli(*RUN).ok().out


@pytest.mark.parametrize("fault", ["V100", "driver"])
def test_a_gpu_that_torch_cannot_drive(cli, monkeypatch, caplog, fault):
    def capability(*_):
        if fault == "driver":
            raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update")
        return 7, 0

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120", "compute_120"])
    assert choose_device().type == "cpu" and "Using the CPU" in caplog.text
    cli(*RUN).refused("whl/cu126", "too old" if fault == "driver" else "capability 7.0", "train.accelerator=cpu")


def test_loader_workers_are_forked_whatever_pythons_default(monkeypatch):
    monkeypatch.setattr(
        multiprocessing.context._default_context, "_actual_context", multiprocessing.get_context("forkserver")
    )
    data = ShadowData(load_config("full", "smoke", overrides=["train.workers=1"]))
    for loader in (data.train_dataloader(), data.val_dataloader()):
        assert loader.multiprocessing_context.get_start_method() == "fork"


def test_wandb_continues_an_offline_run_and_gives_up_before_the_time_limit():
    with tracking(Path(), load_config("full").wandb, id="again") as logger:
        settings = logger.run.settings
    assert (settings.mode, settings.resume) == ("offline", "allow")
    assert 0 < settings.finish_timeout < 60  # SLURM warns 180 s before the limit.


@pytest.mark.parametrize(
    "damaged",
    [["model.safetensors"], ["history.json", "metrics.json"], ["model.safetensors", "checkpoints/best.safetensors"]],
)
def test_a_finished_run_makes_damaged_files_again(cli, smoke_run, damaged):
    shutil.copytree(smoke_run, "run", ignore=shutil.ignore_patterns("wandb"))
    for name in damaged:
        Path("run", name).write_bytes(Path("run", name).read_bytes()[: 0 if name == "history.json" else 999])
    assert (
        "Resuming at step 12" in cli("train", "full", "--recipe=smoke", "wandb.mode=disabled", "--run-dir=run").ok().out
    )
    scores = read("run/metrics.json")
    assert load_weights("run/model.safetensors").origin == scores["weights"]
    if "checkpoints/best.safetensors" in damaged:  # Only the last checkpoint is left to take them from.
        assert scores["weights"]["step"] == 12
    else:
        assert scores["rows"] == read(smoke_run / "metrics.json")["rows"]
