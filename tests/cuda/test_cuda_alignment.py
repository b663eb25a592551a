"""The alignment that is read from compiled code, checked on what NVRTC really writes."""

import pytest

from tvm_buildhook.backends.cuda.alignment import required_alignment
from tvm_buildhook.backends.cuda.archs import Arch
from tvm_buildhook.backends.cuda.nvrtc import compile_source
from tvm_buildhook.backends.cuda.toolkit import DEFAULT_VERSION, Toolkit

SHARED = "__shared__ float4 s[64]; unsigned at = __cvta_generic_to_shared(s);"
MATRIX = """using namespace nvcuda::wmma; fragment<accumulator, 16, 16, 16, float> f;
fill_fragment(f, a[0]); store_matrix_sync(b, f, 16, mem_row_major);"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("b[0] = a[0];", 1),
        (SHARED + "s[threadIdx.x] = s[a[0]]; __syncthreads(); b[0] = s[a[1]].x;", 1),
        ("b[0] = ((float*)a)[0];", 4),
        ("b[0] = *(float*)(&(a[4]));", 4),
        ("*(float2*)(b + 2) = make_float2(a[0], a[1]);", 8),
        ("*(float4*)b = *(float4*)a;", 16),
        ("atomicAdd((double*)b, a[0]);", 8),
        ('asm("st.v4.b32 [%0], {0, 0, 0, 0};" :: "l"(b + a[0]));', 16),
        ('asm("red.global.add.noftz.f16x2 [%0], %1;" :: "l"(a), "r"(1));', 4),
        (SHARED + 'asm("cp.async.ca.shared.global [%0], [%1], 8;" :: "r"(at), "l"(a));', 8),
        (
            SHARED
            + 'asm("cp.async.bulk.global.shared::cta.bulk_group [%1], [%0], 256;" :: "r"(at), "l"(a));',
            16,
        ),
        (MATRIX, 32),
    ],
)
def test_alignment(body, expected):
    include = "#include <mma.h>\n" if "wmma" in body else ""
    source = f'{include}extern "C" __global__ void k(signed char* a, float* b) {{\n{body}\n}}\n'
    ptx = compile_source(Toolkit(DEFAULT_VERSION), source, Arch.named("sm_90")).ptx
    assert required_alignment(source, ptx, {"a": 1, "b": 4}) == expected
