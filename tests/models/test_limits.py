"""Damaged weights and absurd sizes are refused before they take any memory."""

import json
import math

import pytest
import torch
from helpers import ROOT
from safetensors.torch import save_file

from pacsrnet.config.load import load_config
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import SHIPPED, read_weights

BASELINE = "pacsrnet.models.baselines."
REMOVE = ["remove", ROOT / "tests/files/scene.jpg", "--shadow-mask", ROOT / "tests/files/scene-shadow.png"]
REMOVE += ["--weights=edited.safetensors", "-o", "out.png"]


@pytest.fixture
def nothing_built(monkeypatch):
    monkeypatch.setattr(torch.nn.Conv2d, "__init__", lambda *_, **__: pytest.fail("a layer was built"))


def write(header, tensors):
    save_file(tensors, "edited.safetensors", {"pacsrnet": json.dumps(header)})


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_weights_that_are_not_finite_are_refused(cli, tmp_path, value):
    header, tensors = read_weights(SHIPPED)
    tensors["removal.head.bias"][3] = value
    write(header, tensors)
    cli(*REMOVE).refused("edited.safetensors", "NaN", "removal.head.bias")
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize(
    ("section", "change", "cause"),
    [
        ("model", {"prompt_widths": [40000] * 5}, "model.prompt_widths"),
        ("model", {"removal_depths": [10**6] * 5}, "model.removal_depths"),
        ("model", {"prompt_widths": [1000] * 5}, "larger network than it holds"),
        ("model", {"window": 4096}, "model.window"),
        ("model", {"window": 7.5}, "model.window"),
        ("model", {"prompt_aware": False, "removal": {"_target_": f"{BASELINE}bmnet.BMNet", "couplings": 999}}, "999"),
        ("usage", {"size": 100000}, "usage.size"),
        ("usage", {"size": 0}, "usage.size"),
        ("usage", {"size": "256"}, "usage.size"),
        ("usage", {"zoom": 10**6}, "usage.zoom"),
        ("usage", {"prompts": None}, "usage.prompts"),
    ],
)
def test_an_absurd_header_is_refused(cli, nothing_built, section, change, cause):
    header, tensors = read_weights(SHIPPED)
    write(header | {section: header[section] | change}, tensors)
    cli(*REMOVE).refused("edited.safetensors", cause)


@pytest.mark.parametrize(
    ("experiment", "setting", "cause"),
    [
        ("full", "model.removal_widths=[8,8,160000]", "model.removal_widths"),
        ("full", "model.prompt_depths=[1,1,100000]", "model.prompt_depths"),
        ("full", "model.prompt_widths=[4000,4000,4000]", "parameters"),
        ("full", "model.window=500", "model.window"),
        ("full", "data.zoom=5000", "data.zoom"),
        ("full", "model.stride=500", "model.stride"),
        ("full", "model.expansion=100000", "model.expansion"),
        ("homoformer", "model.removal.width=3200", "model.removal.width"),
        ("shadowformer", "model.removal.window=800", "model.removal.window"),
        ("shadowformer", "model.removal.width=7", "multiple of 2"),
        ("shadowdiffusion", "model.removal.width=6400", "model.removal.width"),
        ("inpaint4shadow", "model.removal.width=6400", "model.removal.width"),
        ("bmnet", "model.removal.couplings=100000", "model.removal.couplings"),
    ],
)
def test_an_absurd_setting_is_refused(cli, nothing_built, experiment, setting, cause):
    cli("train", experiment, "--recipe=smoke", setting).refused(cause)


@pytest.mark.parametrize("experiment", ["full", "removal_only", "no_sfi", "no_sfi_matched"])
def test_the_count_made_before_building_is_just_below_the_true_one(experiment):
    config = load_config(experiment, "paper").model
    with torch.device("meta"):
        true = sum(parameter.numel() for parameter in PACSRNet(config).parameters())
    assert 0.95 * true < config.least_parameters() <= true
