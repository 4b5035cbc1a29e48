"""A researcher's own ideas, from the examples in docs/extend.md, in a folder outside the checkout."""

import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import ROOT, TINY, final_state, ground, read, run, save, write_desoba

from pacsrnet import InputError
from pacsrnet.models.weights import load_weights
from pacsrnet.pictures.plain import read_picture
from pacsrnet.provenance import PACKAGE
from pacsrnet.training import ShadowData, ShadowRemoval, load_config
from pacsrnet.training.gpu.trial import made_up_batch
from pacsrnet.training.objective import Objective

BLOCKS = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs/extend.md").read_text(), re.DOTALL)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def _examples(monkeypatch, _own_directory):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for _, text in BLOCKS:
        if named := re.match(r"# (\S+\.(py|yaml))\n", text):
            Path(named[1]).parent.mkdir(exist_ok=True)
            Path(named[1]).write_text(text)
    yield
    forget_modules()


def follow(cli, word):
    """Run the page's commands that are about `word`."""
    [commands] = [text for language, text in BLOCKS if language == "bash" and word in text]
    return [cli(*shlex.split(line)[1:]).ok() for line in commands.splitlines()]


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))
    forget_modules()


def test_a_new_block(cli):
    follow(cli, "dilated")
    block = load_weights("runs/dilated", trust=["my_blocks"]).network.removal.body.encoder[1][0]
    assert type(block).__name__ == "DilatedBlock" and block.layers[1].dilation == (3, 3)


def test_a_whole_network_with_batch_norm_opens_only_when_trusted(cli):
    follow(cli, "tiny.yaml")
    norm = load_weights("runs/tiny", trust=["my_networks"]).network.removal.layers[1]
    assert norm.num_batches_tracked == read("runs/tiny/metrics.json")["weights"]["step"] > 0
    assert norm.running_mean.abs().min() > 0

    forget_modules()
    checkpoint = "runs/tiny/checkpoints/step-00000012.ckpt"
    cli("eval", "--weights=runs/tiny").refused("--trust my_networks")
    cli("eval", f"--weights={checkpoint}", "--trust=my_net").refused("--trust my_networks")
    cli("train", "removal_only", *TINY, "train.init_from=runs/tiny").refused("my_networks")
    saved = torch.load(checkpoint, weights_only=True)
    saved["hyper_parameters"]["trust"] = ["my_networks"]  # A file cannot vouch for itself.
    torch.save(saved, "vouching.ckpt")
    with pytest.raises(InputError, match="my_networks"):
        ShadowRemoval.load_from_checkpoint("vouching.ckpt")
    assert "my_networks" not in sys.modules
    assert ShadowRemoval.load_from_checkpoint(checkpoint, trust=["my_networks"]).config.name == "tiny"


def test_an_extra_loss_is_logged_and_weighted(cli):
    follow(cli, "colour.yaml")
    for row in read("runs/colour/history.json")["train"]:
        rest = 3 * row["removal"] + row["prediction"] + 0.3 * row["auxiliary"]
        assert row["colour"] > 0 and row["total"] - rest == pytest.approx(2 * row["colour"], abs=1e-6)
    assert any("EarlyStopping" in key for key in torch.load("runs/colour/checkpoints/step-00000012.ckpt")["callbacks"])
    assert not load_config("colour.yaml", overrides=["loss.extra.colour=null"]).loss.extra


def test_the_notebook():
    [code] = [text for _, text in BLOCKS if "L.Trainer" in text]
    exec(code, names := {})
    scores = names["scores"]
    assert scores["test/psnr"] == pytest.approx(
        sum(scores[f"test/{k}.psnr"] for k in ("dot", "line", "subject", "shadow_dot")) / 4
    )
    assert scores["test/true_mask.shadow.ssim"] > 0.9 and names["result"].image.shape == (64, 64, 3)
    assert any(b"train/total" in path.read_bytes() for path in Path("lightning_logs").glob("*/*.*"))
    assert load_weights(names["best"].best_model_path).usage == names["module"].usage


def test_a_plain_trainer_trains_what_the_command_does_and_resumes(smoke_run):
    config = load_config("full", "smoke")
    every_five = L.pytorch.callbacks.ModelCheckpoint("saved", "{step}", every_n_train_steps=5, save_top_k=-1)
    for start in (None, "saved/step=5.ckpt"):
        module = ShadowRemoval(config)
        trainer = L.Trainer(max_epochs=1, limit_val_batches=0, callbacks=[every_five], **QUIET)
        trainer.fit(module, ShadowData(config), ckpt_path=start)
        theirs = final_state(smoke_run)
        torch.testing.assert_close(
            module.state_dict(), {name: theirs[name] for name in module.state_dict()}, atol=1e-6, rtol=0
        )


def test_the_average_follows_its_formula_for_weights_and_buffers():
    class Watch(L.Callback):
        states = []  # noqa: RUF012

        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            if index % 2:
                self.states.append({name: value.clone() for name, value in module.state_dict().items()})

    config = load_config(
        "tiny.yaml", "smoke", overrides=["data.size=32", "train.max_steps=9", "train.average_decay=0.2"]
    )
    module, options = ShadowRemoval(config), {"limit_val_batches": 0, "enable_checkpointing": False, **QUIET}
    L.Trainer(max_epochs=1, accumulate_grad_batches=2, callbacks=[Watch()], **options).fit(module, ShadowData(config))
    assert len(Watch.states) == 9
    mean = Watch.states[0]
    for step, state in enumerate(Watch.states):
        decay = min(0.2, step / (step + 20))
        mean = {k: decay * mean[k] + (1 - decay) * v if v.is_floating_point() else v for k, v in state.items()}
    torch.testing.assert_close(module.state_dict(), mean)
    name = "network.removal.layers.1.running_mean"
    assert not torch.allclose(mean[name], state[name], atol=1e-4)


