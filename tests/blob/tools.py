"""What the tests of blobs share."""

import io
import json
import struct
import subprocess
from pathlib import Path

import numpy as np

from tvm_buildhook.blob.format import POINTER, DevicePayload, FunctionInfo, Module, ShaderPayload

HERE = Path(__file__).parent

ADD = FunctionInfo("add_kernel", (POINTER,) * 3 + ((0, 32, 1),), ("blockIdx.x", "threadIdx.x"), (0,) * 4)
COPY = FunctionInfo("copy_kernel", (POINTER, POINTER), ("threadIdx.x",), (1, 0))
DEVICE_MODULES = (
    Module("opencl", DevicePayload("cl", (ADD, COPY), b"__kernel void add_kernel() {}").to_bytes()),
    Module("metal", ShaderPayload("metal", (ADD,), (("add_kernel", b"kernel void add() {}"),)).to_bytes()),
)


def run(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stderr[-4000:].decode(errors='replace')}"
    return result.stdout


def build_with_tvm(kind):
    import tvm
    from tvm.script import tirx as T

    @T.prim_func(s_tir=True)
    def add(a: T.handle, b: T.handle, c: T.handle):
        n = T.int32()
        x = T.match_buffer(a, (n,), "float32")
        y = T.match_buffer(b, (n,), "float32")
        z = T.match_buffer(c, (n,), "float32")
        for block in T.thread_binding(n // 64, "blockIdx.x"):
            for thread in T.thread_binding(64, "threadIdx.x"):
                z[block * 64 + thread] = x[block * 64 + thread] + y[block * 64 + thread]

    target = {"kind": "cuda", "arch": "sm_80"} if kind == "cuda" else {"kind": kind}
    return tvm.tirx.build(add, tvm.target.Target(target, host="llvm"))


def sparse_file(path, size, head=b"", tail=b""):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
        file.seek(size - len(tail))
        file.write(tail)
    return path


def saved(array):
    """Give the bytes of a .npy file."""
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def write_safetensors(path, tensors):
    """`tensors` maps a name to its dtype, shape and bytes."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, shape, raw) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def mutate(data, rng, spans=None):
    """Damage `data` as disks and downloads do, or with the values that break counts and offsets."""
    data = bytearray(data)
    if rng.random() < 0.1:
        return bytes(data[: rng.randrange(len(data))])
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(*rng.choice(spans or [(0, len(data))]))
        if rng.random() < 0.5:
            data[at] ^= 1 << rng.randrange(8)
        else:
            width = rng.choice([1, 2, 4, 8])
            top = 1 << 8 * width
            value = rng.choice([0, 1, top - 1, top - 8, top // 2, top // 8, len(data) % top])
            data[at : at + width] = value.to_bytes(width, "little")[: len(data) - at]
    return bytes(data)
