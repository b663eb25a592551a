"""What one arch contributes to a kernel's fatbin."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ...blob.format import DevicePayload, FunctionInfo

_CUBIN_SIZE = struct.Struct("<Q")


@dataclass(frozen=True)
class Images:
    """Goes from the worker to `merge`, through the cache, as a device module. No library holds one."""

    functions: tuple[FunctionInfo, ...]
    cubin: bytes
    ptx: bytes  # for the arch without its suffix; empty if the kernel cannot do without that

    def to_bytes(self) -> bytes:
        code = _CUBIN_SIZE.pack(len(self.cubin)) + self.cubin + self.ptx
        return DevicePayload("cubin+ptx", self.functions, code).to_bytes()

    @classmethod
    def parse(cls, data: bytes) -> Images:
        payload = DevicePayload.parse(data)
        end = _CUBIN_SIZE.size + _CUBIN_SIZE.unpack_from(payload.code)[0]
        return cls(payload.functions, bytes(payload.code[_CUBIN_SIZE.size : end]), bytes(payload.code[end:]))
