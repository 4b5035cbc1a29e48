"""What release 0.2.0 wrote still opens, scores the same and resumes. `format-2/` holds tiny files that it made."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, final_state, read
from safetensors.torch import load_file

from pacsrnet.evaluation.scores import Scores
from pacsrnet.files import write_json

FINISHED, STOPPED = "sweep/tiny/smoke-seed0-2dd1cdc9", "sweep/no_sfi/smoke-seed0-29a2286e"


@pytest.fixture(autouse=True)
def _released_files(_own_directory):
    shutil.copytree(ROOT / "tests/format-2", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/format-1/pcsrd", "pcsrd")


def assert_same_scores(path, released, rows=None):
    ours, theirs = Scores.read(Path(path)), Scores.read(Path(released))
    assert ours.fingerprint == theirs.fingerprint
    for row in rows or theirs.rows:
        assert ours.rows[row] == pytest.approx(theirs.rows[row], abs=5e-3)


def test_weights_and_checkpoints_score_the_same_and_report_beside_old_scores(cli):
    for weights in (FINISHED, f"{FINISHED}/checkpoints/step-00000006.ckpt"):
        cli("eval", f"--weights={weights}", "--data=pcsrd", "--json=now.json").ok()
        assert_same_scores("now.json", "scores.json")
    cli("report", FINISHED, "scores.json", "now.json", "-o", "paper").ok()
    tables = Path("paper/tables.md").read_text()
    assert "Table 1, PCSRD" in tables and "trained on built-in scenes" in tables
    assert Path("paper/figures/set1-curves.png").is_file() and Path("paper/figures/set2-methods.png").is_file()


def test_a_sweep_shows_its_states_and_ends_where_the_released_code_did(cli):
    states = [line.split()[3] for line in cli("status", "sweep").ok().out.splitlines()[1:]]
    assert states == ["finished", "stopped"]
    said = cli("ablate", "--base=tiny.yaml", "--only=no_sfi", "--seeds=1", "--run-dir=sweep").ok().out
    assert "tiny, seed 0 is finished" in said and "Resuming at step 4" in said
    ours, theirs = final_state(STOPPED), load_file("resumed/state.safetensors")
    torch.testing.assert_close({name: ours[name] for name in theirs}, theirs, atol=2e-5, rtol=0)
    assert_same_scores(f"{STOPPED}/metrics.json", "resumed/metrics.json")
    assert "| no_sfi | 1 |" in Path("sweep/ablation.md").read_text()


def test_a_photographic_run_resumes_and_is_tested_on_the_same_scenes(cli):
    assert "Resuming at step 4" in cli("train", "photographic/config.yaml", "--run-dir=photographic").ok().out
    assert_same_scores("photographic/metrics.json", "resumed/photographic.json", rows=["input"])


def test_failures_and_notes_get_their_kinds(cli):
    write_json(Path(STOPPED, "launch.json"), {"format": 1, "job": None, "error": "Its process ended."})
    assert re.search(r"failed.*\n +Its process ended", cli("status", "sweep").ok().out)
    notes = ["Targets of test: test_C.", "Warning: odd.", "Not used: a.", "Leak: 1 of 1."]
    write_json(Path("scores.json"), read("scores.json") | {"notes": notes})
    assert [note.kind for note in Scores.read(Path("scores.json")).notes] == ["fact", "warning", "remark"]
