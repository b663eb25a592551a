"""What a model does in a call. templates/runtime/embedded/models.c runs these steps, and describes each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .signatures import NO_DTYPE, DType
from .sizes import Size

Kind = Literal[
    "allocate", "view", "weight", "run", "copy", "append", "assign", "read", "check", "check_index", "jump",
    "return", "count_given", "default", "draw", "recall", "load", "splice",
]  # fmt: skip


@dataclass(frozen=True)
class Step:
    """A slot holds a tensor or a number, and `Given(slot, None)` reads it. The arguments are the first."""

    kind: Kind
    slot: int = 0  # the one that it sets
    other: int = 0  # a second slot, or a unit's number, or the step to jump to
    sizes: tuple[Size, ...] = ()
    dtype: DType = NO_DTYPE
    storage: int = 0  # or the cell of the state
    text: str = (
        ""  # a message with {} for each of its sizes, the name of a constant, or the nodes that a unit runs
    )


@dataclass(frozen=True)
class Cell:
    """A tensor of a model's state. Calls add to a cache, replace a recurrent one, and pass a constant on."""

    name: str
    kind: Literal["cache", "recurrent", "constant"]
    dtype: DType
    rank: int


@dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]
    slots: int
    storages: tuple[Size, ...]  # the bytes of each block of memory that intermediate tensors take turns in
    has_growing_storages: bool  # since some tensor's size depends on the data
    cells: tuple[Cell, ...] = ()
