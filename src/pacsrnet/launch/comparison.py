"""A sweep's ending: read its runs, write the paper's Table 2, log it, and name what failed."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

from pacsrnet.config.schema import RUN_FORMAT, WandbConfig
from pacsrnet.errors import RunError, check_format, listed
from pacsrnet.files import read_json, write_bytes, write_text
from pacsrnet.reporting.ablation import Ablation
from pacsrnet.reporting.published import PUBLISHED
from pacsrnet.reporting.report import latex_document
from pacsrnet.training.run_folder import RunFolder
from pacsrnet.training.tracking import tracking

log = logging.getLogger(__name__)


def compare_sweep(plan_file: Path) -> None:
    plan = read_json(plan_file)
    check_format(str(plan_file), plan.get("format"), RUN_FORMAT)
    folder = (plan_file.parent / plan["folder"]).resolve()
    results: dict[str, dict[int, Any]] = defaultdict(dict)
    failures = [f"{name} failed: {reason}" for name, reason in plan["invalid"].items()]
    for entry in plan["runs"]:
        run, seeds = RunFolder(folder / entry["folder"]), results[entry["variant"]]
        if run.finished:
            seeds[entry["seed"]] = read_json(run.metrics_file)
        else:
            reason = run.record().get("error") or "it did not finish."
            failures.append(f"{entry['variant']}, seed {entry['seed']}, failed: {reason}")

    ablation = Ablation({**results, **{name: {} for name in plan["invalid"]}}, failures)
    tables, paper = ablation.tables(), [table for table in PUBLISHED if table.name == "published-ablation"]
    write_text(folder / "ablation.md", "\n".join(table.markdown() for table in tables + paper))
    write_text(folder / "ablation.tex", latex_document(tables + paper))
    write_bytes(folder / "ablation.png", ablation.plot())
    with tracking(folder, WandbConfig(**plan["wandb"]), name="comparison", job_type="comparison") as tracker:
        for table in tables:
            write_text(folder / f"{table.name}.csv", table.csv())
            tracker.table(table.name, [table.header, *table.rows])
        tracker.picture(0, "ablation/differences", str(folder / "ablation.png"))
    log.info(
        "\n%s\nWrote %s, with .tex, .csv and .png beside it.",
        "\n".join(t.text() for t in tables),
        folder / "ablation.md",
    )
    if failures:
        raise RunError(f"The table is incomplete:{listed(failures, len(failures))}")
