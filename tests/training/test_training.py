"""Whole runs on one device: what they leave, how they resume, and how they fail."""

import csv
import errno
import os
import resource
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import TINY, final_state, read, run, start, wait_for, write_desoba

from pacsrnet.config.load import load_config
from pacsrnet.config.schema import WandbConfig
from pacsrnet.models.weights import load_weights
from pacsrnet.training import loggers, muon, objective
from pacsrnet.training.hardware import Hardware
from pacsrnet.training.loggers import tracking
from pacsrnet.training.module import ShadowRemoval

RUN = ["train", "full", *TINY, "train.max_steps=12", "train.checkpoint_every=2", "--run-dir"]


def wandb_runs(folder, *command):
    """Each offline run in a folder, as W&B's own reader prints it."""
    reader = [sys.executable, "-m", "wandb", "leet", *command]
    return [subprocess.check_output([*reader, path], text=True) for path in sorted(folder.glob("wandb/offline-run-*"))]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    run(*RUN, folder).ok()
    return folder


def assert_same_run(folder, expected):
    torch.testing.assert_close(final_state(folder), final_state(expected), atol=1e-6, rtol=0)
    ours, theirs = read(Path(folder, "history.json")), read(expected / "history.json")
    assert ours["validation"] == theirs["validation"]
    assert [row["step"] for row in ours["train"]] == [row["step"] for row in theirs["train"]]


def during(monkeypatch, hook, step, action):
    """Do something inside a hook of the LightningModule, at one step."""
    original = getattr(ShadowRemoval, hook)

    def wrapper(self, batch, batch_idx=0):
        if self.trainer.global_step == step:
            action()
        return original(self, batch, batch_idx) if hook == "training_step" else original(self, batch)

    monkeypatch.setattr(ShadowRemoval, hook, wrapper)


def test_a_run_folder_is_complete(smoke_run):
    assert sorted(path.name for path in smoke_run.glob("checkpoints/*")) == [
        "best.safetensors",
        "step-00000008.ckpt",
        "step-00000012.ckpt",
    ]
    metrics, record, history = (read(smoke_run / name) for name in ("metrics.json", "run.json", "history.json"))
    assert (metrics["split"], metrics["samples"], metrics["data"]) == ("test", 5, "built-in scenes (rendered)")
    assert metrics["rows"]["true_mask"]["all"]["psnr"] > metrics["rows"]["input"]["all"]["psnr"] + 1
    assert {"iou", "bce", "collateral", "shadow", "non_shadow", "all"} == set(metrics["rows"]["dot"])
    assert record["attempts"][0]["packages"]["torch"] == torch.__version__
    assert load_weights(smoke_run).origin["step"] == max(history["validation"], key=lambda row: row["psnr"])["step"]
    assert (smoke_run / "figures/subjects.png").is_file() and "<table>" in (smoke_run / "report.html").read_text()
    last = history["validation"][-1]
    assert last["psnr"] == pytest.approx(
        sum(last[f"{kind}.psnr"] for kind in ("dot", "line", "subject", "shadow_dot")) / 4
    )
    assert "all_shadows.psnr" not in last
    rates = [row["learning_rate"] for row in history["train"]]
    assert all(row["gradient_norm"] > 0 and row["samples_per_second"] > 0 for row in history["train"])
    with (smoke_run / "csv/version_0/metrics.csv").open() as file:
        logged = [(int(row["step"]), float(row["train/total"])) for row in csv.DictReader(file) if row["train/total"]]
    assert logged == [(step, row["total"]) for step, row in zip(range(2, 13, 2), history["train"], strict=True)]
    assert rates == sorted(rates, reverse=True) and rates[-1] < rates[0] / 20


def test_wandb_logs_offline_without_a_login(smoke_run):
    [summary], [curve] = wandb_runs(smoke_run, "summary"), wandb_runs(smoke_run, "history", "--keys", "val/psnr")
    psnr = read(smoke_run / "metrics.json")["rows"]["dot"]["all"]["psnr"]
    assert "removal_weight" in summary and "built-in scenes" in summary and f"{psnr:.8f}"[:7] in summary
    assert all(f"{row['psnr']:.8f}"[:7] in curve for row in read(smoke_run / "history.json")["validation"])
    assert len(list(smoke_run.glob("wandb/*/files/media/images/val/*.png"))) >= 2


