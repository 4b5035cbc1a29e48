"""The five baselines, against outputs of their released code, and through the commands that users run.

`released.npz` holds, for each method, the names and shapes of the tensors in its released code's state dict, and what
that code returned for `made_up` weights and `pair` inputs, given our fixed shuffles and noise.
"""

import json
import os
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, box, final_state, ground, read, run, save, shaded, write_srd
from PIL import Image

from pacsrnet.config.load import load_config
from pacsrnet.models.baselines.bmnet import BMNet
from pacsrnet.models.baselines.convert import convert
from pacsrnet.models.pacsrnet import PACSRNet
from pacsrnet.models.weights import load_weights
from pacsrnet.training.optimizers import rate_share

SIZES = {
    "bmnet": [(32, 32), (20, 44)],
    "shadowformer": [(64, 64), (64, 128)],
    "shadowdiffusion": [(16, 16), (8, 24)],
    "inpaint4shadow": [(16, 16), (12, 28)],
    "homoformer": [(128, 128), (128, 256)],
}
CONTAINERS = {"shadowformer": "state_dict", "homoformer": "state_dict", "inpaint4shadow": "generator"}
RELEASED = Path(__file__).with_name("released.npz")
each_method = pytest.mark.parametrize("method", SIZES)


def made_up(shapes):
    """Weights of a size at which every layer matters, and no output explodes."""
    tensors = {}
    for name, shape in shapes.items():
        values = torch.from_numpy(np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)) * 2 - 1
        if len(shape) > 1:
            gain = 2.5 if re.search(r"qkv|table|branch_\w+\.(en|de)coder|_64", name) else 1.1
            tensors[name] = gain * values * values[0].numel() ** -0.5
        else:
            tensors[name] = 0.2 * values + name.endswith("weight")
    return tensors


