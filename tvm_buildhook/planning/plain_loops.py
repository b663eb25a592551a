"""Chooses the form in which each kind of target takes a kernel of plain loops."""

from __future__ import annotations

import functools
from dataclasses import replace

from tvm import s_tir, tirx

from ..backends.base import Backend
from ..backends.cpu import CpuBackend
from ..schedule import plain_loops
from ..schedule.plain_loops import formulas, threads
from ..tir.conflicts import serial
from ..tir.ir import same, statements
from ..tir.styles import PLAIN_LOOPS
from .routing import Candidate


def _with(candidate: Candidate, func: tirx.PrimFunc) -> Candidate:
    return replace(candidate, definition=replace(candidate.definition, func=func))


@functools.cache
def is_plain(candidate: Candidate) -> bool:
    definition = candidate.definition
    return not definition.callees and not definition.foreign and plain_loops.are_plain(definition.func)


@functools.cache
def as_formulas(candidate: Candidate) -> Candidate | None:
    func = candidate.definition.func
    found = formulas.as_formulas(func) if is_plain(candidate) else None
    return (
        None if found is None else _with(candidate, found.with_attr({PLAIN_LOOPS: "formulas", "s_tir": True}))
    )


@functools.cache
def scheduled_form(candidate: Candidate, backend: Backend) -> Candidate:
    is_gpu = backend.is_gpu
    if candidate.module.schedule == "none" or not is_plain(candidate):
        return candidate
    func = candidate.definition.func
    if not is_gpu and any(loop.kind == tirx.ForKind.PARALLEL for loop in statements(func.body, tirx.For)):
        return candidate  # its author has chosen
    if found := as_formulas(candidate):
        return found
    marked, why = threads.mark(func, has_vectors=isinstance(backend, CpuBackend))
    if not is_gpu and same(marked.body, func.body):
        return replace(candidate, why_serial=why)
    if is_gpu:
        body, buffers = plain_loops.inside_root(serial(func))
        block = s_tir.SBlock([], [], [], "loops", body, alloc_buffers=buffers)  # like a stage of te.extern
        marked = func.with_body(s_tir.SBlockRealize([], True, block)).with_attr("s_tir", True)
    return replace(_with(candidate, marked.with_attr(PLAIN_LOOPS, "loops")), why_serial=why)
