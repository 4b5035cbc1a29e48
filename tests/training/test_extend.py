"""A researcher's own ideas, from the examples in docs/extend.md, in a folder outside the checkout."""

import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    box,
    final_state,
    first_batch,
    ground,
    read,
    run,
    save,
    shaded,
    start,
    wait_for,
    write_desoba,
    write_istd,
    write_srd,
)

from pacsrnet import Dot, InputError, ShadowRemover
from pacsrnet.data.folders.folder import Pairs
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights, load_weights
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
    for begin in (None, "saved/step=5.ckpt"):
        module = ShadowRemoval(config)
        trainer = L.Trainer(max_epochs=1, limit_val_batches=0, callbacks=[every_five], **QUIET)
        trainer.fit(module, ShadowData(config), ckpt_path=begin)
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


def test_a_guided_and_a_mask_free_network_are_ranked_apart(cli):
    follow(cli, "my_variants")
    guided, free = sorted(
        (read(path) for path in Path("runs/variants").glob("*/*/metrics.json")), key=lambda s: s["name"]
    )
    assert {"true_mask", "dot"} <= guided["rows"].keys() and list(free["rows"]) == ["input", "no_mask"]
    assert free["parameters"] == 3 * 3 * 9 + 3 and "ranked apart" in Path("runs/variants/sweep.md").read_text()
    cli("report", *Path("runs/variants").glob("full/*"), "--trust=my_variants", "-o", "report").ok()
    text = Path("report/tables.md").read_text()
    assert "given the true mask, prompted, without a mask" in text and "no prompt named is given" not in text
    assert "**" not in next(line for line in text.splitlines() if "mask-free |" in line)

    network = ShadowRemoval(
        load_config("small.yaml", "smoke", overrides=["model.removal={_target_: my_variants.Guided}"])
    ).network
    batch = made_up_batch(1, 30)
    network(batch.image, batch.prompt, batch.given_mask).image.sum().backward()
    assert network.prompt_aware.body[0].weight.grad.any() and network.prompt_aware.head.weight.grad is None


def test_a_mask_free_network_is_never_asked_to_leave_a_shadow():
    config = load_config("full", "smoke", write_srd("SRD"), ["model.removal={_target_: my_variants.MaskFree}"])
    assert ShadowData(config).data.prompts == ["all_shadows"]


def test_a_locator_trains_reopens_and_removes(cli):
    save("photo.jpg", ground(0, 300, 500))
    follow(cli, "small.yaml")
    assert read_picture(Path("out.jpg")).shape == (300, 500, 3) and Path("runs/small/figures/guidance.png").exists()
    network = load_weights("runs/small", trust=["my_locators"]).network
    before = ShadowRemoval(load_config("small.yaml", "smoke")).network
    assert not torch.equal(network.prompt_aware.head.weight, before.prompt_aware.head.weight)
    assert [layer.in_channels for layer in network.removal.guidance] == [16] * 3
    cli("eval", "--weights=runs/small").refused("--trust my_locators")
    cli("train", "small.yaml", *TINY, "model.sfi=false").refused("no effect")
    edit(
        "my_locators.py", 'F.interpolate(self.head(features), image.shape[2:], mode="bilinear")', "self.head(features)"
    )
    cli("train", "small.yaml", *TINY).refused("model.locator must return")


def test_remove_follows_a_locator_that_gives_one_map():
    Path("my_rules.py").write_text(
        "import torch\n"
        "class Dark(torch.nn.Module):\n"
        "    def forward(self, image, prompt): return 80 * (0.4 - image.mean(1, keepdim=True))\n"
        "class Double(torch.nn.Conv2d):\n"
        "    def __init__(self): super().__init__(1, 1, 1)\n"
        "    def forward(self, image, mask): return image * (1 + mask)\n"
    )
    parts = {"locator": {"_target_": "my_rules.Dark"}, "removal": {"_target_": "my_rules.Double"}}
    remover = ShadowRemover(Weights(PACSRNet(ModelConfig(**parts)), Usage(["dot"], 128)), segmenter=False)
    lit = np.random.default_rng(0).integers(150, 170, (200, 300, 3), np.uint8)
    lit[40:120, 100:120], shadow = (230, 120, 120), box(100, 120, 200, 160, 200, 300)
    result = remover.predict(shaded(lit, shadow), Dot(110, 80))
    assert np.abs(result.image.astype(int) - lit)[shadow].mean() < 10


