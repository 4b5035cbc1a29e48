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

from pacsrnet.launch.sweep import plan_sweep
from pacsrnet.reporting.ablation import Ablation
from pacsrnet.training.datamodule import ShadowData


def test_variants_share_seeds_and_data_order():
    sweep = plan_sweep("full", None, 2, "smoke", None, [], None)
    names = ["full", "no_guidance", "no_sfi", "no_sparse"]
    assert [run.label for run in sweep.runs] == [f"{name}-seed{seed}" for seed in range(2) for name in names]
    assert (
        len({run.folder.path for run in sweep.runs}) == 8 and len({run.config.wandb.group for run in sweep.runs}) == 1
    )
    torch.testing.assert_close(*(ShadowData(run.config).stream[5] for run in sweep.runs[:2]), atol=0, rtol=0)


def test_another_base_lies_under_the_ablations():
    base, variant = (run.config for run in plan_sweep("removal_only", ["no_sparse"], 1, "smoke", None, [], None).runs)
    assert (base.model.prompt_aware, variant.model.prompt_aware, variant.model.sparse_attention) == (
        False,
        False,
        False,
    )


def test_an_unknown_variant_is_refused(cli):
    cli("ablate", "--only", "no_sfy").refused("Did you mean 'no_sfi'")


def test_the_table_pairs_seeds_and_never_mixes_test_sets(smoke_run):
    def scores(psnr, **changes):
        summary = read(smoke_run / "metrics.json") | changes
        for shift, row in enumerate(("dot", "line", "subject")):
            summary["rows"][row]["all"]["psnr"] = psnr + shift - 1
        return summary

    results = {
        "full": {0: scores(30), 1: scores(34)},
        "worse": {0: scores(29), 1: scores(32.8, training_code=["edited"])},
        "elsewhere": {0: scores(99, fingerprint="other")},
    }
    table = Ablation(results).tables()[1]
    assert [(row[0], row[2], *row[-2:]) for row in table.rows[1:]] == [
        ("full", "32.00 ± 2.83", "-", "-"),
        ("worse", "30.90 ± 2.69", "-1.10", "-2.37 to +0.17"),
        ("elsewhere", "-", "-", "-"),
    ]
    assert "elsewhere was scored on another test set" in table.markdown() and "different code" in table.markdown()


@pytest.mark.slow
def test_a_sweep_survives_an_interruption_and_failures_and_logs_one_group(cli):
    Path("ablations").mkdir()
    Path("ablations/wide_window.yaml").write_text("base: full\nmodel:\n  window: 16\n")
    Path("ablations/typo.yaml").write_text("model:\n  windw: 16\n")
    Path("ablations/diverges.yaml").write_text("train:\n  learning_rate: 1.0e+30\n")
    words = ["ablate", *TINY, "wandb.mode=auto", "train.max_steps=10", "--seeds=2", "--run-dir=sweep"]
    process = start(*words)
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
        "input": "-",
        "full": "2",
        "diverges": "failed",
        "wide_window": "2",
        "typo": "failed",
    }
    psnr = fmean(
        read(path)["rows"]["true_mask"]["all"]["psnr"] for path in Path("sweep").glob("wide_window/*/metrics.json")
    )
    assert rows["wide_window"]["PSNR"].startswith(f"{psnr:.2f} ±")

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
