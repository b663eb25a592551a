"""Kernels for the DSP alone."""

from tvm import s_tir, te
from tvm.script import tirx as T

SIZE, TILE = 4096, 128


def tiled_add(size=SIZE, tile=TILE):
    a, b = te.placeholder((size,), "int32", "a"), te.placeholder((size,), "int32", "b")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, te.compute((size,), lambda i: a[i] + b[i], "out")]))
    block = schedule.get_sblock("out")
    outer, inner = schedule.split(schedule.get_loops(block)[0], [None, tile])
    return schedule, block, outer, inner


def stage(schedule, block, loop):
    for index in (0, 1):
        schedule.compute_at(schedule.cache_read(block, index, "global.vtcm"), loop)
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "global.vtcm"), loop)


def pipeline(schedule, loop):
    schedule.annotate(loop, "software_pipeline_stage", [0, 0, 1, 2])
    schedule.annotate(loop, "software_pipeline_order", [0, 1, 2, 3])
    schedule.annotate(loop, "software_pipeline_async_stages", [0, 2])


def add(*, parallel=False, staged=False, pipelined=False):
    schedule, block, outer, inner = tiled_add()
    if parallel:
        tasks, outer = schedule.split(outer, [4, None])
        schedule.parallel(tasks)
    if staged:
        stage(schedule, block, outer)
    schedule.vectorize(inner)
    if pipelined:
        pipeline(schedule, outer)
    return schedule.mod["main"]


def lookup(entries, lanes):
    table, index = te.placeholder((entries,), "uint8", "table"), te.placeholder((256,), "uint8", "index")
    out = te.compute((256,), lambda i: table[index[i].astype("int32")], "out")
    schedule = s_tir.Schedule(te.create_prim_func([table, index, out]))
    _, inner = schedule.split(schedule.get_loops(schedule.get_sblock("out"))[0], [None, lanes])
    schedule.vectorize(inner)
    return schedule.mod["main"]


@T.prim_func(s_tir=True)
def whose_stack(out: T.Buffer((4,), "uint32")):
    for i in T.parallel(4):
        out[i] = T.call_extern("uint32", "stack_address")


@T.prim_func(s_tir=True)
def failing(out: T.Buffer((1,), "int32")):
    held = T.alloc_buffer((1024,), "int32", scope="global.vtcm")
    held[0] = out[0]
    T.call_packed("nobody.home", held[0])


@T.prim_func(s_tir=True)
def shuffle_rows(a: T.Buffer((4, 8192), "int32"), out: T.Buffer((4, 8192), "int32")):
    for i in T.parallel(4):
        row = T.alloc_buffer((8192,), "int32", scope="local")
        for j in range(8192):
            row[j] = a[i, j]
        for j in range(8192):
            out[i, j] = row[a[i, j] % 8192]


@T.prim_func(s_tir=True)
def rotate(out: T.Buffer((4,), "int32")):
    shared = T.alloc_buffer((4,), "int32")
    with T.attr(0, "pragma_parallel_launch_point", 1):
        with (
            T.attr(0, "pragma_parallel_barrier_when_finish", 1),
            T.attr(0, "pragma_parallel_stride_pattern", 1),
        ):
            for i in T.parallel(4):
                shared[i] = out[i]
        with T.attr(0, "pragma_parallel_stride_pattern", 1):
            for i in T.parallel(4):
                out[i] = shared[(i + 1) % 4]


def kernels(target):
    if target.kind.name != "hexagon":
        return {}
    return {
        "parallel": add(parallel=True),
        "staged": add(staged=True),
        "pipelined": add(staged=True, pipelined=True),
        "everything": add(parallel=True, staged=True, pipelined=True),
        "lookup256": lookup(256, 128),
        "lookup100": lookup(100, 16),
        "lookup_any": lookup(te.var("n", "int32"), 16),
        "shuffle_rows": shuffle_rows,
        "rotate": rotate,
        "whose_stack": whose_stack,
        "failing": failing,
    }
