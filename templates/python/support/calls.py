"""Sends each call that the binding does not make by itself to its framework."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

from .arguments import call_with_dlpack
from .entries import REQUIRED, Entry, is_tracing


def _import_torch_calls() -> Any:
    from . import torch_calls

    return torch_calls


_torch_calls = functools.cache(_import_torch_calls)  # as in entries.py


def call(entry: Entry, arguments: Sequence[Any]) -> Any:
    if is_traced := is_tracing():
        from . import torch_tracing  # noqa: F401
    for index, argument in enumerate(arguments):
        if argument is REQUIRED:
            raise entry.refuse(TypeError, index, "is missing")
    left_out = tuple([index for index in entry.written if arguments[index] is None])
    # A framework that is not loaded has no arrays, so none is imported.
    if torch := sys.modules.get("torch"):
        for index in entry.tensors:
            if isinstance(arguments[index], torch.Tensor):
                calls = (_import_torch_calls if is_traced else _torch_calls)()
                return calls.call_with_torch(entry, arguments, left_out)
    if jax := sys.modules.get("jax"):
        for index in entry.tensors:
            if isinstance(arguments[index], jax.Array):
                from .jax_calls import call_with_jax

                return call_with_jax(entry, arguments, left_out)
    return call_with_dlpack(entry, arguments, left_out)
