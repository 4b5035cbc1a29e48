"""Tiny datasets in the real layouts, and ways to run the command line."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import default_collate

ROOT = Path(__file__).parents[1]
PACSRNET = [sys.executable, "-m", "pacsrnet"]
TINY = ["--recipe=smoke", "wandb.mode=disabled", "data.size=32", "data.scenes.held_out=3", "train.max_steps=4"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.out + self.err
        return self

    def refused(self, *fragments):
        assert self.status == 2, self.out + self.err
        assert "Traceback" not in self.err
        for fragment in fragments:
            assert fragment in self.err, self.err


def run(*words, **options):
    """Runs the command line in a process of its own."""
    done = subprocess.run([*PACSRNET, *map(str, words)], capture_output=True, text=True, timeout=600, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def start(*words, **options):
    return subprocess.Popen([*PACSRNET, *map(str, words)], start_new_session=True, **options)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def read(path):
    return json.loads(Path(path).read_text())


def final_state(folder):
    """Both the trained and the averaged weights of a run's last checkpoint, and its best weights."""
    last = sorted(Path(folder).glob("checkpoints/step-*.ckpt"))[-1]
    saved = torch.load(last, weights_only=True)
    trained = {f"trained.{name}": value for name, value in saved["current_model_state"].items()}
    return trained | saved["state_dict"] | load_file(Path(folder) / "model.safetensors")


def save(path, pixels, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels).save(path, **options)
    return path


def ground(number, height=32, width=40):
    """A smooth random picture. Different numbers look nothing alike."""
    coarse = np.random.default_rng(number).integers(110, 250, (6, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def box(left, top, right, bottom, height=32, width=40):
    mask = np.zeros((height, width), bool)
    mask[top:bottom, left:right] = True
    return mask


def shaded(picture, mask):
    return np.where(mask[..., None], picture // 2, picture)


def write_desoba(root, photos=8, pairs=lambda photo: 2, look=lambda photo: photo, suffix=".png", background=True):
    shadows = [box(4, 20, 16, 26), box(24, 20, 36, 26)]
    subjects = [box(4, 6, 9, 20), box(24, 6, 29, 20)]
    for photo in range(photos):
        lit, count = ground(look(photo)), pairs(photo)
        for n in range(count):
            others = shadows[1 - n] & (count > 1)
            layers = {
                "shadow_imgs": shaded(lit, shadows[n] | others),
                "shadowfree_imgs": shaded(lit, others),
                "object_masks": subjects[n],
                "shadow_masks": shadows[n],
            }
            if background:
                layers |= {"background_object_masks": subjects[1 - n] & (count > 1), "background_shadow_masks": others}
            for folder, pixels in layers.items():
                save(Path(root, folder, f"{photo}_{n}{suffix}"), pixels)
    return Path(root)


def _pair(scene, shot):
    lit, mask = ground(scene), box(5 + 9 * shot, 8, 18 + 9 * shot, 24)
    return shaded(lit, mask), mask, lit


def write_istd(root, plus=False):
    for split, scenes, fixed in (("train", range(4), "ours"), ("test", range(4, 6), "official")):
        for scene, shot in ((scene, shot) for scene in scenes for shot in range(2)):
            image, mask, lit = _pair(scene, shot)
            layers = {"A": image, "B": mask, "C": lit - 9} | ({f"C_fixed_{fixed}": lit} if plus else {})
            for letter, pixels in layers.items():
                save(Path(root, split, f"{split}_{letter}", f"{scene}-{shot}.png"), pixels)
    return Path(root)


def write_srd(root, masks=True, test_scenes=(4, 5)):
    for split, scenes, ending in (("train", range(4), "_no_shadow"), ("test", test_scenes, "_free")):
        for scene, shot in ((scene, shot) for scene in scenes for shot in range(2)):
            image, mask, lit = _pair(scene, shot)
            name = f"_MG_{split}{scene}{shot}"
            save(Path(root, split, "shadow", name + (".JPG.png" if shot else ".png")), image)
            save(Path(root, split, "shadow_free", f"{name}{ending}.png"), lit)
            if masks:
                save(Path(root, split, "mask", f"{name}.png"), mask)
    return Path(root)


def first_batch(data, count):
    """The first examples of a `TrainingData`, made on the CPU."""
    return default_collate([data.stream[position] for position in range(count)]).unpacked()