FROZEN = """
import torch
from my_locators import Small

class Frozen(Small):
    def __init__(self):
        super().__init__()
        self.given = torch.nn.Parameter(torch.load("pretrained.pt"), requires_grad=False)
        self.drawn = torch.nn.Parameter(torch.rand(2000), requires_grad=False)

    def forward(self, image, prompt):
        return super().forward(image * self.given.mean() * self.drawn.mean(), prompt)[0]
"""


def test_frozen_weights_are_saved_only_if_their_constructor_cannot_give_them(cli):
    Path("my_frozen.py").write_text(FROZEN)
    torch.save(given := torch.rand(2_000_000), "pretrained.pt")
    overrides = [*TINY[1:], "model.locator={_target_: my_frozen.Frozen}"]
    cli("train", "full", TINY[0], *overrides, "--run-dir=run").ok()
    assert max(path.stat().st_size for path in Path("run").rglob("*")) < given.nbytes / 4
    drawn = ShadowRemoval(load_config("full", "smoke", overrides=overrides)).network.prompt_aware.drawn
    for source in ("run", "run/checkpoints/step-00000004.ckpt"):
        weights = load_weights(source, trust=["my_frozen"])
        assert torch.equal(weights.network.prompt_aware.given, given) and torch.equal(
            weights.network.prompt_aware.drawn, drawn
        )
    weights.network.prompt_aware.given.data += 1
    weights.save(Path("thawed.safetensors"))
    assert torch.equal(load_weights("thawed.safetensors", trust=["my_frozen"]).network.prompt_aware.given, given + 1)
    torch.save(given * 2, "pretrained.pt")
    cli("eval", "--weights=run", "--trust=my_frozen").refused("another given")


@pytest.mark.slow
def test_a_locator_on_frozen_dinov2(cli):
    save("photo.jpg", ground(0, 300, 500))
    cli(
        "train", "full", *TINY, "train.batch_size=2", "model.locator={_target_: my_locators.OnDino}", "--run-dir=run"
    ).ok()
    assert read("run/metrics.json")["parameters"] > 22e6 > 5 * max(p.stat().st_size for p in Path("run").rglob("*"))
    run("remove", "photo.jpg", "--dot=412,230", "--weights=run", "--trust=my_locators", "-o", "out.jpg").ok()


def write_three():
    return write_desoba("my_data"), write_srd("SRD"), write_istd("ISTD_Dataset")


def test_a_mix_of_data_with_a_second_test_set_and_a_metric(cli):
    write_three()
    follow(cli, "mix.yaml")
    data = ShadowData(load_config("mix.yaml", "smoke", "my_data")).data
    assert np.bincount(data.stream.turns).tolist() == [125, 250, 375, 250]
    assert len(load_weights("runs/mix").trained_on) == 4

    test, scores = data.tests["istd"].samples, read("runs/mix/metrics.istd.json")
    errors = [np.abs(test[n].image / 255 - test[n].target / 255).mean() for n in range(4)]
    assert scores["samples"] == 4 and scores["rows"]["input"]["all"]["mae"] == pytest.approx(np.mean(errors), rel=0.02)
    assert "all.mae" in Path("runs/mix/metrics.istd.per_image.csv").read_text().splitlines()[0]
    header = next(line for line in Path("report/tables.md").read_text().splitlines() if line.startswith("| Method"))
    assert all(f"{name} mae ↓" in header for name in ("my_data", "istd", "SRD"))
    cli("eval", "--json=runs/mix/metrics.istd.json").refused("another file")


