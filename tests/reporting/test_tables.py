"""Tables of made-up scores, whose every cell can be worked out by hand."""

import csv
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from pacsrnet.evaluation.scores import Scores
from pacsrnet.reporting.comparison import write_comparison

PROMPTS = ("true_mask", "dot", "line", "subject")


def scores(psnr, rows=("true_mask",), untouched=19, **changes):
    """Each further row is 1 dB worse. The higher the PSNR, the lower the error."""

    def row(value, masks):
        metrics = {"psnr": value, "ssim": 0.9, "lab_mae": 100 / value}
        regions = {f"{region}.{key}": metrics[key] for region in ("shadow", "non_shadow", "all") for key in metrics}
        return regions | ({"iou": value / 100, "bce": 0.1, "collateral": None} if masks else {})

    rows = {"input": row(untouched, False)} | {key: row(psnr - n, n > 0) for n, key in enumerate(rows)}
    made = Scores("", "network", "mine (SRD layout)", "test", 10, "one", "256x256", rows, {"source_hash": "same"})
    return replace(made, parameters=12_345_678, macs=45_600_000_000, **changes)


def written(results, kind, notes=()):
    write_comparison(Path("out"), "sweep", results, kind, notes)
    records = {row.pop(next(iter(row))): row for row in csv.DictReader(Path("out/sweep.csv").read_text().splitlines())}
    return Path("out/sweep.md").read_text(), Path("out/sweep.tex").read_text(), records


def line(text, start):
    return next(line for line in text.splitlines() if line.startswith(start))


METHODS = {
    "homoformer": {0: scores(31), 1: scores(33)},
    "full": {0: scores(30, PROMPTS), 1: scores(34.5, PROMPTS, reused=True)},
    "λ=1 & 50%_x": {0: scores(20, resized={"256x256": 10})},
    "broken": {},
}


def test_table_1_has_groups_arrows_ranks_spreads_and_costs():
    markdown, latex, records = written(METHODS, "methods", ["broken failed: no memory."])
    assert r"& \multicolumn{3}{c}{Shadow} & \multicolumn{3}{c}{Non-shadow} & \multicolumn{3}{c}{All} &" in latex
    assert r"Method & PSNR\,$\uparrow$ & SSIM\,$\uparrow$ & RMSE\,$\downarrow$ &" in latex
    assert line(latex, "{}PACSRNet, true mask").split(" & ")[1:4:2] == [
        r"\textbf{32.25}{\tiny$\pm$3.18}",
        r"\textbf{3.116}{\tiny$\pm$.307}",
    ]
    assert line(latex, "{}HomoFormer").startswith(r"{}HomoFormer & \underline{32.00}{\tiny$\pm$1.41} &")
    assert line(latex, "{}HomoFormer").endswith(r"& 12.35 & 45.6 \\") and "bf" not in line(latex, "{}Input")
    assert line(markdown, "| homoformer").startswith("| homoformer | <ins>32.00 ± 1.41</ins> |")
    assert (records["homoformer"]["All PSNR"], records["homoformer"]["All PSNR std"]) == ("32.0", "1.414214")
    assert all(not cell or float(cell) >= 0 for row in records.values() for cell in row.values())
    assert r"{}\ensuremath{\lambda}=1 \& 50\%\_x" in latex
    for words in ("PACSRNet was reused", "10 results", "no memory", "(2 each; ", "| broken | failed |"):
        assert words in markdown and (words in latex or "|" in words)
    fragment = Path("out/sweep-removal.tex").read_text()
    assert r"\label{tab:sweep-removal}" in fragment and "documentclass" not in fragment and fragment in latex


@pytest.mark.parametrize(
    ("data", "kind", "expected"),
    [
        ("SRD", "methods", []),
        ("ISTD", "methods", []),
        ("ISTD+", "methods", ["Table 1, ISTD+"]),
        ("PCSRD", "methods", ["Table 1, PCSRD", "Table 3, predicted masks"]),
        ("PCSRD", "ablation", ["Table 2, ablations"]),
    ],
)
def test_only_the_published_rows_for_the_data_are_shown(data, kind, expected):
    markdown, _, _ = written({"full": {0: scores(30, dataset=data)}}, kind)
    assert [line.partition(": ")[2] for line in markdown.splitlines() if "Published in" in line] == expected


def test_a_grid_is_ranked_on_validation_and_only_among_its_like():
    results = {
        "lr=1": {0: scores(40, weights={"validation_psnr": 25})},
        "lr=2": {0: scores(30, weights={"validation_psnr": 27})},
        "prompted": {0: scores(35, PROMPTS, weights={"validation_psnr": 50})},
    }
    markdown, _, records = written(results, "grid")
    assert list(records) == ["lr=2", "lr=1", "prompted"] and records["prompted"]["Test PSNR"] == "33.0"
    assert markdown.count("**") == 2 and "| lr=2 | 1 | **27.00** | 30.00 |" in markdown


