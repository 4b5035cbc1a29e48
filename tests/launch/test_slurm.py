"""`submit`, and its scripts on a real two-node SLURM cluster (with-slurm.sh)."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PACSRNET, ROOT, TINY, read, write_istd

PRELUDE = f"""
set -eu
command=({shlex.join(PACSRNET)})
pacsrnet() {{ "${{command[@]}}" "$@"; }}
await() {{ for _ in $(seq 3000); do eval "$1" >/dev/null 2>&1 && return; sleep 0.1; done; echo "never: $1"; exit 1; }}
queue_is_empty() {{ [ -z "$(squeue -h)" ]; }}
settings=({shlex.join(TINY)})
tiny=("${{settings[@]}}" --gpus 0 --cpus 1)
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


def directives(scripts):
    """Each script's options."""
    found = (re.findall(r"^#SBATCH ([\w-]+)[= ]?(.*)", script, re.MULTILINE) for script in scripts.split("#!/bin/bash"))
    return [dict(options) for options in found if options]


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
        (["full", "--recipe=smoke", "--mem=8G", "--sbatch=--mem-per-gpu=8G"], "only one of --mem and --mem-per-gpu"),
        (["full", "--recipe=smoke", "--sbatch=--gres=gpu:a100:2"], "disagrees with --gpus 4"),
        (["full", "--recipe=smoke", "--sbatch=--gpus-per-task=1"], "each GPU gets one rank"),
        (["full", "--recipe=smoke", "--sbatch=-N2"], "Use --nodes"),
        (["full", "--recipe=smoke", "--sbatch=--array=0-3"], "one run many times"),
        (["full", "--recipe=smoke", "--seeds=3"], "submit sweep full --seeds 3"),
        (["full", "--recipe=smoke", "--gpus=a100"], "such as 4 or a100:4"),
        (["sweep", "--recipe=smoke", "seed=1,2"], "Name the experiments first"),
        (["full", "--recipe=smoke", "train.callbacks.mine={_target_: absent.Mine}"], "cannot import absent"),
    ],
)
def test_nothing_is_queued_before_it_is_checked(cli, words, fragment):
    cli("submit", *words, "--dry-run").refused(fragment)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--gpus=a100:2"], {"--gres": "gpu:a100:2", "--ntasks-per-node": "2", "--mem": "32G"}),
        (["--sbatch=--mem-per-gpu=20G"], {"--mem-per-gpu": "20G", "--mem": None}),
        (["--sbatch=--mem-per-cpu 2G"], {"--mem-per-cpu": "2G", "--mem": None}),
        (["--sbatch=--cpus-per-gpu=3"], {"--cpus-per-task": "3", "--cpus-per-gpu": None}),
        (["--sbatch=--gpus-per-node=h100:4"], {"--gpus-per-node": "h100:4", "--gres": None}),
        (["--sbatch=--gres=lscratch:50"], {"--gres": "gpu:4,lscratch:50"}),
        (["--sbatch=-t 8"], {"--time": "8", "--signal": "USR1@120"}),
    ],
)
def test_the_users_options_take_the_place_of_ours(cli, words, expected):
    (options,) = directives(cli("submit", "full", *TINY, *words, "--dry-run").ok().out)
    assert {name: options.get(name) for name in expected} == expected


def test_the_table_job_takes_nothing_that_belongs_to_the_array(cli):
    words = ["submit", "sweep", "full", "model.window=4,8", *TINY, "--seeds=2", "--dry-run", "--partition=gpu"]
    words += [f"--sbatch={option}" for option in ("--gres=gpu:a100:4", "--qos=long", "--exclusive", "-A lab")]
    array, table = directives(cli(*words, "--sbatch=--array=0-3%2").ok().out)
    assert (array["--array"], array["--gres"], array["--partition"]) == ("0-3%2", "gpu:a100:4", "gpu")
    assert table["--account"] == "lab"
    assert table.keys().isdisjoint({"--array", "--gres", "--partition", "--qos", "--exclusive"})
    array, table = directives(cli(*words, "--parallel=3", "--table-partition=cpu").ok().out)
    assert (array["--array"], table["--partition"], table.get("--gres")) == ("0-3%3", "cpu", None)