@pytest.mark.slow
def test_an_unreachable_wandb_server_does_not_cost_the_run():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        login = {
            "WANDB_API_KEY": "a" * 40,
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "WANDB_INIT_TIMEOUT": "3",
        }
        said = run(*RUN, "run", "wandb.mode=auto", env=os.environ | login).ok().out
    assert "cannot be reached" in said and "wandb sync" in said and Path("run/metrics.json").is_file()


def test_the_same_command_finds_its_run_and_a_changed_one_is_refused(cli, uninterrupted):
    before = (uninterrupted / "run.json").read_bytes()
    assert "is finished" in cli(*RUN, uninterrupted, "train.workers=1", "train.log_every=9").ok().out
    assert "is finished" in cli("train", uninterrupted / "config.yaml", "--run-dir", uninterrupted).ok().out
    cli(*RUN, uninterrupted, "loss.removal_weight=2").refused("loss.removal_weight: was 3.0, is now 2.0")
    assert (uninterrupted / "run.json").read_bytes() == before


def test_a_run_is_identified_by_its_datas_content_not_its_place(cli, tmp_path):
    write_desoba(tmp_path / "here", photos=4)
    cli("train", "removal_only", *TINY, "--data", "here").ok()
    Path("here").rename("there")
    assert "is finished" in cli("train", "removal_only", *TINY, "--data", "there").ok().out
    [folder] = Path("runs/removal_only").glob("smoke-seed0-*")
    write_desoba(tmp_path / "there", photos=5)
    cli("train", "removal_only", *TINY, "--data", "there", "--run-dir", folder).refused("data: was")


def test_a_folder_of_other_files_is_not_taken_over(cli):
    Path("config.yaml").write_text("mine")
    cli(*RUN, ".").refused("not a run folder")
    assert Path("config.yaml").read_text() == "mine"


def test_sigkill_costs_nothing_and_frees_the_lock(cli, uninterrupted):
    process = start(*RUN, "run")
    wait_for(Path("run/checkpoints/step-00000002.ckpt").exists, process)
    process.send_signal(signal.SIGSTOP)
    cli(*RUN, "run").refused("Another process is running")
    process.kill()
    process.wait()
    assert "Resuming at step" in cli(*RUN, "run", "train.workers=1").ok().out
    assert_same_run("run", uninterrupted)


@pytest.mark.parametrize(
    ("number", "hook", "step", "saved"),
    [
        (signal.SIGINT, "training_step", 2, 3),
        (signal.SIGTERM, "validation_step", 6, 6),
        (signal.SIGUSR1, "validation_step", 12, 12),
    ],
)
def test_a_signal_saves_then_exits_non_zero(cli, monkeypatch, uninterrupted, number, hook, step, saved):
    with monkeypatch.context() as patch:
        during(patch, hook, step, lambda: signal.raise_signal(number))
        outcome = cli(*RUN, "run")
    assert outcome.status == 128 + number and f"saved at step {saved}" in outcome.err
    cli(*RUN, "run").ok()
    assert_same_run("run", uninterrupted)


def test_ctrl_c_reaches_loader_workers_too_and_the_wandb_run_continues(cli):
    words = [*RUN, "run", "train.max_steps=40", "train.workers=2", "wandb.mode=auto"]
    process = start(*words, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: list(Path("run").glob("checkpoints/*.ckpt")), process)
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "saved at step" in said and "Traceback" not in said
    cli(*words).ok()
    assert [path.name.split("-")[-1] for path in Path("run/wandb").glob("offline-run-*")] == [
        read("run/run.json")["wandb_id"]
    ] * 2


@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: data[:90000] + bytes(9000) + data[99000:]])
def test_a_damaged_newest_checkpoint_costs_one_interval(cli, monkeypatch, uninterrupted, damage):
    with monkeypatch.context() as patch:
        during(patch, "training_step", 9, lambda: signal.raise_signal(signal.SIGTERM))
        cli(*RUN, "run")
    newest = Path("run/checkpoints/step-00000010.ckpt")
    newest.write_bytes(damage(newest.read_bytes()))
    assert "Resuming at step 8" in cli(*RUN, "run").ok().out
    assert_same_run("run", uninterrupted)


