"""The device API of a carried library, under QEMU."""

import itertools
import random

import numpy as np
import pytest
from hexagon.emulator import CPU, CUDA, HEXAGON, DspError

ALIGNMENT = 2048
OPENING = "PV012345D"  # power, VTCM, a thread for each unit, DMA; the buffers need nothing of the port


def closing(opened):
    return "".join("t" if event.isdigit() else event.lower() for event in reversed(opened))


def test_resources_come_in_order_and_go_in_reverse(idle_dsp):
    port = idle_dsp.recording_port()
    for _ in range(2):
        idle_dsp.api("acquire", port)
        with pytest.raises(DspError, match="open already"):
            idle_dsp.api("acquire", port)
        idle_dsp.api("release")
    assert idle_dsp.events() == 2 * (OPENING + closing(OPENING))
    assert idle_dsp["stack_bytes_seen"] == 0x4000


def test_a_failed_acquire_leaves_nothing(idle_dsp):
    port, before = idle_dsp.recording_port(), idle_dsp["live_allocations"]
    for step in range(len(OPENING)):
        idle_dsp["event_count"], idle_dsp["failing_event"] = 0, step + 1
        with pytest.raises(DspError, match=r"the port cannot .* \(its code is 77\)"):
            idle_dsp.api("acquire", port)
        assert idle_dsp.events() == OPENING[: step + 1] + closing(OPENING[:step])
        assert idle_dsp["live_allocations"] == before
    with pytest.raises(DspError, match="the port lacks a member"):
        idle_dsp.api("acquire", idle_dsp.put(bytes(256)))


def test_use_outside_a_session(idle_dsp):
    dsp = idle_dsp
    place = dsp.put(bytes(64))
    tensor = dsp.tensor(place, (4,), "int32")
    calls = [
        ("allocate", HEXAGON, 8, 8),
        ("allocate_nd", HEXAGON, 0, 0, 0x12000, "global.vtcm"),
        ("free", HEXAGON, place),
        ("allocate_workspace", HEXAGON, 8),
        ("free_workspace", HEXAGON, place),
        ("copy", tensor, tensor),
        ("vtcm_usage", place),
        ("dma_copy", 0, place, place, 8, 0),
        ("dma_start_group", 0),
        ("dma_end_group", 0),
        ("dma_wait", 0, 0),
        ("dma_poll", 0),
        ("submit", 0, dsp.symbols["log_job"], 0),
        ("finish", 0),
    ]
    for _ in ("before", "after"):
        for call in calls:
            with pytest.raises(DspError, match="needs a session"):
                dsp.api(*call)
        with pytest.raises(DspError, match="no session to release"):
            dsp.api("release")
        dsp.api("acquire", 0)
        dsp.api("release")


def test_flat_allocation(dsp):
    for device, alignment in itertools.product((HEXAGON, CPU), (1, 128, 1 << 16)):
        data = dsp.api("allocate", device, 100, alignment)
        assert data % max(alignment, ALIGNMENT) == 0
        dsp.api("free", device, data)
    with pytest.raises(DspError, match="freed already"):
        dsp.api("free", HEXAGON, data)
    for arguments, complaint in [
        ((CUDA, 8, 8), "neither kDLHexagon nor kDLCPU"),
        ((HEXAGON, 8, 0), "power of two"),
        ((HEXAGON, 8, 24), "power of two"),
        ((HEXAGON, 0x7FFFFFF0, 8), "MemoryError: cannot allocate 2147483632 bytes"),
        ((HEXAGON, 0x7FFFFFFF, 1 << 30), "MemoryError"),
        ((HEXAGON, 0xFFFFFFFF, 8), "MemoryError"),
    ]:
        with pytest.raises(DspError, match=complaint):
            dsp.api("allocate", *arguments)


def test_bad_shapes_and_scopes(dsp):
    for shape, scope, complaint in [
        ((2, 2, 2), "global.vtcm", "at most 2 dimensions, not 3"),
        ((2,), "shared", 'unknown scope "shared"'),
        ((-1,), "global", "negative size"),
        ((1 << 32,), "global.vtcm", "MemoryError"),
        ((1 << 62, 1 << 62, 4), "global", "MemoryError"),
        ((1 << 32, 1), "global.ddr", "rows are too many"),
        ((1 << 21, 1), "global.ddr", "too many"),
    ]:
        with pytest.raises(DspError, match=complaint):
            dsp.allocate_nd(shape, "int32", scope)


