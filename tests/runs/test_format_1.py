"""What release 0.1.0 wrote still opens, scores the same and resumes. `format-1/` holds tiny files that it made."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, final_state, read
from safetensors.torch import load_file

from pacsrnet.files import write_json
from pacsrnet.launch.grid import ablation_grid
from pacsrnet.launch.sweep import plan_sweep
from pacsrnet.models.weights import load_weights
from pacsrnet.parts import flatten
from pacsrnet.runs.run import Run
from pacsrnet.training import ShadowRemoval, muon

LAST = "finished/checkpoints/step-00000006.ckpt"


@pytest.fixture(autouse=True)
def _released_files(_own_directory):
    shutil.copytree(ROOT / "tests/format-1", ".", dirs_exist_ok=True)


def assert_same_scores(path, released):
    ours, theirs = read(path), read(released)
    assert ours["fingerprint"] == theirs["fingerprint"]
    assert dict(flatten(ours["rows"])) == pytest.approx(dict(flatten(theirs["rows"])), abs=5e-3)


def test_weights_score_the_same_on_a_built_dataset(cli):
    assert read("pcsrd/manifest.json")["fingerprint"] in cli("data", "check", "pcsrd").ok().out
    cli("eval", "--weights=finished/model.safetensors", "--data=pcsrd", "--json=now.json").ok()
    assert_same_scores("now.json", "scores.json")


def test_a_finished_run_is_finished_and_reports_with_old_scores(cli):
    assert "is finished" in cli("train", "finished/config.yaml", "--run-dir=finished").ok().out
    cli("report", "finished", "scores.json", "-o", "paper").ok()
    for scores in ("scores.json", "finished/metrics.json"):
        assert f"{read(scores)['rows']['dot']['all']['psnr']:.2f}" in Path("paper/tables.md").read_text()


def test_a_half_finished_run_ends_where_the_released_code_did(cli, monkeypatch):
    """Both resumed it with Muon in float32, because each CPU rounds bfloat16 in its own way."""
    monkeypatch.setattr(muon, "has_fast_bfloat16", lambda: False)
    said = cli("train", "half-finished/config.yaml", "--run-dir=half-finished").ok().out
    assert "Resuming at step 4" in said
    ours, theirs = final_state("half-finished"), load_file("resumed-in-float32/state.safetensors")
    renamed = {
        name: ours[name.replace("network.", "trained.network.").replace("average.", "network.")] for name in theirs
    }
    torch.testing.assert_close(renamed, theirs, atol=2e-5, rtol=0)  # A step is 1e-3.
    assert_same_scores("half-finished/metrics.json", "resumed-in-float32/metrics.json")
    assert [row["step"] for row in read("half-finished/history.json")["validation"]] == [3, 6]


def test_a_checkpoint_gives_its_averaged_weights():
    state = torch.load(LAST, weights_only=True)["state_dict"]
    average = {name.removeprefix("average."): value for name, value in state.items() if name.startswith("average.")}
    for network in (load_weights(LAST).network, ShadowRemoval.load_from_checkpoint(LAST).network):
        torch.testing.assert_close(network.state_dict(), average, atol=0, rtol=0)


def test_a_sweep_is_compared_and_resumed(cli):
    run = Path("runs/ablate/smoke-c560316b/full/smoke-seed0-c560316b")  # As release 0.1.0 named it.
    shutil.copytree("half-finished", run)
    runs = [{"variant": "full", "seed": 0, "folder": f"full/{run.name}"}]
    plan = {"format": 1, "folder": ".", "runs": runs, "invalid": {}, "wandb": {"mode": "disabled"}}
    write_json(run.parents[1] / "sweep.json", plan)
    (waiting,) = plan_sweep(ablation_grid(str(run / "config.yaml"), ["full"], 1, None, None, [])).runs
    assert (waiting.path, waiting.done, waiting.resume_step()) == (run, False, 4)

    shutil.copytree("finished", run, dirs_exist_ok=True)
    cli("compare", run.parents[1]).ok()
    psnr = read(run / "metrics.json")["rows"]["true_mask"]["all"]["psnr"]
    assert f"{psnr:.2f}" in (run.parents[1] / "ablation.md").read_text()
    Run(run).update(settings=read(run / "run.json")["settings"] | {"data": "changed while it waited"})
    assert "it trained on other data" in cli("compare", run.parents[1]).err