def pair(height, width, number=0):
    lit, mask = ground(number, height, width), box(width // 5, height // 3, width // 2 + 1, height - 3, height, width)
    image, target = (
        torch.tensor(picture).permute(2, 0, 1)[None].contiguous() / 255 for picture in (shaded(lit, mask), lit)
    )
    return image, torch.tensor(mask)[None, None].float(), target


def thinned(image):
    return image.flatten()[:: image.numel() // 250 | 1]


def released_checkpoint(method, path="theirs.pth"):
    """A file as the method's own training writes it."""
    tensors = made_up(json.loads(str(np.load(RELEASED)[method])))
    if CONTAINERS.get(method) == "state_dict":
        tensors = {f"module.{name}": tensor for name, tensor in tensors.items()}
    torch.save({CONTAINERS[method]: tensors, "epoch": 3} if method in CONTAINERS else tensors, path)
    return Path(path)


def narrow(method):
    torch.manual_seed(0)
    return PACSRNet(load_config(method, "smoke").model)


@each_method
def test_a_converted_checkpoint_gives_the_released_codes_output(method):
    network = convert(method, released_checkpoint(method)).network
    Path("theirs.pth").unlink()  # Hundreds of megabytes.
    for height, width in SIZES[method]:
        with torch.no_grad():
            result = network.remove(*pair(height, width)[:2])
        expected = np.load(RELEASED)[f"{method} {height}x{width}"]
        np.testing.assert_allclose(thinned(result), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("method", "terms"), [("bmnet", ["l1", "lab", "reverse"]), ("shadowdiffusion", ["noise", "mask"])]
)
def test_objectives_with_several_terms_sum_as_the_released_ones(method, terms):
    network = convert(method, released_checkpoint(method)).network.removal
    Path("theirs.pth").unlink()
    torch.manual_seed(0)
    with torch.no_grad():
        found = network.objective(*pair(16, 16))
    assert list(found) == terms
    assert sum(found.values()).item() == pytest.approx(np.load(RELEASED)[f"{method} loss"], rel=1e-4)


@each_method
def test_it_overfits_one_batch_and_uses_every_weight(method):
    network = narrow(method)
    batch = network.for_removal(*pair(16, 16))
    optimizer, losses = torch.optim.Adam(network.parameters(), 3e-3, fused=True), []
    while len(losses) < 2 or losses[-1] > 0.1 * losses[0]:
        assert len(losses) < 1000, losses[-1]
        torch.manual_seed(1)  # The batch includes its noise.
        losses.append(sum(network.removal.objective(*batch).values()))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []
    assert losses[-1].isfinite()


@each_method
def test_a_result_depends_on_neither_the_batch_nor_the_global_generator(method):
    network = narrow(method).eval()
    image, mask, _ = (torch.cat(maps) for maps in zip(pair(21, 30), pair(21, 30, number=1), strict=True))
    state = torch.get_rng_state()
    with torch.no_grad():
        together, alone = network.remove(image, mask), network.remove(image[1:], mask[1:])
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(together[1:], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["homoformer", "shadowformer"])
@torch.no_grad()
def test_padding_does_not_count_in_the_loss(method):
    network, (image, mask, target) = narrow(method).eval(), pair(96, 96)
    found = network.removal.objective(*network.for_removal(image, mask, target))["charbonnier"]
    torch.testing.assert_close(found, ((network.remove(image, mask) - target).square() + 1e-6).sqrt().mean())


def test_table_1_does_not_default_to_a_recipe_that_is_tuned_for_our_network(cli):
    cli("baselines").refused("--data", "budget")


def test_bmnets_couplings_run_backwards_exactly():
    coupling = BMNet(couplings=1).couplings[0]
    first, second, guide = torch.rand(3, 1, 8, 16, 16)
    there = coupling(first, second, guide)
    assert not torch.allclose(there[0], first, atol=1e-3)
    torch.testing.assert_close(coupling(*there, guide, reverse=True), (first, second))


@each_method
@pytest.mark.parametrize("recipe", ["smoke", "quick", "mini", "release", "paper", "budget"])
def test_no_recipe_changes_a_baselines_optimiser_or_size_but_smoke_narrows_it(method, recipe):
    config, paper = load_config(method, recipe), load_config(method, "paper")
    assert config.train.optimizer == "adamw" and config.train.learning_rate == paper.train.learning_rate <= 4e-4
    assert (config.model.removal == paper.model.removal) == (recipe != "smoke")


def test_converted_weights_score_remove_and_fine_tune(cli):
    cli("convert", "bmnet", released_checkpoint("bmnet"), "-o", "bmnet.safetensors").ok()
    cli("convert", "bmnet", "theirs.pth", "-o", "bmnet.safetensors").ok()
    cli("eval", "--weights=bmnet.safetensors", "--data", write_srd("srd"), "--json=scores.json").ok()
    assert list(read("scores.json")["rows"]) == ["input", "true_mask"]

    mask = box(8, 8, 24, 24)
    photo = save("photo.png", shaded(ground(0), mask))
    cli("remove", photo, "--shadow-mask", save("mask.png", mask), "--weights=bmnet.safetensors", "-o", "out.png").ok()
    assert not np.array_equal(Image.open("out.png"), Image.open(photo))

    for recipe in ("quick", "mini", "release", "paper"):
        removal = load_config("bmnet", recipe, overrides=["train.init_from=bmnet.safetensors"]).model.removal
        assert removal == load_weights("bmnet.safetensors").network.config.removal
    cli("train", "bmnet", *TINY, "train.max_steps=1", "train.init_from=bmnet.safetensors", "--run-dir=run").ok()
    before, after = (load_weights(source).network.state_dict() for source in ("bmnet.safetensors", "run"))
    moved = {name: (after[name] - before[name]).abs().max().item() for name in before}
    assert 0 < max(moved.values()) < 1e-3
    assert not any(distance for name, distance in moved.items() if ".colours." in name)


def test_a_sweep_fine_tunes_a_released_checkpoint_and_its_caption_says_how_each_row_was_made(cli):
    words = ["sweep", "bmnet,inpaint4shadow", *TINY, "train.max_steps=1", "--data", write_srd("srd"), "--run-dir=out"]
    cli(*words, "--checkpoint", f"homoformer={released_checkpoint('bmnet')}").refused("homoformer")
    cli(*words, "--checkpoint=inpaint4shadow=theirs.pth").refused("released Inpaint4Shadow")
    cli(*words, "--checkpoint=bmnet=theirs.pth").ok()
    text = Path("out/sweep.tex").read_text()
    assert "{}BMNet &" in text and "{}Inpaint4Shadow (narrowed) &" in text and "reimplemented" in text
    assert "BMNet was fine-tuned from theirs.pth, with the smoke recipe" in text
    assert "Inpaint4Shadow was trained from scratch and without its inpainting pre-training" in text
    assert [read(path)["network_size"] for path in sorted(Path("out").glob("*/*/metrics.json"))] == [
        "native",
        "256x256",
    ]


def test_shadowdiffusion_keeps_its_rate():
    train = load_config("shadowdiffusion", "paper").train
    assert {rate_share(step, 1000, train) for step in range(1000)} == {1}


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_convert_runs_no_pickle_and_refuses_what_does_not_fit(cli):
    theirs = released_checkpoint("bmnet")
    tensors, content = torch.load(theirs), theirs.read_bytes()
    torch.save(tensors | {"extra": MakesAFolder()}, "code.pth")
    torch.save({"optimizer": {}, "iter": 1}, "optimiser.pth")
    torch.save({name: tensor for name, tensor in tensors.items() if name != "CG0.bias"}, "part.pth")
    torch.save(tensors | {"CG0.bias": torch.zeros(5)}, "resized.pth")
    Path("cut.pth").write_bytes(content[:5000])
    Path("page.pth").write_text("<html>Sign in to download</html>")
    for method, path, cause in [
        ("bmnet", "code.pth", "would run code"),
        ("bmnet", "optimiser.pth", "no state dict"),
        ("bmnet", "part.pth", "stem.bias is missing"),
        ("bmnet", "resized.pth", "stem.bias does not fit"),
        ("bmnet", "cut.pth", "damaged"),
        ("bmnet", "page.pth", "another kind of file"),
        ("bmnet", "absent.pth", "No checkpoint"),
        ("homoformer", theirs, "released HomoFormer"),
        ("bmnett", theirs, "Did you mean 'bmnet'"),
    ]:
        cli("convert", method, path, "-o", "out.safetensors").refused(cause)
    cli("convert", "bmnet", theirs, "-o", theirs).refused("exists")
    assert theirs.read_bytes() == content and not Path("ran").exists() and not Path("out.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bmnet", "shadowdiffusion"])
def test_objectives_that_bypass_forward_train_on_two_ranks(method):
    said = run("train", method, *TINY, "train.devices=2", "--run-dir=run").ok().out
    assert "2 x CPU" in said and all(tensor.isfinite().all() for tensor in final_state("run").values())
