import csv
import json
import signal
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch
from helpers import TINY, read, start, wait_for

from pacsrnet.launch.grid import ablation_grid
from pacsrnet.launch.sweep import plan_sweep
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.training.datamodule import ShadowData


def plan(*overrides, base="full", only=(), seeds=1):
    return plan_sweep(ablation_grid(base, only, seeds, "smoke", None, [*TINY[1:], *overrides]))


def write_ablation(name, text):
    Path("ablations").mkdir(exist_ok=True)
    Path(f"ablations/{name}.yaml").write_text(text)


def test_variants_share_seeds_and_data_order_and_local_files_add_to_the_built_in_ones():
    write_ablation("wide_window", "model:\n  window: 16\n")
    sweep = plan(seeds=2)
    names = ["full", "no_guidance", "no_sfi", "no_sparse", "wide_window"]
    assert [run.label for run in sweep.runs] == [f"{name}, seed {seed}" for seed in range(2) for name in names]
    assert len({run.path for run in sweep.runs}) == 10
    assert len({run.config.wandb.group for run in sweep.runs}) == 1
    torch.testing.assert_close(*(ShadowData(run.config).data.stream[5] for run in sweep.runs[:2]), atol=0, rtol=0)


def test_an_ablation_is_its_own_keys_over_any_base():
    Path("mine.yaml").write_text("model:\n  prompt_aware: false\n  window: 4\n")
    base, variant = (run.config.flat() for run in plan(base="mine.yaml", only=["no_sparse"]).runs)
    assert {key for key in base if base[key] != variant[key]} == {"name", "model.sparse_attention"}


def test_ablations_that_change_nothing_are_left_out_with_the_reason():
    write_ablation("compiled", "train:\n  compile: true\n")
    write_ablation("twin", "model:\n  sparse_attention: false\n")
    sweep = plan(base="removal_only")
    assert [run.config.name for run in sweep.runs] == ["removal_only", "no_sparse"]
    notes = " ".join(sweep.plan.notes)
    assert "no_sfi trains the same as removal_only: model.sfi has no effect" in notes
    assert "twin trains the same as no_sparse" in notes and "compiled trains the same" in notes


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        (["--only=no_sfi,no_sparse", "model.sfi=true"], "no_sfi trains the same as full"),
        (["--only=no_sfi_matched", "--base=removal_only"], "model.sfi, model.sfi_control has no effect"),
        (["--base=removal_only", "model.sparse_attention=false"], "nothing to compare"),
    ],
)
def test_an_ablation_that_was_asked_for_and_changes_nothing_is_refused(cli, words, fragment):
    cli("ablate", *TINY, *words).refused(fragment)
    assert not list(Path().iterdir())


def test_the_control_for_no_sfi_can_be_asked_for_and_has_the_full_models_size():
    variants = ablation_grid("full", ["no_sfi", "no_sfi_matched"], 1, "paper", None, []).variants
    with torch.device("meta"):
        networks = {each.label: PACSRNet(each.config.model) for each in variants if each.trained}
    sizes = {name: sum(map(torch.numel, network.parameters())) for name, network in networks.items()}
    assert abs(sizes["no_sfi_matched"] - sizes["full"]) < 0.05 * (sizes["full"] - sizes["no_sfi"])


def test_an_unknown_variant_is_refused(cli):
    cli("ablate", "--only", "no_sfy").refused("Did you mean 'no_sfi'")


@pytest.mark.slow
def test_a_sweep_survives_an_interruption_and_failures_and_logs_one_group(cli):
    write_ablation("wide_window", "base: full\nmodel:\n  window: 16\n")
    write_ablation("typo", "model:\n  windw: 16\n")
    write_ablation("diverges", "train:\n  learning_rate: 1.0e+30\n")
    words = ["ablate", *TINY, "wandb.mode=auto", "train.max_steps=10", "--seeds=2", "--run-dir=sweep"]
    words += ["--only=wide_window,typo,diverges"]
    process = start(*words, "--parallel=1")
    wait_for(lambda: list(Path("sweep").glob("full/*/checkpoints/*.ckpt")), process)
    process.send_signal(signal.SIGTERM)
    assert process.wait(timeout=120) == 143

    outcome = cli(*words)
    assert outcome.status == 1 and "Resuming at step" in outcome.out
    for text in (outcome.err, Path("sweep/ablation.md").read_text()):
        assert "diverges, seed 1, failed: The loss is not finite" in text and "typo failed" in text
    rows = {
        row["Variant"]: row for row in csv.DictReader(Path("sweep/ablation-true_mask.csv").read_text().splitlines())
    }
    assert {name: row["Seeds"] for name, row in rows.items()} == {
        "input": "",
        "full": "2",
        "diverges": "",
        "wide_window": "2",
        "typo": "",
    }
    assert "| diverges | failed |" in Path("sweep/ablation.md").read_text()
    psnr = fmean(
        read(path)["rows"]["true_mask"]["all"]["psnr"] for path in Path("sweep").glob("wide_window/*/metrics.json")
    )
    assert float(rows["wide_window"]["PSNR"]) == pytest.approx(psnr, abs=1e-5)

    again = cli(*words, "--only=wide_window").ok().out
    assert again.count("is finished") == 4 and "Training" not in again

    logged = {}
    for file in Path("sweep").rglob("run-*.wandb"):
        records = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", file], text=True)
        record = next(r["run"] for r in map(json.loads, records.splitlines()) if "run" in r)
        logged[record["run_id"]] = record["run_group"], record["display_name"]
    assert len({group for group, _ in logged.values()}) == 1
    names = [name for _, name in logged.values()]
    assert "comparison" in names and names.count("full-seed0") == names.count("wide_window-seed1") == 1
