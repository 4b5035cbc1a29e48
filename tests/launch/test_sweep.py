"""The grid behind `sweep`, `ablate` and `baselines`: its rows, what it refuses, its machine and its status."""

import csv
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import PACSRNET, ROOT, TINY, ground, read, save, start, wait_for, write_istd

from pacsrnet.config.load import load_config
from pacsrnet.files import write_json
from pacsrnet.launch import local
from pacsrnet.launch.freeze import Launch
from pacsrnet.launch.grid import TABLE_1, ablation_grid, key_grid, split_values
from pacsrnet.launch.sweep import plan_run, plan_sweep
from pacsrnet.models.weights import load_weights
from pacsrnet.runs.run import Run
from pacsrnet.training.train import train

MY_BLOCK = """
from torch import nn

class Block(nn.Conv2d):
    def __init__(self, width):
        super().__init__(width, width, 1)

    def forward(self, features):
        return features + super().forward(features)
"""
ON_DATA = [*TINY, "--data=data", "--seeds=1", "--run-dir=sweep"]
ABLATE = ["ablate", *ON_DATA, "--only=mine"]


def grid(experiments, *overrides, seeds=None):
    return key_grid("sweep", experiments.split(","), seeds, "smoke", None, [*TINY[1:], *overrides])


def ablation(other_code="refuse"):
    return plan_sweep(ablation_grid("full", ["mine"], 1, "smoke", Path("data"), TINY[1:]), Path("sweep"), other_code)


def unfinished(sweep):
    return [run for run in sweep.runs if not run.done]


def write_block(source=MY_BLOCK):
    Path("sweep_block.py").write_text(source)
    sys.modules.pop("sweep_block", None)


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("sweep_block", None)


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("lab"))
        patch.setattr(sys, "path", sys.path.copy())
        write_istd("data")
        write_block()
        Path("ablations").mkdir()
        Path("ablations/mine.yaml").write_text("model:\n  removal_block: {_target_: sweep_block.Block}\n")
        sweep = ablation()
        sweep.prepare()
        for run in sweep.runs:
            train(run.config, run.path)
        del sys.modules["sweep_block"]
    return folder


@pytest.fixture
def mine(_trained):
    """Makes this a folder with data, the user's block and its finished ablation. Gives that run's folder."""
    shutil.copytree(_trained, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return next(Path("sweep/mine").iterdir())


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3,0.01", ["1e-3", "0.01"]),
        ("[1,2]", ["[1,2]"]),
        ("[1,2],[3, 4]", ["[1,2]", "[3, 4]"]),
        ("{dot: 1, line: 1},{dot: 1}", ["{dot: 1, line: 1}", "{dot: 1}"]),
        ('"a,b"', ["a,b"]),
        ("/data/my set,null", ["/data/my set", "null"]),
        ("[1,2", ["[1,2"]),
    ],
)
def test_only_commas_outside_brackets_and_quotes_make_a_grid(text, values):
    assert split_values(text) == values


def test_rows_are_labelled_by_what_differs_and_idle_values_are_left_out():
    rows = grid("full", "train.learning_rate=1e-3,1e-2", "model.heads=[1,2,2]", "seed=7,3")
    assert [row.label for row in rows.variants] == ["train.learning_rate=1e-3", "train.learning_rate=1e-2"]
    assert [(row.config.train.learning_rate, row.config.model.heads) for row in rows.variants] == [
        (0.001, [1, 2, 2]),
        (0.01, [1, 2, 2]),
    ]
    assert rows.seeds == [7, 3]
    sweep = plan_sweep(grid("full,removal_only", "model.sfi=true,false"))
    assert [run.variant for run in sweep.plan.runs] == [
        "full model.sfi=true",
        "full model.sfi=false",
        "removal_only model.sfi=true",
    ]
    assert sweep.plan.kind == "grid" and len({run.config.wandb.group for run in sweep.runs}) == 1


