"""Sends each call that the binding does not make by itself to its framework."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .arguments import call_with_dlpack
from .entries import REQUIRED, Entry, is_tracing


def call(entry: Entry, arguments: Sequence[Any]) -> Any:
    if is_tracing():
        from . import torch_tracing  # noqa: F401
    for index, argument in enumerate(arguments):
        if argument is REQUIRED:
            raise entry.refuse(TypeError, index, "is missing")
    left_out = tuple([index for index in entry.written if arguments[index] is None])
    # A framework that is not loaded has no arrays, so none is imported.
    if torch := sys.modules.get("torch"):
        for index in entry.tensors:
            if isinstance(arguments[index], torch.Tensor):
                from .torch_calls import call_with_torch

                return call_with_torch(entry, arguments, left_out)
    if jax := sys.modules.get("jax"):
        for index in entry.tensors:
            if isinstance(arguments[index], jax.Array):
                from .jax_calls import call_with_jax

                return call_with_jax(entry, arguments, left_out)
    return call_with_dlpack(entry, arguments, left_out)