def test_a_full_disk_costs_one_interval(cli, monkeypatch, uninterrupted):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch:
        during(patch, "training_step", 5, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1])))
        try:
            outcome = cli(*RUN, "run")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 1 and os.strerror(errno.EFBIG) in outcome.err
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == [
        "step-00000002.ckpt",
        "step-00000004.ckpt",
    ]
    cli(*RUN, "run").ok()
    assert_same_run("run", uninterrupted)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(cli, monkeypatch):
    def poison():
        monkeypatch.setattr(objective, "removal_losses", lambda error, _: error.mean(dim=(1, 2, 3)) * torch.nan)

    during(monkeypatch, "training_step", 5, poison)
    outcome = cli(*RUN, "run")
    assert outcome.status == 1 and "not finite by step 6. The checkpoint of step 4 is kept" in outcome.err
    state = torch.load(max(Path("run/checkpoints").glob("*.ckpt")), weights_only=True)
    assert state["global_step"] == 4 and all(tensor.isfinite().all() for tensor in state["state_dict"].values())


def test_running_out_of_memory_names_the_setting_and_the_run_resumes_with_it(cli, monkeypatch, uninterrupted):
    with monkeypatch.context() as patch:
        during(patch, "training_step", 5, lambda: torch.empty(2**60, dtype=torch.uint8))
        outcome = cli(*RUN, "run")
    assert outcome.status == 1 and "train.device_batch_size" in outcome.err
    cli(*RUN, "run", "train.device_batch_size=3", "train.activation_checkpointing=true").ok()
    ours, theirs = (read(Path(folder, "history.json"))["validation"] for folder in ("run", uninterrupted))
    assert [(row["step"], row["psnr"]) for row in ours] == [
        (row["step"], pytest.approx(row["psnr"], abs=0.01)) for row in theirs
    ]


def test_fine_tuning_starts_from_the_given_weights(cli, smoke_run):
    cli(
        "train",
        "full",
        *TINY,
        f"train.init_from={smoke_run}",
        "train.learning_rate=0",
        "train.optimizer=muon",
        "--run-dir=run",
    ).ok()
    torch.testing.assert_close(*(load_weights(folder).network.state_dict() for folder in ("run", smoke_run)))
    assert [row["step"] for row in read("run/history.json")["validation"]] == [0, 2, 4]
    cli("train", "no_sfi", *TINY, f"train.init_from={smoke_run}").refused("model.sfi=True")


@pytest.mark.parametrize("fast", [True, False])
def test_muon_takes_an_orthogonal_step_at_either_precision(monkeypatch, fast):
    monkeypatch.setattr(muon, "has_fast_bfloat16", lambda: fast)
    weight = torch.zeros(8, 4, 3, 3, requires_grad=True)
    weight.grad = torch.randn(8, 4, 3, 3, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9).view(
        8, 1, 1, 1
    )
    muon.Muon([{"params": [weight], "use_muon": True, "lr": 1.0}]).step()
    assert torch.linalg.svdvals(weight.detach().flatten(1)).tolist() == pytest.approx([0.95] * 8, abs=0.3)
    assert torch.equal(weight, weight.bfloat16().float()) == fast


def test_the_global_batch_is_kept_by_accumulation():
    config = load_config("full", "paper")
    plan = Hardware.plan(replace(config, train=replace(config.train, devices=2, device_batch_size=3)))
    assert (plan.ranks, plan.accumulation, plan.micro_batch) == (2, 4, 2)


@pytest.mark.slow
def test_the_paper_recipe_takes_real_steps_and_warns_on_a_cpu(cli):
    short = ["train.max_steps=2", "train.batch_size=2", "train.validations=1", "data.size=64", "data.scenes.held_out=1"]
    assert (
        "--recipe quick"
        in cli("train", "full", "--recipe=paper", *short, "wandb.mode=disabled", "--run-dir=run").ok().out
    )
    assert load_weights("run").network.removal.head.weight.abs().max() > 0


def test_the_sync_command_for_an_interrupted_upload_takes_online_runs(monkeypatch, caplog):
    def finish(exit_code):
        raise TimeoutError

    online = SimpleNamespace(offline=False, url="", define_metric=lambda *_, **__: None, finish=finish)
    monkeypatch.setattr(loggers, "_start", lambda *_, **__: online)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with caplog.at_level("INFO", "pacsrnet"), tracking(Path("run"), WandbConfig()):
        pass
    assert caplog.messages[-1].endswith("wandb sync --include-online run/wandb/run-*")


def test_wandb_writes_to_its_folder_after_the_working_directory_changes(monkeypatch, tmp_path):
    for place in (tmp_path / "first", tmp_path / "second"):
        (place / "run").mkdir(parents=True)
        monkeypatch.chdir(place)
        with tracking(Path("run"), WandbConfig(mode="offline")):
            pass
        assert list(place.glob("run/wandb/offline-run-*/run-*.wandb"))