def test_a_finished_run_takes_a_new_test_set_and_metric_without_training(cli, smoke_run):
    shutil.copytree(smoke_run, "run", ignore=shutil.ignore_patterns("checkpoints"))
    words = ["train", "full", "--recipe=smoke", "--run-dir=run"]
    more = [
        f"data.tests.srd={write_srd('SRD')}",
        "metrics.ssim2={_target_: torchmetrics.image.StructuralSimilarityIndexMeasure}",
    ]
    cli(*words, "metrics.bad={_target_: torchmetrics.MeanAbsoluteError, num_outputs: 3}").refused("metrics.bad")
    cli(*words, *more).ok()
    assert Path("run/model.safetensors").read_bytes() == (smoke_run / "model.safetensors").read_bytes()
    assert read("run/metrics.srd.json")["arrows"] == {"ssim2": "↑"} and len(read("run/run.json")["attempts"]) == 1
    assert "is finished" in cli(*words, *more).ok().out and "is finished" in cli(*words).ok().out


@pytest.mark.parametrize(
    ("item", "word"),
    [
        ("{'image': target}", "`target` or `shadow`"),
        ("{'image': target / 255, 'shadow': shadow}", "uint8"),
        ("{'image': target, 'shadow': shadow[1:]}", "masks must be"),
        ("{'image': target, 'target': target, 'shadows': 1}", "shadow"),
    ],
)
def test_a_bad_item_is_named(cli, item, word):
    edit("my_pairs.py", 'return {"image"', f'return {item}  # "image"')
    cli("train", "full", *TINY, "data.extra.mine={_target_: my_pairs.Stripes, share: 0.5}").refused("item 0", word)


def interrupted(cli, monkeypatch, words, at):
    step = ShadowRemoval.training_step
    with monkeypatch.context() as patch:
        stop = lambda s, b, i: (s.global_step + 1 == at and signal.raise_signal(signal.SIGINT)) or step(s, b, i)  # noqa: E731
        patch.setattr(ShadowRemoval, "training_step", stop)
        assert cli(*words).status == 130


def test_a_mix_resumes_exactly(cli, monkeypatch):
    write_three()
    words = ["train", "mix.yaml", "--data=my_data", *TINY, "data.tests.istd=null", "--run-dir"]
    cli(*words, "straight").ok()
    interrupted(cli, monkeypatch, [*words, "run"], at=1)
    cli(*words, "run").ok()
    torch.testing.assert_close(final_state("run"), final_state("straight"), atol=0, rtol=0)


