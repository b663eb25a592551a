"""The table of backends. Its order is the order of targets in everything that we generate."""

from __future__ import annotations

from .base import Backend
from .carried import MetalBackend, ROCmBackend, WebGPUBackend
from .cpu import CpuBackend
from .cuda import CudaBackend
from .hexagon import HexagonBackend
from .opencl import OpenCLBackend
from .vulkan import VulkanBackend

BACKENDS: dict[str, type[Backend]] = {
    backend.name: backend
    for backend in (
        CpuBackend,
        CudaBackend,
        OpenCLBackend,
        VulkanBackend,
        HexagonBackend,
        ROCmBackend,
        MetalBackend,
        WebGPUBackend,
    )
}
