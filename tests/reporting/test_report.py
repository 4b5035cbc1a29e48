import csv
import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import box, ground, read, save, shaded, write_desoba
from PIL import Image

from pacsrnet.data.folders.folder import open_folder
from pacsrnet.files import csv_text
from pacsrnet.reporting.entries import Entry, chosen_samples
from pacsrnet.reporting.figures import side_by_side
from pacsrnet.reporting.plates import heat
from pacsrnet.reporting.report import write_report

NAME = "<b>a_b&c"


@pytest.fixture
def scored(cli, tmp_path, smoke_run):
    """The smoke weights and a perfect method, both scored on one folder."""
    write_desoba(tmp_path / "data", photos=3)
    data = ["--data", "data", "--split", "all"]
    cli("eval", *data, "--weights", smoke_run, "--json", "ours.json", "--save", "results", "--name", NAME).ok()
    cli("score", "data/shadowfree_imgs", *data, "--json", "perfect.json", "--name", "=perfect $x^ 100%|#").ok()
    return data


def test_saved_results_score_as_eval_scored_them(cli, scored):
    cli("score", "results/dot", *scored, "--json", "again.json").ok()
    ours, again = read("ours.json"), read("again.json")
    assert list(again["rows"]) == ["input", "result"] and list(ours["robustness"]) == ["1", "2", "4", "8"]
    assert again["rows"]["result"]["all"] == ours["rows"]["dot"]["all"]
    assert read("perfect.json")["rows"]["result"]["all"] == {"psnr": 100, "ssim": pytest.approx(1), "lab_mae": 0}
    records = [r for r in csv.DictReader(Path("ours.per_image.csv").read_text().splitlines()) if r["row"] == "dot"]
    assert sum(float(r["all.psnr"]) for r in records) / 6 == pytest.approx(ours["rows"]["dot"]["all"]["psnr"])


def test_a_missing_or_ambiguous_result_is_an_error(cli, scored):
    save("results/dot/1_0.jpg", ground(0))
    cli("score", "results/dot", *scored).refused("1_0.jpg and 1_0.png")
    Path("results/dot/2_1.png").unlink()
    cli("score", "results/dot", *scored).refused("lacks 1 of 6", "2_1")


def test_a_report_keeps_test_sets_apart_and_names_as_text(cli, scored, smoke_run):
    Path("perfect.json").write_text(
        re.sub(r'metrics.py": "\w+"', 'metrics.py": "older"', Path("perfect.json").read_text())
    )
    shutil.move("data", "moved")
    cli("report", "ours.json", "perfect.json", smoke_run, "-o", "out", "--data", "moved").ok()
    first, second = (
        [row[0] for row in csv.reader(Path(f"out/set{n}-removal.csv").read_text().splitlines())] for n in (1, 2)
    )
    assert (
        f"{NAME}, dot" in first
        and "'=perfect $x^ 100%|#" in first
        and "full, dot" in second
        and "full, dot" not in first
    )
    page, markdown, latex = (Path("out", name).read_text() for name in ("report.html", "tables.md", "tables.tex"))
    assert NAME not in page + markdown + latex
    assert (
        "&lt;b&gt;a_b&amp;c" in page
        and "&lt;b&gt;a_b&amp;c" in markdown
        and r"\textless{}b\textgreater{}a\_b\&c" in latex
    )
    assert markdown.count("made by different code") == 3 and "Published" not in markdown
    assert not re.search(r'(src|href)="(?!data:)', page)
    kinds = {"subjects-1", "masks-1", "guidance-1", "worst-1", "methods", "errors"}
    assert {path.stem.removeprefix("set1-") for path in Path("out/figures").glob("set1-*")} == kinds


@pytest.fixture
def pictures(cli, tmp_path):
    """Another method's scores on four scenes, of which only two have a shadow that can be seen."""
    for scene, shot in itertools.product(range(4), range(2)):
        lit, mask = ground(scene, 300, 420), box(100, 80, 260, 200, 300, 420) & (scene % 2 == 1)
        for letter, pixels in zip("ABCD", (shaded(lit, mask), mask, lit, lit - 5), strict=True):
            save(f"test/test_{letter}/{scene}-{shot}.png", pixels)
    cli("score", "test/test_D", "--data", "test", "--json", "s.json", "--name", "theirs").ok()
    return open_folder(Path("test")).split("test")


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_report_replaces_no_file_that_it_did_not_write(cli, pictures):
    Path("paper/figures").mkdir(parents=True)
    for names in (["report.html", "tables.tex"], ["removal.csv", "figures/methods.pdf"]):
        for name in names:
            Path("paper", name).write_text("mine")
        cli("report", "s.json", "-o", "new/../paper").refused("already exists", "did not write")
        assert files(Path("paper")) == dict.fromkeys(names, b"mine")
        for name in names:
            Path("paper", name).unlink()


