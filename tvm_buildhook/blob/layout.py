"""The blob of one of our libraries: the host, its device modules, and its constants."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from . import wire
from .constants import Constant
from .format import HOST_KIND, Module
from .stream import Stream

CONSTANTS_KIND = "constants"
ALIGNMENT = 64  # of the blob, and of each constant in it: what TVM's kernels assume of a tensor


@dataclass(frozen=True)
class Blob:
    stream: Stream
    constant_offsets: tuple[int, ...]  # from the blob's first byte


@dataclass(frozen=True)
class StoredConstant:
    """An entry of the table that opens the constants module."""

    name: str
    dlpack: tuple[int, int, int]
    shape: tuple[int, ...]
    offset: int  # from the payload's first byte
    nbytes: int


def build_blob(modules: Sequence[Module], constants: Sequence[Constant]) -> Blob:
    """Lay out `_lib` as module 0, `modules` (which import nothing) as 1 to n, and then the constants."""
    if not constants:
        return Blob(_serialize(modules), ())
    # The constants' payload ends the blob, so it starts where an empty one would end it.
    start = _serialize([*modules, Module(CONSTANTS_KIND)]).size
    end = start + len(_table(constants, [0] * len(constants)))
    offsets, parts = [], []
    for constant in constants:
        padding = -end % ALIGNMENT
        offsets.append(end + padding)
        parts.append(Stream.of(bytes(padding), constant.data))
        end += padding + constant.nbytes
    payload = Stream.of(_table(constants, [offset - start for offset in offsets]), *parts)
    return Blob(_serialize([*modules, Module(CONSTANTS_KIND, payload)]), tuple(offsets))


def read_constant_table(payload: memoryview) -> tuple[StoredConstant, ...]:
    reader = wire.Reader(payload, "table of constants")
    table = tuple(
        StoredConstant(reader.text(), reader.unpack(wire.DTYPE), reader.integers("Q"), *reader.unpack("QQ"))
        for _ in reader.items()
    )
    if any(entry.offset < reader.position or entry.offset + entry.nbytes > len(payload) for entry in table):
        raise reader.damaged("a constant lies outside the module")
    return table


def _serialize(modules: Sequence[Module]) -> Stream:
    # Reversed, because TVM's order gives the last import the first index.
    return Module(HOST_KIND, imports=tuple(reversed(modules))).to_stream()


def _table(constants: Sequence[Constant], offsets: Sequence[int]) -> bytes:
    return wire.vector(
        [
            wire.string(constant.name)
            + struct.pack(f"<{wire.DTYPE}", *constant.dlpack)
            + wire.integers("Q", constant.shape)
            + struct.pack("<QQ", offset, constant.nbytes)
            for constant, offset in zip(constants, offsets, strict=True)
        ]
    )
