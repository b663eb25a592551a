"""Runs an entry on PyTorch's real tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from .arguments import prepare
from .entries import Entry
from .frameworks import MASKED, is_packed_or_vector, on_stream
from .library import TORCH
from .torch_private import OBSERVERS, new_on_cpu, torch

_DEVICE_NAMES = {1: "cpu", 2: "cuda"}  # by DLPack's numbers


def check_dense(entry: Entry, index: int, tensor: Any) -> None:
    if type(tensor) is not torch.Tensor and isinstance(tensor, torch.masked.MaskedTensor):
        raise entry.refuse(TypeError, index, MASKED)
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else tensor.layout
        raise entry.refuse(TypeError, index, f"is a {kind} tensor, but a kernel takes only dense ones")


def new_result(entry: Entry, index: int, shape: Sequence[Any], name: str, device: Any) -> Any:
    if (dtype := getattr(torch, name, None)) is None or is_packed_or_vector(name):
        raise entry.refuse(TypeError, index, f"is of dtype {name}, which PyTorch does not have")
    return torch.empty(shape, dtype=dtype, device=device)


class PyTorch:
    """What a library's binding needs for PyTorch's tensors. interfaces/python/calls.c uses these names."""

    def __init__(self, library: Any) -> None:
        self.observers, self.is_grad_enabled = sum(OBSERVERS, ()), torch.is_grad_enabled
        self.increment_version, self.new_on_cpu = torch.autograd.graph.increment_version, new_on_cpu
        self.can_return = library.operators is not None  # since the first such call registers them
        self._library, functions = library, getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self._types = (torch.Tensor, torch.nn.Parameter)
        self._is_read = all(library.reads_type(kind, TORCH, self, functions) for kind in self._types)

    def value_of(self, tensor: Any) -> Any:
        if not self._is_read:
            return torch.utils.dlpack.to_dlpack(tensor)
        return tensor if type(tensor) in self._types else tensor.as_subclass(torch.Tensor)

    def allocate(
        self, entry: Entry, index: int, shape: Sequence[int], dtype: str, device: tuple[int, int]
    ) -> Any:
        if device[0] not in _DEVICE_NAMES:
            raise entry.refuse(TypeError, index, "would be on a device that PyTorch does not have")
        result = new_result(entry, index, shape, dtype, f"{_DEVICE_NAMES[device[0]]}:{device[1]}")
        return result, self.value_of(result)

    def run(self, entry: Entry, arguments: Sequence[Any], may_copy: bool) -> Any:
        """Make a call in which at least the results are PyTorch's. It takes other libraries' arrays too."""
        values, copies = list(arguments), {}
        stream: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        for index, value in enumerate(arguments):
            if not isinstance(value, torch.Tensor) or index not in entry.tensors:
                values[index] = prepare(entry, index, value)
                continue
            if value.layout is not torch.strided or value.is_nested or value.is_quantized:
                check_dense(entry, index, value)
            if value.is_neg():
                value = value.resolve_neg()
            # The dispatcher copies a strided input itself, but quickly only on the CPU.
            if may_copy and (index in entry.written or not value.is_cpu):
                value = value.contiguous()
            if index in entry.written:
                copies[index] = value
            if not self._is_read and value.is_cuda:
                device = (10 if torch.version.hip else 2, value.device.index)
                stream = on_stream(self._library, device, torch.cuda.current_stream(value.device).cuda_stream)
            values[index] = self.value_of(value)
        with stream:
            results = entry.run(self, may_copy, *values)
        for index, value in copies.items():
            if value is not arguments[index]:
                arguments[index].detach().copy_(value)
            self.increment_version(arguments[index])
        return results


def pytorch_of(library: Any) -> PyTorch:
    if library.pytorch is None:
        with library.registering:
            library.pytorch = library.pytorch or PyTorch(library)
    framework: PyTorch = library.pytorch
    return framework
