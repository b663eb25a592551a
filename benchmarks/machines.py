"""Building 2,000 units on a Dask cluster and from a shared cache, against a cold build with two jobs."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
from pathlib import Path

import psutil
from builds import run, write_project
from harness import CHECKOUT, Row, table

sys.path.append(str(CHECKOUT / "tests" / "machines"))
from servers import DaskCluster, WebStore

ROUNDS = 1  # each takes about five minutes
UNITS = 2000
LATENCY = 0.02


def build(root: Path, cache: Path, expected: str, settings: dict[str, str]) -> tuple[float, float]:
    """Give the seconds that a build takes, and the CPU time of all its own processes."""
    code = f"import tvm_buildhook.build as backend; backend.build_wheel('dist', {settings!r})"
    before = sum(os.times()[2:4])
    seconds, _ = run(code, root, cache, expected)
    return seconds, sum(os.times()[2:4]) - before


def cpu_time(pid: int) -> float:
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def one_round(folder: Path) -> dict[str, float]:
    root, seconds = write_project(folder / "project", UNITS), {}
    seconds["cold"], _ = build(root, folder / "cold", f" {UNITS} compiled", {})

    with DaskCluster(folder) as cluster:
        servers = [cluster.scheduler.pid, cluster.add_worker("one").pid, cluster.add_worker("two").pid]
        before = list(map(cpu_time, servers))
        seconds["cluster"], seconds["client"] = build(
            root, folder / "cluster", f"the cluster compiled {UNITS}", {"cluster": cluster.address}
        )
        seconds["scheduler"], *workers = (
            cpu_time(pid) - was for pid, was in zip(servers, before, strict=True)
        )
        seconds["workers"] = sum(workers)

    with WebStore() as store:
        settings = {"cache-url": store.url}
        build(root, folder / "cold", " 0 compiled", settings)
        store.delays = dict.fromkeys(("GET", "HEAD", "PUT"), LATENCY)
        seconds["shared"], _ = build(root, folder / "empty", f"0 local, {UNITS} shared", settings)

    # With every unit cached but not the plan or the library, a build does all but send and receive units.
    (root / "matmuls.py").write_text((root / "matmuls.py").read_text() + "# an edit\n")
    for path in (folder / "cold").glob("entries/*/*"):
        if b'{"Outcome"' not in path.read_bytes():
            path.unlink()
    seconds["dispatch"] = seconds["client"] - build(root, folder / "cold", " 0 compiled", {})[1]
    return seconds


def measure() -> list[Row]:
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(one_round(Path(folder)))

    def whole(name: str, ours: str, target: float) -> Row:
        return Row(
            name, [r[ours] for r in rounds], [r["cold"] for r in rounds], "s", "cold, two jobs", target
        )

    def each(name: str, ours: str) -> Row:
        workers = statistics.median(r["workers"] / r[ours] for r in rounds)
        samples = ([r[key] / UNITS for r in rounds] for key in (ours, "workers"))
        return Row(
            f"{name}, enough for {workers:.0f} workers", next(samples), next(samples), "s", "a worker's"
        )

    return [
        whole(f"{UNITS} units on two workers", "cluster", 1.2),
        whole(f"{UNITS} units from a shared cache", "shared", 0.15),
        each("client's CPU time a unit, in all", "client"),
        each("of that, to send and receive it", "dispatch"),
        each("scheduler's CPU time a unit", "scheduler"),
    ]


if __name__ == "__main__":
    print(table(measure()))
