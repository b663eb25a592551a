"""Measures each row beside its peer, and prints the ratios: `python benchmarks [SUITE...]`."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Row, table
from plot import draw

SUITES = (
    "builds",
    "compiling",
    "machines",
    "calls",
    "operators",
    "unscheduled",
    "loops",
    "functions",
    "checks",
    "layers",
    "models",
    "inference",
    "chat",
    "forests",
    "embed",
    "constants",
)


def measure(suite: str) -> list[Row]:
    return list(importlib.import_module(suite).measure())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the rows; needs matplotlib")
    options = parser.parse_args()
    for suite in set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {suite}")
    rows: list[Row] = []
    for suite in options.suites or SUITES:
        print(f"measuring {suite}", file=sys.stderr, flush=True)
        # A child's peak memory starts at its parent's, so no suite may leave this process larger.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            rows += process.submit(measure, suite).result()
    print(table(rows))
    if options.plot:
        draw(rows, options.plot)


main()