def test_copies_between_all_layouts(dsp):
    layouts = [((2, 3, 10), 0), ((60,), "global.ddr"), ((60,), "global.vtcm"), ((4, 15), "global")]
    layouts += [((4, 15), "global.ddr"), ((6, 10), "global.vtcm")]
    for seed, pair in enumerate(itertools.product(layouts, repeat=2)):
        values = np.arange(60, dtype="int32") + seed
        back = dsp.put(bytes(240))
        middle = [dsp.allocate_nd(shape, "int32", scope) for shape, scope in pair]
        chain = [dsp.tensor(data, (60,), "int32") for data in (dsp.put(values.tobytes()), *middle, back)]
        for source, target in itertools.pairwise(chain):
            dsp.api("copy", source, target)
        assert dsp.words(back, 60) == values.tolist()
    rows = dsp.words(middle[1], 6)
    assert all(row % ALIGNMENT == 0 for row in rows)
    assert [dsp.words(row, 10) for row in rows] == values.reshape(6, 10).tolist()
    dsp.api("copy", dsp.tensor(middle[1], (20,), "int32", byte_offset=28), dsp.tensor(back, (20,), "int32"))
    assert dsp.words(back, 20) == values[7:27].tolist()


def test_bad_copies(dsp):
    data = dsp.api("allocate", HEXAGON, 64, 8)
    whole = dsp.tensor(data, (16,), "int32")
    for other, complaint in [
        (dsp.tensor(data, (8,), "int32"), "cannot copy 64 bytes into a tensor of 32"),
        (dsp.tensor(data, (16,), "int32", byte_offset=4), "overruns its buffer of 64"),
        (dsp.tensor(data, (4, 4), "int32", strides=(1, 4)), "contiguous"),
        (dsp.tensor(data, (16,), "int32", CUDA), "neither"),
        (dsp.tensor(0, (16,), "int32"), "no data"),
    ]:
        with pytest.raises(DspError, match=complaint):
            dsp.api("copy", whole, other)


def test_workspaces_are_reused_and_do_not_pile_up(dsp):
    large, small = (dsp.api("allocate_workspace", CPU, size) for size in (9000, 1000))
    with pytest.raises(DspError, match="not a buffer"):
        dsp.api("free", CPU, small)
    for data in (small, large):
        dsp.api("free_workspace", CPU, data)
    with pytest.raises(DspError, match="freed already"):
        dsp.api("free_workspace", CPU, small)
    held = dsp["live_allocations"]
    assert dsp.api("allocate_workspace", CPU, 500) == small
    for size in range(5000, 50000, 5000):
        dsp.api("free_workspace", CPU, dsp.api("allocate_workspace", CPU, size))
    assert dsp["live_allocations"] == held


@pytest.mark.parametrize("seed", range(4))
def test_vtcm_pool_against_a_model(idle_dsp, seed):
    """Blocks are aligned, apart and within VTCM, and a request fails only if no free run holds it."""
    dsp, chance = idle_dsp, random.Random(seed)
    dsp["vtcm_offset"], dsp["vtcm_bytes"] = offset, total = chance.choice((0, 8, 1000)), 100_000 + seed
    dsp.api("acquire", dsp.recording_port())
    first = dsp.allocate_nd((1,), "uint8", "global.vtcm")
    base, live, failures = first - -offset % ALIGNMENT, {first: 1}, 0

    def largest():
        starts = [base, *(start + size for start, size in sorted(live.items()))]
        ends = [*sorted(live), base + total]
        return max(0, *(end - start - -start % ALIGNMENT for start, end in zip(starts, ends, strict=True)))

    for _ in range(300):
        assert dsp.vtcm_usage() == (total, total - sum(live.values()), largest())
        size = max(1, chance.choice((chance.randrange(9000), 2048, 4096, largest(), largest() + 1)))
        if live and chance.random() < 0.45:
            dsp.api("free", HEXAGON, start := chance.choice(sorted(live)))
            del live[start]
        elif size > largest():
            failures += 1
            with pytest.raises(DspError, match=rf"exhausted: {size} bytes are wanted.* has {largest()}$"):
                dsp.allocate_nd((size,), "uint8", "global.vtcm")
        else:
            start = dsp.allocate_nd((size,), "uint8", "global.vtcm")
            assert start % ALIGNMENT == 0
            assert base <= start <= base + total - size
            assert all(start + size <= other or other + length <= start for other, length in live.items())
            live[start] = size
    assert failures > 10
    for start in live:
        dsp.api("free", HEXAGON, start)
    assert dsp.vtcm_usage() == (total, total, base + total - first)


