from dataclasses import replace
from pathlib import Path

import pytest

from pacsrnet import InputError
from pacsrnet.config.load import load_config
from pacsrnet.runs.identity import Identity
from pacsrnet.runs.run import Run


def test_a_mix_that_leaves_out_a_default_prompt_is_a_run_of_its_own():
    usual = Identity(load_config("full", "paper"), "data", None, {})
    dots = replace(usual, config=load_config("full", "paper", overrides=["data.prompts={dot: 1}"]))
    assert dots.folder_name != usual.folder_name
    Run.planned(dots, Path("run")).start("data", "CPU", step=0)
    assert Run.planned(dots, Path("run")).state() == "stopped"
    with pytest.raises(InputError, match=r"data\.prompts\.line: was 0\.0, is now 1\.0"):
        Run.planned(usual, Path("run"))