def test_a_longer_sweep_finds_the_runs_of_a_shorter_one():
    short, long = plan_sweep(grid("full", "model.window=4,8")), plan_sweep(grid("full", "model.window=4,2,8", seeds=2))
    assert {run.path for run in short.runs} < {run.path for run in long.runs}


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        (["sweep", "full", "model.window=4,wide"], "model.window"),
        (["sweep", "full", "train.workers=0,1"], "nothing to compare"),
        (["sweep", "homoformer", "loss.edge_weight=0,50"], "loss.edge_weight has no effect on homoformer"),
        (["train", "removal_only", "model.sfi=false"], "model.sfi has no effect"),
        (["sweep", "full", "seed=1,2", "--seeds=2"], "not both"),
        (["sweep", "full,ful"], "Did you mean 'full'"),
        (["sweep", "model.window=4,8"], "Name the experiments first"),
        (["sweep", "full", *(f"train.{key}=1,2,3,4,5,6" for key in "abcdefghijklm")], "at most 1000 rows"),
        (["sweep", "full", "--rerun", "--reuse"], "not allowed with"),
        *(
            ([*command, "--data=a", "--data=b"], "--data was given twice")
            for command in (["train", "full"], ["ablate"], ["sweep", "full"], ["baselines"], ["submit", "full"])
        ),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(cli, words, fragment):
    cli(*words, *TINY).refused(fragment)
    assert not list(Path().iterdir())


def test_only_keeps_the_rows_that_have_finished(cli, mine):
    assert "is finished" in cli(*ABLATE[:-1], "--only=full").ok().out
    assert "| mine | 1 |" in Path("sweep/ablation.md").read_text()


def test_runs_that_other_code_made_are_refused_until_the_user_chooses(cli, mine):
    write_block(MY_BLOCK + "# A remark.\n")
    cli(*ABLATE).ok()
    assert "reused" not in Path("sweep/ablation.md").read_text().lower()

    write_block(MY_BLOCK.replace("features + super", "features - 2 * super"))
    one_run = ["ablations/mine.yaml", *TINY, "--data=data", f"--run-dir={mine}"]
    for words in (ABLATE, ["submit", *ABLATE, "--dry-run"], ["train", *one_run], ["submit", *one_run, "--dry-run"]):
        outcome = cli(*words)
        outcome.refused("--rerun", "--reuse", str(mine))
        assert "sweep/full" not in outcome.err

    cli(*ABLATE, "--reuse").ok()
    cli("compare", "sweep").ok()
    assert "reused" in Path("sweep/ablation.md").read_text().lower()
    cli(*ABLATE).ok()

    write_block(MY_BLOCK.replace("features + super", "features - 3 * super"))
    script = cli("submit", *ABLATE, "--rerun-changed", "--dry-run").ok().out
    assert "--array=0-0" in script and "--rerun" not in script and Run(mine).state() == "finished"
    weights = (mine / "model.safetensors").read_bytes()
    assert len(unfinished(ablation("rerun"))) == 2
    ablation("rerun-changed").prepare()
    assert [run.config.name for run in unfinished(ablation())] == ["mine"]
    assert weights in [path.read_bytes() for path in Path().rglob("model.safetensors")]


