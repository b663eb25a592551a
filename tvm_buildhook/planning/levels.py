"""The levels of a build's targets: each CPU level, each arch of a GPU, and so on."""

from __future__ import annotations

from dataclasses import dataclass

from tvm.target import Target

from ..backends.base import Backend
from ..backends.cpu import host_target
from ..plan.request import Request


@dataclass(frozen=True, eq=False)
class Level:
    backend: Backend
    name: str
    target: Target  # with its host


def levels_of(request: Request) -> list[Level]:
    levels = []
    for backend in request.backends:
        backend.prepare()
        for name in backend.levels(request.platform):
            config = backend.target(name, request.platform)
            host = host_target(request.platform) if backend.is_gpu else config
            levels.append(Level(backend, name, Target(config, host=host)))
    return levels
