import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ground, read, save, write_desoba

from pacsrnet.files import csv_text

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
        re.sub(r'"source_hash": "\w+"', '"source_hash": "older"', Path("perfect.json").read_text())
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
    assert markdown.count("made by different code") == 1 and "Published" not in markdown
    assert not re.search(r'(src|href)="(?!data:)', page)
    kinds = {"subjects-1", "masks-1", "guidance-1", "worst-1", "methods", "errors"}
    assert {path.stem.removeprefix("set1-") for path in Path("out/figures").glob("set1-*")} == kinds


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