def test_a_sweep_does_not_go_on_with_other_data(cli, mine):
    shutil.rmtree(mine)
    waiting = unfinished(ablation())[0]
    job = Launch.under(Path("sweep"))
    job.freeze([waiting])
    save("data/train/train_A/0-0.png", ground(0) // 2)
    cli(*ABLATE).refused("The data is not what sweep/full/")
    cli("train", job.config_file(waiting), f"--run-dir={mine}", *waiting.options).refused("data has changed")
    assert re.search(r"mine, seed 0 +failed.*\n +.*data has changed", cli("status", "sweep").ok().out)

    cli("train", job.config_file(waiting), f"--run-dir={mine}").ok()
    outcome = cli("compare", "sweep")
    assert outcome.status == 1 and "mine, seed 0, is left out: it trained on other data" in outcome.err
    assert "| mine | 1 |" not in Path("sweep/ablation.md").read_text()


def test_a_grid_is_ranked_on_validation_whatever_the_test_says(cli, mine):
    sweep = plan_sweep(key_grid("sweep", ["full"], 1, "smoke", Path("data"), [*TINY[1:], "model.window=2,4"]))
    sweep.prepare()
    for run, validation, test in zip(sweep.runs, (21.5, 23.5), (39.0, 31.0), strict=True):
        shutil.copytree(mine, run.path)
        scores = read(run.metrics_file) | {"weights": {"validation_psnr": validation}}
        for row in scores["rows"].values():
            row["all"]["psnr"] = test
        write_json(run.metrics_file, scores)
    cli("compare", sweep.path).ok()
    for suffix in ("md", "tex", "csv"):
        table = (sweep.path / f"sweep.{suffix}").read_text()
        assert table.index("model.window=4") < table.index("model.window=2")
        assert "**39" not in table and "\\textbf{39" not in table


def test_methods_end_with_their_table_and_a_figure_that_imports_only_what_is_trusted(cli, mine):
    cli("sweep", "full,mine", *ON_DATA).ok()
    rows = {row["Method"]: row for row in csv.DictReader(Path("sweep/sweep.csv").read_text().splitlines())}
    psnr = read(mine / "metrics.json")["rows"]["true_mask"]["all"]["psnr"]
    assert float(rows["mine, true mask"]["All PSNR"]) == pytest.approx(psnr, abs=1e-5)
    Path("sweep/sweep-side-by-side.png").unlink()
    assert "--trust sweep_block" in cli("compare", "sweep").ok().out
    assert not Path("sweep/sweep-side-by-side.png").exists()


def test_table_1_has_every_baseline_and_both_of_our_models():
    baselines = {path.stem for path in (ROOT / "experiments/baselines").glob("*.yaml")}
    assert set(TABLE_1) == baselines | {"removal_only", "full"}


def test_status_shows_each_runs_state_step_time_left_and_score(cli, mine):
    cli("status").refused("no runs in runs")
    history = read(mine / "history.json")
    best = max(row["psnr"] for row in history["validation"])
    for name, error in (("paused", None), ("broken", "The loss is not finite.")):
        shutil.copytree(mine, f"runs/{name}")
        Run(Path("runs", name)).update(status="failed" if error else "started", error=error)
        rows = {"train": [{"step": 1, "samples_per_second": 0.1}], "validation": []}
        write_json(Path("runs", name, "history.json"), history | rows)
    Path("runs/cut").mkdir()
    Path("runs/cut/run.json").write_text("{")
    shutil.rmtree("sweep/full")
    lines = [" ".join(line.split()) for line in cli("status", ".").ok().out.splitlines()]
    assert lines.pop(4).startswith("runs/cut/run.json is not valid JSON")
    assert [re.sub("/smoke-seed0-.*", "", line) for line in lines[1:]] == [
        "mine, seed 0 failed 1/4 - - runs/broken",
        "The loss is not finite.",
        "- damaged - - - runs/cut",
        "mine, seed 0 stopped 1/4 4 min - runs/paused",  # Three steps of eight samples, at ten seconds each.
        "full, seed 0 not started - - - sweep/full",
        f"mine, seed 0 finished 4/4 - {best:.2f} sweep/mine",
    ]


def test_a_frozen_copy_has_the_users_package_and_the_shipped_weights_if_it_needs_them():
    Path("sweep_block/notes").mkdir(parents=True)
    Path("sweep_block/__init__.py").write_text("from lightning import Callback\nclass Mine(Callback): ...\n")
    Path("sweep_block/notes/table.txt").write_text("large")
    Path("unrelated.py").touch()
    overrides = [*TINY[1:], "train.init_from=shipped", "train.callbacks.mine={_target_: sweep_block.Mine}"]
    job = Launch.under(Path("run"))
    config = replace(load_config("full", "smoke", None, overrides), model=load_weights().network.config)
    job.freeze([plan_run(config, Path("run"), "refuse")])
    Path("sweep_block/__init__.py").write_text("edited")
    assert {path.name for path in job.source.iterdir()} == {"pacsrnet", "sweep_block"}
    assert "class Mine" in (job.source / "sweep_block/__init__.py").read_text()
    assert (job.source / "sweep_block/notes/table.txt").read_text() == "large"
    assert (job.source / "pacsrnet/weights/pacsrnet.safetensors").stat().st_size > 1e6


@pytest.mark.parametrize(
    ("recipe", "runs", "most", "gigabytes", "cores"),
    [
        ("quick", 12, None, 64, [1] * 8),
        ("quick", 3, None, 64, [2] * 3),
        ("quick", 12, 1, 64, [8]),
        ("paper", 12, None, 11, [4, 4]),
        ("paper", 12, None, 1, [8]),
    ],
)
def test_cores_are_shared_as_far_as_memory_goes(monkeypatch, recipe, runs, most, gigabytes, cores):
    monkeypatch.setattr(local, "cpu_count", lambda: 8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 1e9))
    assert [slot.cores for slot in local.share_out([load_config("full", recipe)] * runs, most)] == cores