def test_a_report_replaces_its_own_files_unless_they_were_edited(cli, pictures):
    Path("paper/figures").mkdir(parents=True)
    mine = ["main.tex", "masks.csv", "figures/teaser.png"]
    for name in mine:
        Path("paper", name).write_text("Method,IoU\nmine,1\n")
    cli("report", "s.json", "-o", "paper").ok()
    shutil.rmtree("test")
    cli("report", "s.json", "-o", "paper").ok()
    ours = [".pacsrnet-report.json", "report.html", "tables.md", "tables.tex", "removal.csv", "removal.tex"]
    assert set(files(Path("paper"))) == {*mine, *ours} and "theirs" in Path("paper/tables.md").read_text()
    Path("paper/removal.tex").write_text(Path("paper/removal.tex").read_text().replace("theirs", "Theirs"))
    cli("report", "s.json", "-o", "paper").refused("removal.tex", "edited")


def test_figures_show_distinct_visible_shadows_or_the_chosen_samples(cli, pictures):
    assert sorted(shown.sample.name for shown in chosen_samples(pictures)) == ["1-0", "3-0"]
    shown = chosen_samples(pictures, ["2-1", "1-1.png@210,150"])
    methods, errors = side_by_side({"theirs": [each.sample.target - 5 for each in shown]}, shown, False)
    assert [label for label, _ in methods.rows] == ["2-1", "1-1"]
    result, error = methods.rows[1][1][2], errors.rows[1][1][2]
    assert result.text == error.text == f"{20 * np.log10(255 / 5):.2f} dB"
    assert result.zoom == pytest.approx(((210 - 24) / 420, (150 - 24) / 300, 48 / 300))
    assert (error.pixels == heat(np.array(5 / 40))).all()
    cli("report", "s.json", "-o", "out", "--sample", "9-9").refused("no such sample", "9-9")

    cli("report", "s.json", "-o", "out", "--sample", "1-1").ok()
    pdf, png = Path("out/figures/methods.pdf").read_bytes(), Image.open("out/figures/methods.png")
    assert len(re.findall(rb"/Width 420\s+/Height 300", pdf)) == 4 and b"Type3" not in pdf
    assert pictures[3].target[0].tobytes() in png.tobytes()


def test_figure_7_gives_our_network_the_mask_that_it_shows(scored, smoke_run):
    held_out = open_folder(Path("data")).held_out("all")
    sample = held_out.samples[0]
    [result] = Entry.read(Path("ours.json")).results(held_out, [sample])
    given, prompted = (np.array(Image.open(f"results/{row}/{sample.name}.png")) for row in ("true_mask", "dot"))
    assert np.abs(result - given.astype(int)).max() <= 1 < np.abs(result - prompted.astype(int)).max()


def test_runs_that_differ_only_in_their_seed_share_a_row(smoke_run, tmp_path):
    for name, changes in (("a", {}), ("b", {"seed": 7}), ("c", {"seed": 8, "train.learning_rate": 1})):
        (tmp_path / name).mkdir()
        for file in ("metrics.json", "history.json"):
            shutil.copy(smoke_run / file, name)
        Path(name, "run.json").write_text(
            json.dumps({"format": 3, "settings": read(smoke_run / "run.json")["settings"] | changes})
        )
    table = write_report([Path(name) for name in "abc"], Path("out"))[0]
    dots = {row.label: row.cells[0].spread for row in table.rows if row.label.endswith(", dot")}
    assert dots == {"full (a), dot": 0, "full (c), dot": None}


def test_scores_never_overwrite_other_files(cli, smoke_run):
    for name in ("metrics.json", "model.safetensors"):
        cli("eval", "--json", smoke_run / name).refused("would overwrite")


def test_only_scores_can_be_reported(cli, smoke_run):
    cli("report", ".", "-o", "out").refused("metrics.json does not exist")
    cli("report", smoke_run / "run.json", "-o", "out").refused("holds no scores")


def test_formulas_stay_text_in_csv_but_numbers_stay_numbers():
    assert csv_text([["=1+1", "@x", "-cmd", "-0.25", -1, "-"]]) == "'=1+1,'@x,'-cmd,-0.25,-1,-\r\n"


@pytest.mark.slow
@pytest.mark.needs("pdflatex", "chromium")
def test_the_latex_compiles_and_the_page_shows_in_a_browser(cli, scored, browser_page):
    cli("report", "ours.json", "perfect.json", "-o", "out").ok()
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"], cwd="out", check=True)
    browser_page.goto(Path("out/report.html").resolve().as_uri())
    assert (
        browser_page.get_by_role("cell", name=f"{NAME}, line").count() == 2 and browser_page.locator("b").count() == 0
    )
    assert browser_page.evaluate("[...document.images].filter(image => image.naturalWidth > 300).length") == 6
    assert browser_page.evaluate("document.documentElement.scrollWidth <= innerWidth")