def test_only_attempts_without_a_new_checkpoint_count_towards_giving_up(cli):
    script = cli("submit", "full", "--recipe=smoke", "--run-dir=run", "--dry-run").ok().out
    Path(re.search(r"^job=(.*)", script, re.MULTILINE)[1]).mkdir(parents=True)
    slurm = 'SLURM_JOB_ID=7; srun() { touch "$PACSRNET_REQUEUE_FLAG"; }; scontrol() { echo "scontrol $*"; exit; }\n'

    def requeues():
        done = subprocess.run(["bash", "-c", slurm + script], capture_output=True, text=True)
        assert (done.returncode, "made no progress" in done.stderr) in ((0, False), (1, True))
        return "scontrol requeue 7" in done.stdout

    assert [requeues() for _ in range(3)] == [True, True, False]
    Path("run/checkpoints").mkdir()
    Path("run/checkpoints/step-00000004.ckpt").touch()
    assert [requeues() for _ in range(4)] == [True, True, True, False]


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
def test_a_cancelled_job_stays_cancelled_a_stuck_one_gives_up_and_srun_by_hand_is_safe():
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

        train=("${command[@]}" train full "${settings[@]}")
        srun --nodes 2 --ntasks-per-node 1 --kill-on-bad-exit "${train[@]}" --run-dir forgot || true
        typed=$(printf '%q ' "${train[@]}" --run-dir typed)
        echo "$typed; exit" | script -qec 'srun --ntasks-per-node 4 --wait 0 --pty bash --norc' /dev/null
    """)
    assert "srun started 2 tasks, but train.devices x train.nodes is 1 x 1" in said and not Path("forgot").exists()
    assert read("typed/run.json")["status"] == "finished"
    assert "JobState=CANCELLED" in said and "Stopped by SIGTERM and saved" in said
    assert len(read("cancelled/run.json")["attempts"]) == 1
    assert "JobState=FAILED" in said and "Restarts=2" in said and "made no progress" in said


@on_slurm
def test_the_table_job_asks_for_a_gpu_only_where_it_could_not_start_without():
    said = cluster("""
        export SBATCH_PARTITION=gpu SBATCH_GRES=gpu:a100:2
        tiny+=(--gpus a100:2 --sbatch=--mem-per-gpu=1G --sbatch=--hold --parallel 1 --seeds 2 --run-dir sweep)
        pacsrnet submit sweep full "${tiny[@]}"
        scontrol update PartitionName=gpu Default=YES
        pacsrnet submit sweep full "${tiny[@]}"
        pacsrnet status sweep
        squeue -h -S i -o 'queue: %j %P %b %K'
    """)
    assert re.findall("queue: (.*)", said) == [
        "pacsrnet-sweep gpu gres:gpu:a100:2 0-1%1",
        "pacsrnet-sweep-table main N/A N/A",
        "pacsrnet-sweep-table gpu gres:gpu:a100:1 N/A",
    ]
    assert said.count("is in the queue already") == len(re.findall(r"seed \d +queued", said)) == 2


@on_slurm
def test_an_array_runs_frozen_modules_refuses_changed_data_and_ends_with_its_table():
    folder = Path('it\'s my "lab" $HOME')
    (folder / "ablations").mkdir(parents=True)
    write_istd(folder / "data")
    (folder / "ablations/moved.yaml").write_text("data:\n  path: data\n")
    (folder / "ablations/mine.yaml").write_text("model:\n  removal_block: {_target_: my_block.Block}\n")
    (folder / "my_block.py").write_text("from my_layers import Block\n")
    (folder / "my_layers.py").write_text(
        "from torch import nn\n"
        "class Block(nn.Conv2d):\n"
        "    def __init__(self, width):\n"
        "        super().__init__(width, width, 1)\n"
    )
    said = cluster(
        """
        pacsrnet submit ablate "${tiny[@]}" train.max_steps=150 --only mine,moved --seeds 1 --run-dir sweep --sbatch=-H
        echo 'raise SystemExit("edited")' | tee my_block.py >my_layers.py
        cp data/train/train_A/0-{1,0}.png
        array=$(squeue -h -n pacsrnet-ablate -o %F)
        scontrol release $array
        await 'ls sweep/mine/*/checkpoints/*.ckpt'
        scancel --signal=USR1 ${array}_1
        await queue_is_empty
        """,
        cwd=folder,
    )
    table = (folder / "sweep/ablation.md").read_text()
    assert said.count("Requeueing job") == 1
    assert "| full | 1 |" in table and "| mine | 1 |" in table
    assert re.search("moved, seed 0, failed: .*data has changed since this run was planned", table)


def test_make_passes_awkward_values_through_unchanged():
    make = ["make", "-s", "-C", ROOT, "train", f"PYTHON={sys.executable}", "DATA=it's $(no) `such` $HOME"]
    assert "it's $(no) `such` $HOME does not exist" in subprocess.run(make, capture_output=True, text=True).stderr