def test_dropout_and_batch_norm_resume_exactly(cli, monkeypatch):
    edit("my_networks.py", "nn.ReLU(),", "nn.Dropout(),")
    words, step = ["train", "tiny.yaml", *TINY, "--run-dir"], ShadowRemoval.training_step
    cli(*words, "straight").ok()
    with monkeypatch.context() as patch:
        patch.setattr(
            ShadowRemoval, "training_step", lambda s, b, i: signal.raise_signal(signal.SIGINT) or step(s, b, i)
        )
        assert cli(*words, "run").status == 130
    cli(*words, "run").ok()
    torch.testing.assert_close(final_state("run"), final_state("straight"), atol=0, rtol=0)


def test_an_edit_that_matters_is_refused_and_one_that_does_not_is_free(cli):
    words = ["train", "dilated", *TINY, "--run-dir=run"]
    cli(*words).ok()
    before = Path("run/model.safetensors").read_bytes()
    edit(
        "my_blocks.py", "def forward(self, features):", 'def forward(self, features):  # A remark.\n        """More."""'
    )
    assert "is finished" in cli(*words).ok().out

    edit("my_blocks.py", "nn.SiLU()", "nn.GELU()")
    cli(*words).refused("--rerun", "--reuse", "differ:\n  my_blocks.py\n")
    shutil.copytree("run", "unfinished")
    Path("unfinished/metrics.json").unlink()
    cli(*words, "--run-dir=unfinished").refused("--rerun")
    cli(*words, "--run-dir=unfinished", "--reuse").ok()
    assert read("unfinished/metrics.json")["reused"]
    assert "reused from other code" in cli(*words, "--reuse").ok().out
    assert "is finished" in cli(*words).ok().out and read("run/metrics.json")["reused"]

    cli(*words, "--rerun").ok()
    [earlier] = Path("run/replaced").glob("*/model.safetensors")
    assert earlier.read_bytes() == before != Path("run/model.safetensors").read_bytes()
    assert "is finished:" in cli(*words).ok().out and not read("run/metrics.json")["reused"]
    cli(*words, "--rerun").ok()
    assert len(list(Path("run/replaced").iterdir())) == 2


def test_an_edit_to_any_of_our_files_that_the_run_uses_is_named_and_no_other(smoke_run):
    package = Path(shutil.copytree(PACKAGE, "src/pacsrnet", ignore=shutil.ignore_patterns("*.safetensors")))
    shutil.copytree(ROOT / "experiments", "experiments")
    used = ["training/module.py", "training/internals.py", "training/datamodule.py", "training/optimizers.py"]
    used += ["evaluation/metrics.py", "models/dsla.py", "data/augment.py", "data/scenes/plain.py"]
    for name in [
        *used,
        "demo/app.py",
        "reporting/tables.py",
        "models/baselines/bmnet.py",
        "inference/remover.py",
        "data/folders/layouts.py",
    ]:
        (package / name).write_text((package / name).read_text() + "EDITED = 1\n")
    outcome = run("train", "full", "--recipe=smoke", f"--run-dir={smoke_run}", env=os.environ | {"PYTHONPATH": "src"})
    outcome.refused("other code")
    assert re.findall(r"pacsrnet/(\S+\.py)", outcome.err) == sorted(used)


@pytest.mark.parametrize("experiment", ["colour.yaml", "homoformer"])
def test_no_loss_learns_from_a_sample_that_is_not_relit(experiment):
    module = ShadowRemoval(load_config(experiment, "smoke", overrides=["data.removal_rate=0.4"])).eval()
    objective, batch = Objective(module.network, module.config.loss, module.extra, 0.4), made_up_batch(4, 32)
    batch = batch._replace(relit=torch.tensor([False, True, False, False]))
    totals = []
    for sample in (None, 0, 1):
        torch.manual_seed(0)
        target = batch.target if sample is None else batch.target.index_fill(0, torch.tensor(sample), 0.1)
        totals.append(objective(batch._replace(target=target))["total"].item())
    assert totals[0] == totals[1] != totals[2]


def test_tensorboard_and_a_logger_of_ones_own(cli):
    mine = "train.loggers.mine={_target_: lightning.pytorch.loggers.CSVLogger, name: mine}"
    cli("train", "removal_only", *TINY, "train.tensorboard=true", mine, "--run-dir=run").ok()
    assert "val/psnr" in Path("run/mine/version_0/metrics.csv").read_text()
    assert any(b"train/total" in path.read_bytes() for path in Path("run/tensorboard").glob("events.*"))


def test_training_on_ones_own_data(cli):
    write_desoba("my_data")
    save("photo.jpg", ground(0, 300, 500))
    follow(cli, "check my_data")
    assert read_picture(Path("out.jpg")).shape == (300, 500, 3)


@pytest.mark.slow
def test_fine_tuning_the_shipped_weights(cli):
    write_desoba("my_data")
    [line] = [text for _, text in BLOCKS if "init_from=shipped" in text]
    shorter = ["train.max_steps=1", "train.batch_size=2", "data.size=32", "data.scenes.held_out=1", "--run-dir=run"]
    cli(*shlex.split(line)[1:], *shorter).ok()
    assert [data["name"] for data in load_weights("run").trained_on][:2] == [
        d["name"] for d in load_weights().trained_on
    ]
