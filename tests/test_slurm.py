"""`submit`, and its scripts on a real two-node SLURM cluster (with-slurm.sh)."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PACSRNET, ROOT, TINY, read

from pacsrnet.launch.requeue import may_requeue

PRELUDE = f"""
set -eu
pacsrnet() {{ {shlex.join(PACSRNET)} "$@"; }}
await() {{ for _ in $(seq 3000); do eval "$1" >/dev/null 2>&1 && return; sleep 0.1; done; echo "never: $1"; exit 1; }}
queue_is_empty() {{ [ -z "$(squeue -h)" ]; }}
tiny=({shlex.join(TINY)} --gpus 0 --cpus 1)
"""


def on_slurm(test):
    root = pytest.mark.skipif(os.geteuid() != 0, reason="the throwaway cluster needs root")
    return pytest.mark.slow(pytest.mark.needs("sbatch")(root(test)))


def cluster(script, cwd="."):
    """Run a shell script beside the cluster, and return its output and the jobs' logs."""
    done = subprocess.run(
        [ROOT / "tests/with-slurm.sh", "bash", "-c", PRELUDE + script],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    said = done.stdout + done.stderr + "".join(path.read_text() for path in Path(cwd).rglob("slurm-*.log"))
    assert done.returncode == 0, said
    return said


def test_a_dry_run_prints_a_valid_script_and_writes_nothing(cli):
    words = [
        "--nodes=2",
        "--gpus=4",
        "--partition=gpu",
        "--sbatch=--comment=it's $(mine)",
        "--run-dir=a b'$(c)",
        "--dry-run",
    ]
    script = cli("submit", "full", "--recipe=smoke", *words).ok().out
    for line in (
        "--nodes=2",
        "--ntasks-per-node=4",
        "--gres=gpu:4",
        "--cpus-per-task=8",
        "--signal=USR1@180",
        '--comment="it\'s $(mine)"',
    ):
        assert f"#SBATCH {line}\n" in script
    folders = script[script.index("folders=(") : script.index("task=0")]
    assert (
        subprocess.check_output(["bash", "-c", folders + 'echo "${folders[0]}"'], text=True)
        == f"{Path.cwd()}/a b'$(c)\n"
    )
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        (["full"], "needs --data or --recipe"),
        (["full", "--data=absent"], "does not exist"),
        (["full", "--recipe=smoke", "model.sif=false"], "model.sfi"),
        (["full", "--recipe=smoke", "--gpus=3"], "3 devices cannot share"),
        (["full", "--recipe=smoke", "--time=tomorrow"], "not a SLURM time"),
        (["full", "--recipe=smoke", "--partition=a\nrm x"], "line break"),
        (["ablate", "--recipe=smoke", "--setup=absent.sh"], "absent.sh"),
    ],
)
def test_nothing_is_queued_before_it_is_checked(cli, words, fragment):
    cli("submit", *words, "--dry-run").refused(fragment)


def test_only_attempts_without_a_new_checkpoint_count_towards_giving_up(tmp_path):
    state = tmp_path / "state.json"
    assert may_requeue(tmp_path, state) and may_requeue(tmp_path, state)
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/step-00000004.ckpt").touch()
    assert [may_requeue(tmp_path, state) for _ in range(4)] == [True, True, True, False]


@on_slurm
def test_a_two_node_job_is_frozen_requeues_on_the_signal_and_finishes():
    shutil.copytree(ROOT / "src/pacsrnet", "src/pacsrnet")
    shutil.copytree(ROOT / "experiments", "experiments")
    said = cluster("""
        tiny+=(train.max_steps=150 wandb.mode=auto --nodes 2 --run-dir run --sbatch=--hold --setup slow.sh)
        # As when srun has to end a rank that is slow to exit: its status then hides rank 0's.
        echo 'srun() { command srun "$@" || return 143; }' > slow.sh
        PYTHONPATH=$PWD/src pacsrnet submit full "${tiny[@]}"
        echo 'raise SystemExit("edited")' > src/pacsrnet/__init__.py
        echo 'not: [yaml' > experiments/full.yaml
        job=$(squeue -h -o %i)
        scontrol release $job
        await 'ls run/checkpoints/*.ckpt'
        scancel --signal=USR1 $job
        await queue_is_empty
        scontrol show job $job
    """)
    assert "JobState=COMPLETED" in said and "Restarts=1" in said and "Stopped by SIGUSR1" in said
    first, second = read("run/run.json")["attempts"]
    assert first["from_step"] == 0 < second["from_step"] and second["devices"].startswith("2 x CPU")
    assert read("run/metrics.json")["samples"] == 3


@on_slurm
def test_a_cancelled_job_stays_cancelled_and_a_stuck_one_gives_up():
    said = cluster("""
        pacsrnet submit full "${tiny[@]}" train.max_steps=9999 wandb.mode=auto --run-dir cancelled
        job=$(squeue -h -o %i)
        await 'ls cancelled/checkpoints/*.ckpt'
        scancel $job
        await queue_is_empty
        scontrol show job $job | grep -E 'JobState=CANCELLED|Restarts=0'

        # A setup under which every attempt is signalled before it has trained.
        echo 'srun() { return 138; }' > stuck.sh
        pacsrnet submit full "${tiny[@]}" --run-dir stuck --setup stuck.sh
        job=$(squeue -h -o %i)
        await queue_is_empty
        scontrol show job $job
    """)
    assert "JobState=CANCELLED" in said and "Stopped by SIGTERM and saved" in said
    assert len(read("cancelled/run.json")["attempts"]) == 1
    assert "JobState=FAILED" in said and "Restarts=2" in said and "made no progress" in said


@on_slurm
def test_the_ablation_array_ends_with_its_table_in_an_awkward_folder():
    folder = Path('it\'s my "lab" $HOME')
    (folder / "ablations").mkdir(parents=True)
    shutil.copy(ROOT / "ablations/no_sfi.yaml", folder / "ablations")
    (folder / "ablations/diverges.yaml").write_text("train:\n  learning_rate: 1.0e+30\n")
    said = cluster(
        """
        pacsrnet submit ablate "${tiny[@]}" train.max_steps=150 --seeds 1 --run-dir sweep
        await 'ls sweep/no_sfi/*/checkpoints/*.ckpt'
        scancel --signal=USR1 $(squeue -h -r -o %i | grep _2)
        await queue_is_empty
        """,
        cwd=folder,
    )
    table = (folder / "sweep/ablation.md").read_text()
    assert said.count("Requeueing job") == 1
    assert "| full | 1 |" in table and "| no_sfi | 1 |" in table and "diverges, seed 0, failed" in table


def test_make_passes_awkward_values_through_unchanged():
    make = ["make", "-s", "-C", ROOT, "train", f"PYTHON={sys.executable}", "DATA=it's $(no) `such` $HOME"]
    assert "it's $(no) `such` $HOME does not exist" in subprocess.run(make, capture_output=True, text=True).stderr
