"""SmolLM2-135M-Instruct in 4 bits, against ORT GenAI on the same file.

TORCH_PYTHON names a Python that can run example_project/chat/download.py, and so has onnxruntime-genai.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker

import numpy as np
from harness import CHECKOUT, Row, build_in_place, in_turns, print_rows, rows_from, table

PEER, TOKENS = "ORT GenAI", 16  # the tokens that are timed after each prompt
Step = Callable[[list[int]], int]  # takes a conversation's next tokens, and gives the likeliest after them


def load_ours() -> Callable[[], Step]:
    from smol_chat import nets

    def start() -> Step:
        state = nets.runtime.new_state("chat")

        def step(ids: list[int]) -> int:
            mask = np.ones((1, state.length + len(ids)), "int64")
            return int(nets.chat(np.array([ids], "int64"), mask, state).argmax())

        return step

    return start


def load_peer(most_tokens: int) -> Callable[[], Step]:
    """It sets its cache's size at the start, so it is told how little it needs."""
    import onnxruntime_genai as genai

    config, threads = genai.Config("models"), {"intra_op_num_threads": int(os.environ["TVM_NUM_THREADS"])}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": threads}}}))
    model = genai.Model(config)

    def start() -> Step:
        options = genai.GeneratorParams(model)
        options.set_search_options(max_length=most_tokens, min_length=most_tokens, do_sample=False)
        generator = genai.Generator(model, options)

        def step(ids: list[int]) -> int:
            if len(ids) > 1:  # it has its own last token already
                generator.append_tokens(np.array(ids, "int32"))
            generator.generate_next_token()
            return int(generator.get_next_tokens()[0])

        return step

    return start


def prompt(length: int) -> list[int]:
    return np.random.default_rng(0).integers(100, 9000, length).tolist()


def converse(start: Callable[[], Step], length: int) -> tuple[float, float]:
    """Give the time of a prompt, and the median time of a token after it."""
    time.sleep(0.05)  # the other side's threads spin for a while after its turn
    step, ids, times = start(), prompt(length), []
    for _ in range(1 + TOKENS):
        before = time.perf_counter()
        ids = [step(ids)]
        times.append(time.perf_counter() - before)
    return times[0], float(np.median(times[1:]))


def first_token(side: str) -> None:
    """Print the time from the import to the token after a prompt of 128, and the peak memory."""
    before = time.perf_counter()
    (load_ours() if side == "ours" else load_peer(256))()(prompt(128))
    seconds = time.perf_counter() - before
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps([seconds, int(peak) / 1024]))


def rows_in_this_process() -> Iterator[Row]:
    def rows(
        ours: Callable[[], object], peer: Callable[[], object], *kinds: tuple[str, str, float]
    ) -> Iterator[Row]:
        sides = np.array(in_turns(ours, peer, 3))  # type: ignore[arg-type]
        for at, (name, unit, target) in enumerate(kinds):
            yield Row(f"4-bit SmolLM2, {name}", *sides[..., at].tolist(), unit, PEER, target)

    def in_new_process(side: str) -> object:
        return json.loads(subprocess.check_output([sys.executable, __file__, side]))

    for length in (128, 2048):
        starts = load_ours(), load_peer(length + 2 * TOKENS)
        for start in starts:
            start()(prompt(128))
        yield from rows(
            *(lambda start=start, length=length: converse(start, length) for start in starts),
            (f"a prompt of {length:,}", "s", 0.7),
            (f"a token after {length:,}", "s", 0.6),
        )
    yield from rows(
        *(lambda side=side: in_new_process(side) for side in ("ours", "peer")),
        ("from the import to the first token", "s", 0.3),
        ("peak memory by then", "MiB", 0.7),
    )


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(CHECKOUT / "example_project" / "chat", Path(name, "chat"))
        subprocess.run([os.environ["TORCH_PYTHON"], folder / "download.py"], check=True, capture_output=True)
        build_in_place(folder)
        return rows_from([os.environ["TORCH_PYTHON"], __file__, "--json"], folder)


if __name__ == "__main__":
    if sys.argv[1:] in (["ours"], ["peer"]):
        first_token(sys.argv[1])
    elif sys.argv[1:]:
        print_rows(rows_in_this_process())
    else:
        print(table(measure()))
