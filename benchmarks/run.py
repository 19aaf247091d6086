"""Run the benchmarks, and write their tables into the manual.

Every result is kept in a folder, so the same command goes on where an interrupted run stopped.
Run nothing else meanwhile. All of it takes over two hours on two cores.
"""

import argparse
import importlib
import multiprocessing
import os
import platform
import re
import time
import warnings
from contextlib import redirect_stdout
from importlib.metadata import version
from io import StringIO
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
# By module, the functions that each print one section's tables.
PARTS = {
    "boosting": ["tables", "networks", "noise", "rules", "predicting", "pictures_and_text"],
    "first_run": ["first_run"],
    "losses": ["claims", "quantiles"],
    "budgets": ["budgets", "chips", "wide_budgets"],
    "recordings": ["signals", "signal_chips", "signal_scores", "signal_scaling"],
    "detectors": ["table_outliers", "signal_outliers", "unknown_classes", "new_people"],
    "review": ["constraints", "intervals", "reasons", "drift"],
    "classifiers": ["classifiers", "sizes"],
    "machines": ["many_classes", "regression", "outliers", "tuning", "refining"],
    "condensing": ["summaries", "merging", "ranking", "numbers", "for_svc", "for_panel"],
    "pictures": ["convnets"],
    "scale": ["streaming", "workers", "updating"],
}
MODULES = {part: module for module, parts in PARTS.items() for part in parts}


def machine():
    names = ("numpy", "scikit-learn", "numba", "lightgbm", "catboost", "scikit-learn-intelex")
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    system = f"{os.cpu_count()} {platform.machine()} cores under {platform.system()}"
    return f"The run had {system}, with Python {platform.python_version()}, {packages}."


def run_part(part, options):
    warnings.simplefilter("ignore")
    with redirect_stdout(printed := StringIO()):
        getattr(importlib.import_module(MODULES[part]), part)(options)
    (options.results / f"{part}.md").write_text(printed.getvalue(), encoding="utf-8")


def publish(part, text):
    """Replace what stands between this part's two comments in the manual."""
    pattern = re.compile(rf"(<!-- {part} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in [DOCS / "benchmarks.md", *DOCS.glob("benchmarks/*.md")]:
        content = page.read_text(encoding="utf-8")
        filled = pattern.sub(lambda found: f"{found[1]}\n{text.strip()}\n\n{found[2]}", content)
        page.write_text(filled, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--results", type=Path, default=Path("results"), help="kept between runs")
    parser.add_argument("--only", nargs="+", choices=MODULES, default=list(MODULES))
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    publish("machine", machine())
    for part in options.only:
        file, started = options.results / f"{part}.md", time.time()
        if not file.exists():  # In a process of its own, no peer's threads outlive their part.
            context = multiprocessing.get_context("spawn")
            (process := context.Process(target=run_part, args=(part, options))).start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"{part} failed.")
        publish(part, text := file.read_text(encoding="utf-8"))
        print(f"## {part}, {time.time() - started:.0f} s\n{text}", flush=True)


if __name__ == "__main__":
    main()