def test_test_sets_never_share_a_table():
    markdown, _, records = written({"a": {0: scores(30)}, "b": {0: scores(40, fingerprint="two")}}, "methods")
    assert markdown.count("## Shadow removal") == 2 and "**" not in markdown
    assert [records[label]["Test set"] for label in "ab"] == ["1", "2"]


def test_an_ablation_pairs_seeds():
    results = {
        "full": {0: scores(32, PROMPTS), 1: scores(36, PROMPTS)},
        "worse": {0: scores(31, PROMPTS), 1: scores(34.8, PROMPTS, code={"source_hash": "edited"})},
        "elsewhere": {0: scores(99, PROMPTS, fingerprint="other")},
    }
    markdown, _, _ = written(results, "ablation")
    end_to_end = markdown.partition("end to end")[2]
    assert line(end_to_end, "| full").startswith("| full | 2 | **32.00 ± 2.83** |")
    assert line(end_to_end, "| worse").endswith("| -1.10 | -2.37 to +0.17 |") and "99.00" not in line(
        markdown, "| else"
    )
    assert line(markdown, "| worse").endswith("| -1.10 | -2.37 to +0.17 | +2.00 | +2.00 to +2.00 |")  # The mask gap.
    assert "elsewhere was scored on another test set" in markdown and "different code" in markdown
    assert Path("out/sweep.pdf").read_bytes().startswith(b"%PDF") and Path("out/sweep-end_to_end.csv").is_file()


@pytest.mark.parametrize("kind", ["methods", "grid", "ablation"])
def test_rows_with_the_same_weights_are_named(kind):
    results = {name: {0: scores(30, weights_digest=digest)} for name, digest in (("a", "x"), ("b", "y"), ("c", "x"))}
    markdown, latex, _ = written(results, kind)
    assert all("a and c have the same weights" in text and "and b" not in text for text in (markdown, latex))


@pytest.mark.parametrize("kind", ["methods", "ablation"])
def test_a_row_far_below_its_input_is_named_and_wins_nothing(kind):
    results = {name: {0: scores(psnr, PROMPTS[:2], 30.5)} for name, psnr in (("a", 31), ("b", 32), ("wild", 3.5))}
    results["wild"][0].rows["dot"]["iou"] = 0.99
    markdown, _, _ = written(results, kind)
    assert "Warning: wild is up to 28.0 dB worse than the untouched input" in markdown and "Warning: a" not in markdown
    assert "0.990" in markdown and "**0.990" not in markdown and "**0.310" in markdown


def test_code_differs_only_in_files_that_both_rows_use():
    def made(whole, **files):
        code = {"source_hash": whole, "files": {"metrics.py": "m"}}
        return {0: scores(30, code=code, weights={"source_hash": whole, "files": files})}

    results = {"a": made("one", loss="1", bmnet="1"), "b": made("two", loss="1", dsla="2")}
    assert "different code" not in written(results, "methods")[0]
    assert "different code, in loss." in written(results | {"c": made("two", loss="2")}, "methods")[0]


@pytest.mark.parametrize("kind", ["methods", "grid", "ablation"])
def test_a_sweep_without_a_finished_run_says_so(kind):
    assert "| full | failed |" in written({"full": {}}, kind)[0]


@pytest.mark.needs("pdflatex")
def test_a_fragment_compiles_in_a_two_column_paper():
    written(METHODS, "methods")
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"See \ref{tab:sweep-removal}.\input{out/sweep-removal}\input{out/sweep-masks}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True)
    assert r"\newlabel{tab:sweep-removal}" in Path("paper.aux").read_text()
    assert "Overfull" not in Path("paper.log").read_text()


@pytest.mark.needs("pdflatex", "pdftotext")
def test_accents_and_greek_are_typeset_and_any_character_compiles():
    everything = [chr(code) for code in [*range(0x20, 0x460), *range(0x2000, 0x2300), 0x4E2D, 0x1F600]]
    labels = ["Łódź λ=3 5 µm", *("".join(everything[start : start + 60]) for start in range(0, len(everything), 60))]
    _, latex, _ = written({label: {0: scores(30)} for label in labels}, "methods")
    assert "[U+" not in line(latex, r"{}\L") and "[U+4E2D]" in latex
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "out/sweep.tex"], check=True)
    printed = subprocess.check_output(["pdftotext", "-layout", "sweep.pdf", "-"], text=True)
    assert "λ=35µm" in printed.replace(" ", "")
