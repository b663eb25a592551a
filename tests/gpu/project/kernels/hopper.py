"""Kernels for the launch features of sm_90."""

from tvm.script import tirx as T


@T.prim_func
def cluster_ranks(out: T.Buffer((8,), "int32")):
    T.device_entry()
    rank = T.cta_id_in_cluster([4])
    bx = T.cta_id([8])
    tx = T.thread_id([32])
    T.cuda.cluster_sync()
    if tx == 0:
        out[bx] = rank


@T.prim_func
def rotate_blocks(a: T.Buffer((16, 32), "int32"), b: T.Buffer((16, 32), "int32")):
    """Each block reads what its neighbour wrote, after a barrier across the grid."""
    T.func_attr({"tirx.kernel_launch_params": ["tirx.use_cooperative_launch"]})
    T.device_entry()
    bx = T.cta_id([16])
    tx = T.thread_id([32])
    a[bx, tx] = bx * 32 + tx
    T.cuda.grid_sync()
    b[bx, tx] = a[(bx + 1) % 16, tx]


@T.prim_func
def increment_early(a: T.Buffer((256,), "int32")):
    """May start before the previous launch ends, and waits for it only where it needs its result."""
    T.func_attr({"tirx.kernel_launch_params": ["tirx.use_programtic_dependent_launch"]})
    T.device_entry()
    _bx = T.cta_id([1])
    tx = T.thread_id([256])
    T.ptx.griddepcontrol.launch_dependents()
    T.ptx.griddepcontrol.wait()
    a[tx] = a[tx] + 1


@T.prim_func
def transpose_tile(a: T.Buffer((64, 64), "float32"), b: T.Buffer((32, 16), "float32")):
    """Fetches a[16:32, 32:64] through a tensor map."""
    a_map: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
    T.call_packed(
        "runtime.cuTensorMapEncodeTiled", a_map, "float32", 2, a.data, 64, 64, 256, 32, 16, 1, 1, 0, 0, 2, 0
    )
    T.device_entry()
    _bx = T.cta_id([1])
    tx = T.thread_id([32])
    tile = T.alloc_buffer((16, 32), "float32", scope="shared", align=128)
    arrived = T.shared_scalar("uint64")
    if tx == 0:
        T.ptx.mbarrier.init.shared.b64(T.address_of(arrived), T.uint32(1))
        T.ptx.fence.proxy.async_.shared__cta()
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(T.address_of(arrived), T.uint32(16 * 32 * 4))
        T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"](
            tile.data, T.address_of(a_map), 32, 16, T.address_of(arrived)
        )
    T.cuda.cta_sync()
    T.cuda.mbarrier_wait(T.address_of(arrived), 0)
    for i in range(16):
        b[tx, i] = tile[i, tx]


@T.prim_func
def wide_cluster_ranks(out: T.Buffer((16,), "int32")):
    """Its cluster is larger than the portable size."""
    T.device_entry()
    rank = T.cta_id_in_cluster([16])
    bx = T.cta_id([16])
    tx = T.thread_id([32])
    if tx == 0:
        out[bx] = rank


@T.prim_func
def fence_warpgroup(out: T.Buffer((128,), "int32")):
    """Uses an instruction that only sm_90a has."""
    T.device_entry()
    _bx = T.cta_id([1])
    tx = T.thread_id([128])
    T.ptx.wgmma.fence.sync.aligned()
    out[tx] = tx
