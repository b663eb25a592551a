"""The thread pool on its own, plain and under ThreadSanitizer."""

import os
import subprocess
from pathlib import Path

import pytest

from tvm_buildhook.util.resources import runtime_include_dirs

RACES = [
    "launches",
    "barriers",
    "idle",
    "slow_task",
    "nested",
    "errors",
    "many_callers",
    "pieces",
    "resizing",
]
# ThreadSanitizer allows no new thread after a fork, and has its own needs of memory and signals.
OTHERS = ["forks", "fork_in_launch", "no_threads", "few_threads", "large_stacks", "signals"]


def compile_scenarios(folder, *flags):
    command = [
        *("cc", "-std=c11", "-g", "-Wall", "-Wextra", "-Werror", "-Wno-unused-function", *flags),
        *(f"-I{path}" for path in runtime_include_dirs()),
        *(Path(__file__).with_name("scenarios.c"), "-o", folder / "scenarios"),
        *("-pthread", "-ldl"),
    ]
    subprocess.run(command, check=True)
    return folder / "scenarios"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return compile_scenarios(tmp_path_factory.mktemp("plain"), "-O2")


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    return compile_scenarios(tmp_path_factory.mktemp("sanitized"), "-O1", "-fsanitize=thread")


def run(*command, threads="4"):
    environment = {name: value for name, value in os.environ.items() if name != "TVM_NUM_THREADS"}
    environment["TSAN_OPTIONS"] = "halt_on_error=1 atexit_sleep_ms=0"
    if threads is not None:
        environment["TVM_NUM_THREADS"] = threads
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("scenario", RACES + OTHERS)
def test_scenario(plain, scenario):
    run(plain, scenario)


@pytest.mark.parametrize("scenario", RACES)
def test_scenario_has_no_race(sanitized, scenario):
    run(sanitized, scenario)


@pytest.mark.parametrize(
    ("setting", "count"),
    [("3", 3), ("9" * 40, 1024), (None, 1), ("", 1), ("0", 1), ("-2", 1), ("many", 1)],
)
def test_thread_count_is_the_setting_or_the_affinity(plain, setting, count):
    cpu = str(min(os.sched_getaffinity(0)))
    assert int(run("taskset", "-c", cpu, plain, "count", threads=setting)) == count


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b:c\n", {"a/b:c/cpu.max": "250000 100000\n", "a/cpu.max": "max 100000\n"}, 3),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "400000 100000\n"}, 4),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/x\n0::/x\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "150000\n", "cpu,cpuacct/cpu.cfs_period_us": "50000\n"},
            3,
        ),
        (
            "6:cpuset:/other\n4:cpuacct,cpu:/own\n",
            {
                **{f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100000\n" for group in ("own", "other")},
                "cpu,cpuacct/own/cpu.cfs_quota_us": "500000\n",
                "cpu,cpuacct/other/cpu.cfs_quota_us": "100000\n",
            },
            5,
        ),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ("0::/\n", {"cpu.max": "200000"}, 64),
        ("nonsense\n:\n", {}, 64),
    ],
)
def test_control_groups_limit_the_count(plain, tmp_path, groups, files, count):
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert int(run(plain, "quota", tmp_path / "groups", tmp_path)) == count