def test_only_the_visible_gpus_that_others_leave_free_are_shared(monkeypatch):
    Path("nvidia-smi").write_text(
        "#!/bin/sh\nprintf 'GPU-c, 70000, 81559\\nGPU-a, 4, 81559\\nGPU-b, 300, 81559\\nGPU-d, [N/A], [N/A]\\n'"
    )
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,2,3,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda number: SimpleNamespace(uuid="acbd"[number]))
    monkeypatch.setattr(local.Hardware, "plan", lambda config: SimpleNamespace(accelerator="cuda"))

    def given(runs, *overrides):
        config = load_config("full", "paper", None, overrides)
        return [slot.environment(config)["CUDA_VISIBLE_DEVICES"] for slot in local.share_out([config] * runs, None)]

    assert given(12) == ["7", "3", "5"] and given(1) == ["7,3,5"]
    assert given(12, "train.devices=2") == ["7,3,5"] and len(given(12, "train.devices=4")[0].split(",")) == 4


@pytest.mark.slow
@pytest.mark.skipif(local.cpu_count() < 2, reason="two runs at once need two cores")
def test_runs_use_the_users_frozen_module_outlive_a_kill_and_stop_with_their_sweep(cli):
    write_block()
    blocks = "model.removal_block={_target_: sweep_block.Block}"
    words = ["sweep", "full", blocks, *TINY, "train.max_steps=99999", "--seeds=2", "--run-dir=sweep"]
    sweep = start(*words, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    wait_for(lambda: list(Path("sweep/jobs").glob("*/configs/*")), sweep)
    write_block("raise SystemExit('edited')")
    wait_for(lambda: len(list(Path("sweep").glob("full/*/checkpoints"))) == 2, sweep)
    assert cli("status", "sweep").ok().out.count("running") == 2

    def children():
        return [child for child in psutil.Process(sweep.pid).children() if child.cmdline()[:3] == PACSRNET]

    victim, survivor = children()
    victim.kill()
    assert any("It will resume, with one run fewer at a time" in line for line in sweep.stdout)
    assert children() == [survivor]
    sweep.kill()
    sweep.communicate()
    deadline = time.monotonic() + 300
    while survivor.is_running() and survivor.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline, survivor.kill()
        time.sleep(0.1)
    assert "Stopped by SIGTERM and saved" in "".join(log.read_text() for log in Path("sweep").rglob("train.log"))
    assert cli("status", "sweep").ok().out.count("stopped") == 2
