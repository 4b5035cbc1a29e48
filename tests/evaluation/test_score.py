"""`eval` and `score`, and the way to the released baselines and back."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, box, ground, read, save, shaded, write_desoba, write_istd, write_srd
from PIL import Image

from pacsrnet import ShadowMask, SubjectMask
from pacsrnet.data.folders.folder import open_folder
from pacsrnet.models.config import ModelConfig
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import Usage, Weights


def resized(picture, width, height):
    return np.array(Image.fromarray(picture).resize((width, height), Image.BICUBIC))


def write_results(change, name="{}.png"):
    for sample in open_folder(Path("data")).split("test"):
        save(Path("results", name.format(sample.name)), change(sample.target))


def test_pictures_of_unknown_training_get_the_folders_leak_as_a_condition(cli, tmp_path):
    write_srd(tmp_path / "data", test_scenes=(0, 1, 2, 3, 9))
    write_results(lambda target: target)
    leak = "Leak, if results learnt from this data's train split: 6 of 10 samples"
    assert leak in cli("score", "results", "--data", "data", "--json", "s.json").ok().out
    assert read("s.json")["leaks"] == {"train": 6, "val": 2}
    shutil.rmtree("data")
    cli("report", "s.json", "-o", "out").ok()
    assert all(leak[:30] in Path("out", name).read_text() for name in ("tables.md", "removal.tex", "report.html"))


def test_a_leak_is_of_what_the_weights_and_their_starting_weights_trained_on(cli, tmp_path, smoke_run):
    write_srd(tmp_path / "data", test_scenes=(0, 1, 2, 3, 9))
    said = cli("eval", "--data=data", f"--weights={smoke_run}", "--json=s.json").ok().out
    assert "trained on built-in scenes" in said and "No leaks" in said and read("s.json")["leaks"] == {}

    cli("train", "removal_only", *TINY, "--data=data", "--run-dir=first").ok()
    write_desoba(tmp_path / "later", look=lambda photo: 100 + photo)
    cli("train", "removal_only", *TINY, "--data=later", "train.init_from=first", "--run-dir=second").ok()
    for number, sample in enumerate(open_folder(Path("data")).split("train")):  # Under other names, as a test set.
        for folder, pixels in (("test_A", sample.image), ("test_B", sample.shadow), ("test_C", sample.target)):
            save(f"copy/test/{folder}/{number}.jpg", pixels, quality=98)
    said = cli("eval", "--data=copy", "--weights=second", "--json=s.json").ok().out
    assert "6 of 6 samples show a photo or scene that it was trained on" in said
    cli("report", "s.json", "-o", "out").ok()
    assert "trained on data (SRD layout) + later (DESOBAv2 layout)" in Path("out/removal.tex").read_text()


def test_the_shipped_weights_know_their_training_pairs(remover):
    [srd] = [data for data in remover.weights.trained_on if "SRD" in data["name"]]
    assert len(srd["train"]) > 16 * 200


def test_a_folder_without_splits_is_scored_whole_unless_it_was_trained_on(cli, tmp_path, smoke_run):
    write_desoba(tmp_path / "data", photos=10)
    cli("train", "removal_only", *TINY, "--data=data", "--run-dir=run").ok()
    write_results(lambda target: target)
    for words, samples in (
        (["eval", f"--weights={smoke_run}"], 20),
        (["eval", "--weights=run"], 2),
        (["score", "data/shadowfree_imgs"], 20),
        (["score", "results"], 2),
    ):
        assert "Leak" not in cli(*words, "--data=data", "--json=s.json").ok().out
        assert read("s.json")["samples"] == samples


def test_bench_does_not_replace_scores(cli, tmp_path):
    write_istd(tmp_path / "data")
    cli("score", "data/test/test_C", "--data", "data", "--json", "s.json").ok()
    cli("bench", "--networks=full:smoke", "--json=s.json").refused("s.json", "would overwrite")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda target: np.hstack([target] * 3), "another aspect ratio"),
        (lambda target: target[:, :32], "another aspect ratio"),
        (lambda target: np.pad(target, ((0, 8), (0, 0), (0, 0))), "padded"),
        (lambda target: np.pad(target, ((0, 4), (0, 5), (0, 0)), mode="reflect"), "padded"),
        (lambda target: np.pad(target, ((0, 224), (0, 216), (0, 0)), mode="edge"), "padded"),
    ],
)
def test_padded_cropped_and_side_by_side_results_are_refused(cli, tmp_path, change, reason):
    write_istd(tmp_path / "data")
    write_results(change)
    cli("score", "results", "--data", "data").refused("but its target is 40x32", reason)


@pytest.mark.parametrize("size", [(256, 256), (80, 64), (21, 17)])
def test_a_resized_result_is_scored_and_recorded(cli, tmp_path, size):
    write_istd(tmp_path / "data")
    write_results(lambda target: resized(target, *size))
    said = cli("score", "results", "--data", "data", "--json", "s.json").ok().out
    assert read("s.json")["resized"] == {"{}x{}".format(*size): 4} and "4 results" in said and "were resized" in said
    assert read("s.json")["rows"]["result"]["all"]["psnr"] > 38


@pytest.mark.parametrize("command", [["eval"], ["score", "results"]])
def test_a_second_data_folder_is_refused(cli, command):
    cli(*command, "--data", "a", "--data", "b").refused("--data was given twice")


@pytest.mark.parametrize("file", ["s.json", "s.per_image.csv"])
def test_scores_replace_scores_and_nothing_else(cli, tmp_path, file):
    write_istd(tmp_path / "data")
    for _ in range(2):
        cli("score", "data/test/test_C", "--data", "data", "--json", "s.json").ok()
    Path(file).write_text('{"rows": "mine"}')
    cli("score", "data/test/test_C", "--data", "data", "--json", "new/../s.json").refused("would overwrite", file)


def test_results_are_found_as_the_released_code_names_them(cli, tmp_path):
    root = write_istd(tmp_path / "data")
    for path in list(root.glob("test/*/*")):
        path.rename(path.with_name({"4-0": "a.b", "4-1": "c", "5-0": "c-1", "5-1": "c-10"}[path.stem] + ".png"))
    for place, path in enumerate(sorted(root.glob("test/test_C/*"), key=lambda path: path.name), start=1):
        target, name = np.array(Image.open(path)), path.name.split(".")[0]
        save(f"bmnet/{name}.png", target)
        for role, pixels in (("pre", target), ("in_s", ground(9))):
            save(f"inpaint4shadow/{name}_{role}.png", pixels)
        for role, pixels in (("sr", target), ("hr", resized(target, 256, 256)), ("sr_process", ground(9))):
            save(f"shadowdiffusion/800_{place}_{role}.png", pixels)
    for folder in ("bmnet", "inpaint4shadow", "shadowdiffusion"):
        cli("score", folder, "--data", "data", "--json", "s.json").ok()
        assert read("s.json")["rows"]["result"]["all"]["psnr"] == 100
    save("shadowdiffusion/800_2_hr.png", ground(9))
    cli("score", "shadowdiffusion", "--data", "data").refused("800_2_hr.png is not the target of c-1")


def test_exports_have_the_folders_and_lists_that_each_released_code_reads(cli, tmp_path):
    root = write_istd(tmp_path / "data")
    for path in root.glob("train/*/[01]-*"):
        save(path, np.array(Image.open(path)).repeat(2, axis=1))
    for reader, prefix in (("homoformer", "train"), ("shadowformer", "test"), ("shadowdiffusion", "test")):
        cli("data", "export", "data", reader, "--for", reader).ok()
        for split in ("val", "test"):
            assert sorted(path.name for path in Path(reader, split).iterdir()) == [f"{prefix}_{x}" for x in "ABC"]
        assert open_folder(Path(reader)).counts() == open_folder(root).counts()
    cli("data", "export", "data", "my_Archive", "--for", "shadowdiffusion").refused("_A")

    assert "resized to 256x256" in cli("data", "export", "data", "b", "--for", "BMNet").ok().out
    assert {Image.open(path).size for path in Path("b").glob("train/*/*")} == {(256, 256)}
    first = Path("b/groups_test.txt").read_text().splitlines()[0].split("|")
    assert first == [str(tmp_path / f"b/test/test_{letter}/4-0.png") for letter in "ABC"]
    cli("data", "export", "data", "i", "--for", "inpaint4shadow").ok()
    for role, letter in (("shadow", "A"), ("mask", "B"), ("gt", "C")):
        files = sorted(map(str, tmp_path.glob(f"i/val/val_{letter}/*")))
        assert files and json.loads(Path(f"i/val_{role}.json").read_text()) == files


def test_the_pipeline_is_scored_on_what_remove_gives(cli, remover, scene):
    sample = scene[0]
    layers = (sample.image, sample.target, sample.subjects[0], sample.shadow)
    for folder, pixels in zip(("shadow_imgs", "shadowfree_imgs", "object_masks", "shadow_masks"), layers, strict=True):
        save(f"test/{folder}/a.png", pixels)
    weights = remover.weights
    Weights(weights.network, Usage(["subject"], weights.usage.size, weights.usage.zoom)).save(Path("w.safetensors"))
    options = ["--weights", "w.safetensors", "--no-segmenter", "--native"]
    cli("eval", "--pipeline", "--data", "test", *options, "--json", "s.json").ok()
    scores, direct = read("s.json"), type(remover).from_pretrained("w.safetensors", segmenter=False)
    assert (scores["scored"], list(scores["rows"])) == ("pipeline", ["input", "true_mask", "subject"])

    for row, prompt in (("true_mask", ShadowMask(sample.shadow)), ("subject", SubjectMask(sample.subjects[0]))):
        result = direct.predict(sample.image, prompt)
        squares = (result.image / 255 - sample.target / 255) ** 2
        for region, where in (("all", 1), ("shadow", sample.shadow[..., None])):
            expected = -10 * np.log10((squares * where).mean())
            assert scores["rows"][row][region]["psnr"] == pytest.approx(expected, abs=1e-3)
        assert scores["rows"][row]["all"]["psnr"] > scores["rows"]["input"]["all"]["psnr"] + 3
    found = result.mask >= 0.5
    assert scores["rows"]["subject"]["iou"] == pytest.approx(
        (found & sample.shadow).sum() / (found | sample.shadow).sum()
    )


def test_weights_import_a_users_module_only_when_it_is_trusted(cli, tmp_path, monkeypatch):
    Path("doubling.py").write_text(
        "import torch\n\nclass Net(torch.nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n"
        "        self.gain = torch.nn.Parameter(torch.ones(()))\n\n"
        "    def forward(self, image, mask):\n        return image * (1 + self.gain * mask)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    network = PACSRNet(ModelConfig(prompt_aware=False, removal={"_target_": "doubling.Net"}))
    Weights(network, Usage([], 32), {"name": "mine"}).save(Path("w.safetensors"))
    del sys.modules["doubling"]
    lit, mask = ground(0) // 2 * 2, box(5, 8, 18, 24)
    for folder, pixels in (("shadow", shaded(lit, mask)), ("shadow_free", lit), ("mask", mask)):
        save(f"test/{folder}/a.png", pixels)
    evaluate = ["eval", "--data", "test", "--weights", "w.safetensors", "--json", "s.json"]

    cli(*evaluate).refused("doubling", "--trust")
    assert "doubling" not in sys.modules
    cli(*evaluate, "--trust", "doubling").ok()
    assert read("s.json")["rows"]["true_mask"]["all"]["psnr"] == 100 and read("s.json")["parameters"] == 1
    del sys.modules["doubling"]
    assert "--trust" in cli("report", "s.json", "-o", "out").ok().out
    assert "doubling" not in sys.modules and not Path("out/figures").exists()
    cli("report", "s.json", "-o", "out", "--trust", "doubling").ok()
    assert Path("out/figures/methods.pdf").is_file()
    assert list(csv.DictReader(Path("out/removal.csv").read_text().splitlines()))[1]["All PSNR"] == "100.0"


def test_check_and_score_import_only_what_they_need(tmp_path):
    write_desoba(tmp_path / "data", photos=3)
    script = (
        "import sys; from pacsrnet.cli import main\n"
        "assert main(['data', 'check', 'data']) == 0 and 'torch' not in sys.modules\n"
        "assert main(['score', 'data/shadowfree_imgs', '--data', 'data']) == 0\n"
        "heavy = {'lightning', 'torchmetrics', 'kornia', 'matplotlib', 'pyvips', 'pacsrnet.models.pacsrnet'}\n"
        "assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
