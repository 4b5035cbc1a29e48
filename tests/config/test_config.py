from pathlib import Path

import pytest
from helpers import ROOT

from pacsrnet.config.load import config_yaml, load_config
from pacsrnet.config.schema import Config


def test_layers_apply_in_order():
    Path("mine.yaml").write_text("base: no_sfi\ntrain:\n  max_steps: 7\n  batch_size: 2\n")
    config = load_config("mine.yaml", "smoke", overrides=["train.batch_size=4", "train.learning_rate=1e-3"])
    assert (config.name, config.model.sfi, config.data.size) == ("mine", False, 64)
    assert (config.train.max_steps, config.train.batch_size, config.train.learning_rate) == (7, 4, 0.001)


def test_the_default_recipe_follows_the_data():
    assert load_config("full").recipe == "quick"
    paper = load_config("full", data=Path("somewhere"))
    assert (paper.recipe, list(paper.data.prompts), paper.loss.removal_weight) == (
        "paper",
        ["dot", "line", "subject"],
        3,
    )


@pytest.mark.parametrize("text", ["${oc.env:HOME}", "a\\${b", "007", "no", "<b>a_b&c: #'\""])
def test_a_resolved_file_repeats_the_run_and_keeps_text_as_text(text):
    Path("recipe.yaml").write_text("base: smoke\n")
    config = load_config("no_guidance", "recipe.yaml", Path(text), [f"name={text}"])
    Path("recipe.yaml").unlink()
    Path("config.yaml").write_text(config_yaml(config))
    assert load_config("config.yaml") == config and config.name == Path(config.data.path).name == text


def test_files_from_windows_editors_read_the_same():
    Path("mine.yaml").write_bytes(b"\xef\xbb\xbfbase: full\r\n\r\nmodel:\r\n  sfi: False \r\ntrain:\r\n")
    assert load_config("mine.yaml").result_settings() == load_config("no_sfi").result_settings()


@pytest.mark.parametrize(
    ("words", "fragments"),
    [
        (["ful"], ["experiment 'ful'", "Did you mean 'full'"]),
        (["full", "--recipe", "quik"], ["Did you mean 'quick'"]),
        (["full", "train.max_step=3"], ["Did you mean 'train.max_steps'"]),
        (["full", "model.sfi=maybe"], ["model.sfi"]),
        (["full", "train.max_steps=0"], ["train.max_steps must be at least 1"]),
        (["full", "train.learning_rate=nan"], ["train.learning_rate"]),
        (["full", "train.optimizer=adam"], ["Did you mean 'adamw'"]),
        (["full", "data.prompts.dots=1"], ["Did you mean 'dot'"]),
        (["full", "model.heads=[1,1]"], ["one entry per scale"]),
        (["full", "max_steps"], ["key=value"]),
        (["full", "train.devices=3"], ["3 devices cannot share"]),
        (["full", "train.accelerator=cuda"], ["finds 0"]),
        (["full", "train.init_from=absent"], ["No weights"]),
        (["full", "train.init_from="], ["train.init_from= is empty"]),
        (["full", "train.init_from=shipped"], ["--recipe release"]),
        (["full", "wandb.project=lab/shadows"], ["wandb.entity=lab"]),
        (["full", "model.removal._target_=absent.Net"], ["model.removal", "cannot import absent"]),
        (["full", "model.removal._target_=os.getcwd"], ["not a class"]),
        (["full", "model.prompt_block.wdth=3"], ["model.prompt_block", "wdth"]),
        (["full", "loss.extra.mine._target_=torch.nn.L1Loss"], ["`weight`"]),
        (["full", "train.callbacks.mine=3"], ["train.callbacks.mine", "_target_"]),
    ],
)
def test_bad_settings_are_refused_by_name(cli, words, fragments):
    cli("train", *words).refused(*fragments)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (b"model:\n  sif: false\n", "Did you mean 'model.sfi'"),
        (b"base: bad.yaml\n", "its own base"),
        (b"model:\n\tsfi: false\n", "not valid YAML"),
        (b"seed: 1\nseed: 2\n", "duplicate key"),
        (b"- a\n- b\n", "key: value"),
        (b"", "key: value"),
        (b"seed: ???\n", "seed is still ???"),
        (b"model: 3\n", "model"),
        (b"data:\n  prompts: dot\n", "data.prompts"),
        (b"format: 99\n", "Upgrade pacsrnet"),
        ("seed: 1\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_bad_files_are_refused_by_name(cli, content, fragment):
    Path("bad.yaml").write_bytes(content)
    cli("train", "bad.yaml").refused("bad.yaml", fragment)


def test_init_copies_files_that_then_take_precedence(cli):
    cli("init", ".").ok()
    Path("ablations/no_sfi.yaml").write_text("base: full\nseed: 5\n")
    assert load_config("no_sfi").seed == 5
    cli("init", ".").refused("nothing is overwritten")


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [
        key for key in Config().flat() if f"`{key.removesuffix('._target_')}`" not in page and "prompts." not in key
    ] == []


def test_a_recipe_that_is_a_number_is_unknown(cli):
    Path("bad.yaml").write_text("recipe: 3\n")
    cli("train", "bad.yaml").refused("Unknown recipe '3'")


def test_a_mix_of_prompts_replaces_the_recipes_and_one_kind_changes_it():
    Path("dots.yaml").write_text("base: full\ndata:\n  prompts: {dot: 1}\n")
    assert load_config("dots.yaml", "smoke").data.prompts == {"dot": 1}
    assert load_config("full", "smoke", overrides=["data.prompts={line: 2}"]).data.prompts == {"line": 2}
    changed = load_config("full", "paper", overrides=["data.prompts.line=0"]).data.prompts
    assert changed == {"dot": 1, "line": 0, "subject": 1}


def test_a_runs_own_file_takes_no_other_recipe(cli):
    Path("config.yaml").write_text(config_yaml(load_config("full", "smoke")))
    cli("train", "config.yaml", "--recipe=paper").refused("holds every setting")
    cli("train", "config.yaml", "recipe=paper").refused("holds every setting")
    assert load_config("config.yaml", "smoke") == load_config("full", "smoke")


def test_an_ablation_is_its_own_keys_over_any_base():
    config = load_config("no_sparse", "smoke", base="removal_only")
    assert (config.model.prompt_aware, config.model.sparse_attention) == (False, False)
    base, idle = load_config("removal_only", "smoke"), load_config("no_sfi", "smoke", base="removal_only")
    assert idle.effective_settings() == base.effective_settings() != config.effective_settings()
    assert load_config("no_sfi").effective_settings() != load_config("full").effective_settings()


def test_a_new_target_drops_the_old_ones_arguments():
    Path("a.yaml").write_text("base: removal_only\nmodel:\n  removal: {_target_: a.A, width: 4, depth: 2}\n")
    Path("b.yaml").write_text("base: a.yaml\nmodel:\n  removal: {_target_: b.B, scale: -1}\n")
    changed = load_config("a.yaml", overrides=["model.removal.width=1e-3"])
    assert changed.model.removal == {"_target_": "a.A", "width": 0.001, "depth": 2}
    assert load_config("b.yaml").model.removal == {"_target_": "b.B", "scale": -1}
