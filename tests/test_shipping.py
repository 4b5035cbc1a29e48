"""What leaves the checkout: ONNX files and the wheel."""

import os
import re
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, save

from pacsrnet.prompts.encode import encode
from pacsrnet.prompts.kinds import exact_prompt

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("width", "height"), [(256, 256), (301, 270)])
def test_onnxruntime_matches_torch(cli, remover, scene, width, height):
    import onnxruntime

    cli("export", "-o", "pacsrnet.onnx", "--size", width, height).ok()
    image = np.float32(scene[0].image[-height:, -width:].transpose(2, 0, 1)[None] / 255)
    prompt = encode([exact_prompt("subject", scene[0].subjects[0][-height:, -width:])], height, width)[None]
    result, mask = onnxruntime.InferenceSession("pacsrnet.onnx").run(None, {"image": image, "prompt": prompt})
    with torch.no_grad():
        expected = remover.weights.network(torch.tensor(image), torch.tensor(prompt))
    assert np.abs(result - image).max() > 0.1
    np.testing.assert_allclose(result, expected.image.clamp(0, 1), atol=1e-3)
    np.testing.assert_allclose(mask, expected.mask, atol=1e-3)

    if width == height:
        save("photo.jpg", scene[0].image)
        [example] = [
            code
            for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/remove.md").read_text(), re.S)
            if "onnx" in code
        ]
        exec(example, {})
        assert Path("out.png").is_file()


def test_the_wheel_works_outside_the_checkout(scene):
    """The new environment borrows this one's libraries, but not its pacsrnet."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*words):
        return subprocess.check_output(words, env=environment, text=True)

    call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    [wheel] = Path("dist").glob("*.whl")
    assert {"pacsrnet/presets/ablations/no_sfi.yaml", "pacsrnet/demo/static/index.html"} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    [packages] = Path("env").glob("lib/*/site-packages")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages, wheel)
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    assert str(packages) in call("env/bin/python", "-c", "import pacsrnet; print(pacsrnet.__file__)")

    pacsrnet = ["env/bin/python", "-m", "pacsrnet"]
    call(*pacsrnet, "train", "full", "--recipe", "smoke", "--run-dir", "run")
    call(*pacsrnet, "remove", save("in.png", scene[0].image), "--all", "-o", "out.png")
    call(*pacsrnet, "init", "mine")
    assert all(map(Path.is_file, map(Path, ("run/report.html", "out.png", "mine/experiments/recipes/paper.yaml"))))
