"""What a setup.py imports. It is apart from `modules`, so that importing the package costs nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable


class TVMModule:
    """A module for `setup(tvm_modules=[...])`.

    It takes the keys of `[[tool.tvm-buildhook.modules]]`, with `_` for `-`. A target's options are a
    dict, as in `cpu={"levels": ["x86-64-v3"]}`.
    """

    def __init__(self, name: str, sources: Iterable[str | os.PathLike[str]] = (), **options: object) -> None:
        self.name = name
        self.sources = sources if isinstance(sources, str | os.PathLike) else list(sources)
        self.options = options

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"TVMModule({self.name!r}, sources={self.sources!r}{options})"
