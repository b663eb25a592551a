"""What all benchmarks share: each measures us and a peer in turns, and gives rows of ratios."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
EXPORTS = CHECKOUT / "tests" / "models" / "exports.py"


@dataclass(frozen=True)
class Row:
    name: str
    ours: Sequence[float]
    peer: Sequence[float]  # measured in turns with `ours`, so sample i of each makes a pair
    unit: str  # of the samples, such as "s" or "MiB"
    peer_name: str
    target: float | None = None  # the most that the ratio may be

    @property
    def ratios(self) -> list[float]:
        return [ours / peer for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def middle(self) -> tuple[float, float]:
        """Give the pair whose ratio is the median, or the higher of the two in the middle."""
        pairs = sorted(zip(self.ours, self.peer, strict=True), key=lambda pair: pair[0] / pair[1])
        return pairs[len(pairs) // 2]

    @property
    def ratio(self) -> float:
        return self.middle[0] / self.middle[1]


def in_turns(
    ours: Callable[[], float], peer: Callable[[], float], rounds: int
) -> tuple[list[float], list[float]]:
    """Sample both, taking turns at going first, so that a busy moment hits both alike."""
    samples: tuple[list[float], list[float]] = ([], [])
    for index in range(rounds):
        for side in (0, 1) if index % 2 == 0 else (1, 0):
            samples[side].append((ours, peer)[side]())
    return samples


def seconds(call: Callable[[], object], wait: Callable[[], object] | None = None) -> Callable[[], float]:
    """Make a sampler of a call's time: the best of a few batches, each of which ends with a `wait`."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        if wait:
            wait()
        return (time.perf_counter() - start) / count

    def sample() -> float:
        time.sleep(0.05)  # the other side's threads spin for a while after its turn
        count = 1 + int(0.005 / min(batch(1), batch(1)))
        return min(batch(count) for _ in range(4))

    return sample


def geometric_mean(rows: Sequence[Row], target: float | None) -> Row:
    ours, peer = (
        list(map(statistics.geometric_mean, zip(*(getattr(row, side) for row in rows), strict=True)))
        for side in ("ours", "peer")
    )
    return Row(f"geometric mean of {len(rows)}", ours, peer, rows[0].unit, rows[0].peer_name, target)


def write_pyproject(folder: Path, name: str, *modules: Mapping[str, object]) -> None:
    """Each module is its table's keys, in which a dot nests as it does in TOML."""
    lines = ["[project]", f'name = "{name}"', 'version = "1"']
    for keys in modules:
        lines += ["[[tool.tvm-buildhook.modules]]", *(f"{key} = {json.dumps(keys[key])}" for key in keys)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text("\n".join([*lines, ""]))


def build_in_place(folder: Path, *settings: str) -> None:
    """Build a project's modules, so that they can be imported from its folder."""
    command = [sys.executable, "-m", "tvm_buildhook", "build", "-o", ".", *settings]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def build_wheel(folder: Path) -> Path:
    """Build a project's wheel into its folder."""
    code = "import tvm_buildhook.build as backend; print(backend.build_wheel('.'))"
    return folder / subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).split()[-1]


def export_models(folder: Path, *arguments: str) -> None:
    """Have TORCH_PYTHON write the models of the tests, into the files that are named."""
    subprocess.run([os.environ["TORCH_PYTHON"], EXPORTS, *arguments], cwd=folder, check=True)


def print_rows(rows: Iterable[Row]) -> None:
    print(json.dumps(list(map(vars, rows))) if "--json" in sys.argv else table(list(rows)))


def rows_from(command: Sequence[str], folder: Path) -> list[Row]:
    """Give the rows that a command prints on one thread, and on two. It imports from `folder`."""
    rows = []
    for threads, words in (("1", "one thread"), ("2", "two threads")):
        env = {**os.environ, "TVM_NUM_THREADS": threads, "PYTHONPATH": str(folder)}
        for fields in json.loads(subprocess.check_output(command, cwd=folder, env=env)):
            rows.append(Row(**{**fields, "name": f"{fields['name']}, {words}"}))
    return rows


def _amount(value: float, unit: str) -> str:
    if unit == "s":
        scale, unit = next(
            (scale, name)
            for scale, name in ((1, "s"), (1e3, "ms"), (1e6, "us"), (1e9, "ns"))
            if value * scale >= 1 or name == "ns"
        )
        value *= scale
    return f"{value:.3g} {unit}" if value < 1000 else f"{value:.0f} {unit}"


def table(rows: Sequence[Row]) -> str:
    """Write the rows as Markdown: each one's median pair, and the range of its ratios."""
    lines = ["| Work | Ours | Peer | Ratio (range) | Goal |", "|---|---|---|---|---|"]
    for row in rows:
        target = "" if row.target is None else f"{row.target:g}"
        ratio = f"{row.ratio:.2f} ({min(row.ratios):.2f} to {max(row.ratios):.2f})"
        peer = f"{_amount(row.middle[1], row.unit)}, {row.peer_name}"
        lines.append(f"| {row.name} | {_amount(row.middle[0], row.unit)} | {peer} | {ratio} | {target} |")
    return "\n".join(lines)
