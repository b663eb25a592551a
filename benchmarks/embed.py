"""The `embed` command against cp, objcopy and TVM's own codegen_blob. Each is timed as a whole process."""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Row, table

SIZES = {"1 MiB": 1, "100 MiB": 100, "1.1 GiB": 1152}
ROUNDS = 9
MEMORY_LIMIT = 150.0

# A child's peak memory starts from its parent's, so a small process does the launching.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""

CODEGEN_BLOB = """
import pathlib, sys, tvm
emit = tvm.get_global_func("codegen.codegen_blob")
emit(pathlib.Path(sys.argv[1]).read_bytes(), False, "llvm", "").write_to_file(sys.argv[2])
"""


def sample(command: list[str], output: Path) -> tuple[float, float]:
    """Give the seconds and the peak MiB of a command that writes `output`."""
    printed = subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *command, output], text=True)
    output.unlink()
    seconds, mib = map(float, printed.split())
    return seconds, mib


def measure_size(label: str, mib: int, folder: Path) -> list[Row]:
    source, block = folder / "blob.bin", random.Random(0).randbytes(1 << 20)
    with source.open("wb") as file:
        file.writelines([block] * mib)
    commands = {
        "embed": [sys.executable, "-m", "tvm_buildhook", "embed", str(source), "-o"],
        "cp": ["cp", "--reflink=never", str(source)],
        "objcopy": ["objcopy", "-I", "binary", "-O", "elf64-x86-64", str(source)],
        "codegen_blob": [sys.executable, "-c", CODEGEN_BLOB, str(source)],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    memory: dict[str, list[float]] = {name: [] for name in commands}
    for index in range(ROUNDS):
        for name in list(commands)[:: -1 if index % 2 else 1]:
            if name == "codegen_blob" and index:
                continue  # it takes longer than all the rest together
            time, peak = sample(commands[name], folder / "blob.o")
            seconds[name].append(time)
            memory[name].append(peak)

    def row(what: str, samples: dict[str, list[float]], unit: str, peer: str, target: float | None) -> Row:
        ours = samples["embed"][: len(samples[peer])]
        return Row(f"embed {label}, {what}", ours, samples[peer], unit, peer, target)

    memory["the limit"] = [MEMORY_LIMIT] * ROUNDS
    others = {"objcopy": None, "codegen_blob": None}
    return [
        *(row("time", seconds, "s", *peer) for peer in {"cp": 1.5 if mib > 1024 else None, **others}.items()),
        *(row("peak memory", memory, "MiB", *peer) for peer in {"the limit": 1.0, **others}.items()),
    ]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return [row for label, mib in SIZES.items() for row in measure_size(label, mib, Path(folder))]


if __name__ == "__main__":
    print(table(measure()))
