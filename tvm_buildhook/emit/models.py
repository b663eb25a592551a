"""Writes a model's steps as the tables of templates/runtime/module.h."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..plan.sizes import Size
from ..plan.steps import Program, Step
from ..util.names import c_string
from .signatures import size_row
from .source import Source, row

_SHAPED = ("allocate", "view", "weight", "load")


def model_table(
    source: Source, program: Program, functions: Sequence[str], constants: Mapping[str, int]
) -> str:
    def size_table(sizes: Iterable[Size]) -> str:
        return source.array("TbhSize", [size_row(source, size) for size in sizes])

    def step_row(step: Step) -> str:
        is_weight = step.kind == "weight"
        return "\n" + row(
            f"TBH_STEP_{step.kind.upper()}",
            step.slot,
            constants[step.text] if is_weight else step.other,
            step.storage,
            row(*step.dtype[1:]),
            len(step.sizes),
            size_table(step.sizes),
            c_string(step.text) if step.text and not is_weight else "NULL",
        )

    cells = [
        row(c_string(cell.name), f"TBH_CELL_{cell.kind.upper()}", row(*cell.dtype[1:]), cell.rank)
        for cell in program.cells
    ]
    fields = row(
        len(program.steps),
        source.array("TbhStep", map(step_row, program.steps)),
        source.array("TVMFFISafeCallType", functions),
        program.slots,
        max([1, *(len(step.sizes) for step in program.steps if step.kind in _SHAPED)]),
        max((len(step.sizes) for step in program.steps), default=0),
        len(program.storages),
        size_table(program.storages),
        len(cells),
        source.array("TbhCell", cells),
    )
    return source.array("TbhModel", [fields])