@pytest.mark.slow
def test_a_mix_resumes_exactly_on_two_ranks():
    write_three()
    words = [
        "train",
        "mix.yaml",
        "--data=my_data",
        *TINY,
        "train.max_steps=12",
        "data.tests.istd=null",
        "train.devices=2",
        "--run-dir",
    ]
    run(*words, "straight").ok()
    process = start(*words, "run")
    wait_for(Path("run/checkpoints/step-00000004.ckpt").exists, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert "Resuming" in run(*words, "run").ok().out
    torch.testing.assert_close(final_state("run"), final_state("straight"), atol=0, rtol=0)


def test_an_optimiser_and_a_schedule(cli):
    follow(cli, "radam.yaml")
    rates = {row["step"]: row["learning_rate"] for row in read("runs/radam/history.json")["train"]}
    assert rates == pytest.approx({step: 0.002 * 0.5 ** (step // 5) for step in range(2, 13, 2)})
    group = torch.load("runs/radam/checkpoints/step-00000012.ckpt")["optimizer_states"][0]["param_groups"][0]
    assert list(group["betas"]) == [0.9, 0.99] and "decoupled_weight_decay" in group and "amsgrad" not in group
    cli("sweep", "radam.yaml", *TINY, "train.optimizer.eps=-1").refused("train.optimizer")


@pytest.mark.parametrize(
    "schedule", ["OneCycleLR", "ReduceLROnPlateau, patience: 0, threshold: 9, threshold_mode: abs"]
)
def test_a_schedule_resumes_exactly(cli, monkeypatch, schedule):
    words = ["train", "removal_only", *TINY, "train.validations=4", "train.log_every=1"]
    words += [f"train.schedule={{_target_: torch.optim.lr_scheduler.{schedule}}}", "--run-dir"]
    cli(*words, "straight").ok()
    if "Plateau" in schedule:
        rates = [row["learning_rate"] for row in read("straight/history.json")["train"]]
        assert rates == pytest.approx([2e-3, 2e-3, 2e-4, 2e-5])
    interrupted(cli, monkeypatch, [*words, "run"], at=2)
    cli(*words, "run").ok()
    torch.testing.assert_close(final_state("run"), final_state("straight"), atol=0, rtol=0)


def test_removal_only_starts_full_and_is_unchanged_by_its_new_guidance(cli):
    cli("train", "removal_only", *TINY, "--run-dir=first").ok()
    assert (
        "loaded model.removal from" in cli("train", "full", *TINY, "train.init_from=first", "--run-dir=full").ok().out
    )
    assert "fine-tuned from first" in Path("full/report.html").read_text()
    network, batch = (
        ShadowRemoval(load_config("full", "smoke", overrides=["train.init_from=first"])).network,
        made_up_batch(1),
    )
    theirs = load_weights("first").network(batch.image, None, batch.given_mask).image
    assert torch.equal(network(batch.image, batch.prompt, batch.given_mask).image, theirs)
    assert not torch.equal(theirs, batch.image)
    assert ShadowRemoval(
        load_config("tiny.yaml", "smoke", overrides=["train.init_from=full", "model.prompt_aware=true"])
    ).loaded == ["model.locator"]


def test_masks_without_targets_teach_and_score_the_locator_alone(cli):
    write_desoba("masks")
    shutil.rmtree("masks/shadowfree_imgs")
    cli("train", "full", *TINY, "--data=masks", "--run-dir=run").ok()
    row = read("run/metrics.json")["rows"]["dot"]
    assert row["all"]["psnr"] is None and row["bce"] > 0 and "validation_iou" in load_weights("run").origin
    assert not load_weights("run").network.removal.head.weight.any()
    cli("report", "run", "-o", "report").ok()
    assert "finished" in cli("status", "run").ok().out and not Path("report/removal.csv").exists()
    cli("train", "removal_only", *TINY, "--data=masks").refused("no locator")
    cli("data", "export", "masks", "out").refused("shadowfree_imgs")

    data = ShadowData(load_config("full", "smoke", overrides=["data.extra.masks={path: masks, share: 0.25}"])).data
    batch = first_batch(data, 16)
    assert batch.relit.tolist() == (batch.image != batch.target).flatten(1).any(1).tolist() and batch.relit.sum() == 12


def test_a_plain_trainers_epoch_is_one_pass_over_a_folder(monkeypatch):
    config, names, read_one = (
        load_config("removal_only", "smoke", write_desoba("data"), ["train.batch_size=5"]),
        [],
        Pairs.__getitem__,
    )
    monkeypatch.setattr(Pairs, "__getitem__", lambda pairs, index: names.append(index) or read_one(pairs, index))
    trainer = L.Trainer(max_epochs=2, limit_val_batches=0, enable_checkpointing=False, **QUIET)
    trainer.fit(ShadowRemoval(config), ShadowData(config))
    assert trainer.global_step == 6 and sorted(names[:12]) == sorted(names[15:27]) == list(range(12))
    assert trainer.optimizers[0].param_groups[0]["lr"] < 0.02 * config.train.learning_rate