@pytest.mark.parametrize("seed", range(3))
def test_a_dma_wait_finishes_the_old_groups_and_no_later_copy(dsp, seed):
    chance, count = random.Random(seed), 600
    source, target = dsp.put(b"\1" * count), dsp.put(bytes(count))
    ends, started, done = {0: [], 4: [], 9: []}, 0, 0
    while started < count - 150:
        queue = chance.choice(list(ends))
        size = chance.choice((0, 1, 1, 1, 2, 3, 5, 5, 5, 5, 5, 120))
        if size != 1:
            dsp.api("dma_start_group", queue)
        for at in range(started, started + size):
            dsp.api("dma_copy", queue, target + at, source + at, 1, 0)
        if size != 1:
            dsp.api("dma_end_group", queue)
        started += size
        ends[queue].append(started)
        if chance.random() < 0.5:
            dsp.api("dma_wait", queue, in_flight := chance.randrange(3))
            done = max(done, *ends[queue][: max(len(ends[queue]) - in_flight, 0)], 0)
        done = max(done, started - 100)  # the ring was full
        assert dsp.read(target, count) == b"\1" * done + bytes(count - done)
    assert dsp.api("dma_poll", 0) == 0
    assert dsp.read(target, started) == b"\1" * started


def test_dma_misuse(dsp):
    for call, complaint in [
        (("dma_wait", 10, 0), "no DMA queue 10"),
        (("dma_poll", -1), "no DMA queue -1"),
        (("dma_wait", 0, -1), "cannot wait for -1"),
        (("dma_end_group", 0), "no open group"),
        (("dma_copy", 0, 0, 8, 8, 0), "null address"),
    ]:
        with pytest.raises(DspError, match=complaint):
            dsp.api(*call)
    dsp.api("dma_start_group", 0)
    for call, complaint in [(("dma_start_group", 0), "open group already"), (("dma_wait", 0, 0), "end the")]:
        with pytest.raises(DspError, match=complaint):
            dsp.api(*call)


def test_what_the_dma_engine_is_told(idle_dsp):
    dsp = idle_dsp
    dsp.api("acquire", dsp.recording_port())
    vtcm, ddr = dsp.allocate_nd((8,), "uint8", "global.vtcm"), dsp.api("allocate", CPU, 17 << 20, 8)
    for to, source, bypass, flags in [(vtcm, ddr, 1, 0x100), (ddr, vtcm, 1, 1), (ddr, vtcm, 0, 0)]:
        dsp.api("dma_copy", 0, to, source, 8, bypass)
        _, *fields, seen = dsp.words(dsp.symbols["last_transfer"], 5)
        assert (fields, seen & 0xFFFF) == ([to, source, 8], flags)
    dsp.api("dma_copy", 0, ddr, ddr, 17 << 20, 0)
    _, to, _, size = dsp.words(dsp.symbols["last_transfer"], 4)
    assert (dsp["transfer_count"], to + size) == (5, ddr + (17 << 20))
    assert (17 << 20) - size < 1 << 24


def test_freeing_and_releasing_wait_for_dma(idle_dsp):
    dsp = idle_dsp
    dsp.api("acquire", 0)
    target = dsp.put(bytes(8))
    for at, end in enumerate([lambda: dsp.api("free", CPU, data), lambda: dsp.api("release")]):
        dsp.write(data := dsp.api("allocate", CPU, 4, 4), b"abcd")
        dsp.api("dma_copy", 0, target + 4 * at, data, 4, 0)
        end()
        assert dsp.read(target + 4 * at, 4) == b"abcd"


def test_jobs_run_in_order_and_all_before_release(idle_dsp):
    idle_dsp.api("acquire", 0)
    with pytest.raises(DspError, match="no hardware unit 6"):
        idle_dsp.api("finish", 6)
    for number in range(1100):
        idle_dsp.api("submit", 1, idle_dsp.symbols["log_job"], number)
    idle_dsp.api("release")
    assert idle_dsp.words(idle_dsp.symbols["job_log"], 1100) == list(range(1100))
