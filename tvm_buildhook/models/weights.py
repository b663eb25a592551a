"""Turns the weights that a module's models use into its constants, with the same bytes only once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..blob.stream import FileRange
from ..plan.entries import Array
from .tensors import Weight

Put = Callable[[memoryview], str]  # stores bytes, and gives their digest


class Weights:
    def __init__(self, root: Path, put: Put) -> None:
        self._root, self._put = root, put
        self._names: dict[Weight, str] = {}
        self._taken: set[str] = set()
        self.arrays: dict[str, Array] = {}  # by digest, or by name if `add` made them

    def _store(self, weight: Weight) -> str:
        if weight.place is None:
            return self._put(np.ascontiguousarray(weight.load()).reshape(-1).view("uint8").data)
        (file, offset), digest = weight.place, hashlib.sha256()
        size = int(np.prod(weight.shape)) * np.dtype(weight.dtype).itemsize
        for chunk in FileRange(self._root / file, offset, size).chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def add(self, name: str, array: np.ndarray[Any, Any]) -> None:
        """Make a constant that users look up, and which so keeps its name even if another has its bytes."""
        self._taken.add(name)
        self.arrays[name] = Array(
            name, array.dtype.name, array.shape, self._put(array.view("uint8").data), None
        )

    def name(self, model: str, weight: Weight) -> str:
        """Give the name of the constant that has its bytes."""
        if weight not in self._names:
            if (digest := self._store(weight)) not in self.arrays:
                name = f"{model}/{''.join(filter(str.isprintable, weight.name))}"
                while name in self._taken:
                    name += f"/{len(self.arrays)}"
                self._taken.add(name)
                self.arrays[digest] = Array(name, weight.dtype, weight.shape, digest, weight.place)
            self._names[weight] = self.arrays[digest].name
        return self._names[weight]
