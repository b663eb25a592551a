"""Turns a graph into the steps of a call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..plan import sizes
from ..plan.signatures import Signature
from ..plan.sizes import Earlier, Given, Size
from ..plan.steps import Kind, Program, Step
from ..planning.signatures import SizeReader
from ..util.errors import BuildError
from . import extents, memory
from .extents import Extent
from .fusion import Group, fuse
from .interface import dtype_named
from .kernels import write_kernel
from .record import (
    Allocate,
    Append,
    Assign,
    Call,
    Check,
    CountGiven,
    Default,
    Draw,
    Graph,
    Jump,
    Label,
    Load,
    Read,
    Recall,
    Splice,
)
from .tensors import Computed, Tensor, View, Weight


def _overwriting(items: Sequence[Any], outputs: Iterable[Tensor]) -> set[Splice]:
    """Give the splices after which nothing reads what their cells held before."""
    old = {item.cell: item.tensors[0] for item in items if isinstance(item, Load)}
    found, read = set(), {tensor.root for tensor in outputs}
    for item in reversed(items):
        if isinstance(item, Splice) and old[item.cell] not in read:
            found.add(item)
        used = item.inputs if isinstance(item, Group) else getattr(item, "tensors", ())
        read.update(tensor.root for tensor in used)
    return found


class Lowering:
    """`number_unit` gives a kernel's place among the model's units, and `name_weight` its constant's name."""

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        reader: SizeReader,
        number_unit: Callable[[Call], int],
        name_weight: Callable[[Weight], str],
    ) -> None:
        self._graph, self._signature, self._reader = graph, signature, reader
        self._number_unit, self._name_weight = number_unit, name_weight
        self._variables = set(graph.variables)
        self._slots: dict[Any, int] = {value: at for at, (_, value) in enumerate(graph.inputs)}
        self._slot_count = len(signature.parameters)
        self._sizes = signature.solve(signature.inputs)
        self._homes: dict[Tensor, int] = {}  # the outputs that tensors are made in
        self._steps: list[Step] = []
        self._first_steps: list[Step] = []
        self._steady = set(range(len(graph.inputs)))  # the slots that keep their sizes for the whole call
        self._passing: list[Earlier] = []  # the shared sizes that hold until the next label or assignment
        self._jumps: dict[int, Label] = {}
        self._labels: dict[Label, int] = {}
        self._checked: set[Size] = set()  # since the last label or assignment
        self._overwriting: set[Splice] = set()

    def program(self) -> Program:
        outputs = dict(enumerate((tensor for _, tensor in self._graph.outputs), len(self._graph.inputs)))
        items = fuse(self._graph.items, outputs.values())
        self._overwriting = _overwriting(items, outputs.values())
        once = [item.tensors[0] for item in items if isinstance(item, Allocate) and len(item.tensors) == 1]
        stacks = [item.tensors[0] for item in items if isinstance(item, Append)]
        for index, tensor in outputs.items():
            is_made_once = isinstance(tensor.root, Computed) or (
                tensor.root in once and tensor.root not in stacks
            )
            if is_made_once and not self._signature.parameters[index].depends_on_data:
                self._homes.setdefault(tensor.root, index)
        for done, item in enumerate(sorted(items, key=lambda item: not isinstance(item, Weight))):
            self._graph.progress(f"writing step {done + 1} of {len(items)}")
            self._lower(item)
        for index, tensor in outputs.items():
            if self._homes.get(tensor.root) != index:
                kind: Kind = "return" if self._signature.parameters[index].depends_on_data else "copy"
                self._steps.append(Step(kind, index, self._slot(tensor)))
        for at, label in self._jumps.items():
            self._steps[at] = dataclasses.replace(
                self._steps[at], other=len(self._first_steps) + self._labels[label]
            )
        program = memory.plan([*self._first_steps, *self._steps], self._slot_count, len(self._graph.inputs))
        return dataclasses.replace(program, cells=tuple(self._graph.cells))

    def _slot(self, holder: Any) -> int:
        if holder not in self._slots:
            self._slots[holder] = self._slot_count
            if not isinstance(holder, Tensor | Earlier):
                self._sizes[self._reader.read(holder)] = Given(self._slot_count, None)
            self._slot_count += 1
        return self._slots[holder]

    def _size(self, extent: Extent) -> Size:
        if extents.is_known(extent := extents.simplified(extent)):
            return int(extent)
        size = self._reader.read(extent)
        for name in sizes.needed(size, self._reader.definitions, self._sizes):
            self._work_out(name)
        return self._in_slots(size)

    def _in_slots(self, size: Size) -> Size:
        if sizes.variables(found := sizes.substitute(size, self._sizes)):
            raise BuildError(f"the size {sizes.text(size)} does not follow from the inputs")
        return found

    def _work_out(self, name: Earlier) -> None:
        """Give a shared size a slot. One that follows from the inputs is set once, before all other steps."""
        value = self._in_slots(self._reader.definitions[name.number])
        step = Step("assign", self._slot(name), sizes=(value,))
        if all(leaf.parameter in self._steady for leaf in sizes.leaves(value) if isinstance(leaf, Given)):
            self._steady.add(step.slot)
            self._first_steps.append(step)
        else:
            self._passing.append(name)
            self._steps.append(step)
        self._sizes[name] = Given(step.slot, None)

    def _define(self, kind: Kind, tensor: Tensor, other: int = 0, text: str = "") -> None:
        shape = tuple(map(self._size, tensor.shape))
        self._steps.append(Step(kind, self._slot(tensor), other, shape, dtype_named(tensor.dtype), text=text))

    def _allocate(self, tensor: Tensor) -> None:
        if tensor in self._homes:
            # The output may be a reshape of it, whose own check comes only after it has been written.
            output = self._graph.outputs[self._homes[tensor] - len(self._graph.inputs)][1]
            counts = extents.count(tensor.shape), extents.count(output.shape)
            if isinstance(output, View) and (fits := extents.equal(*counts)) is not True:
                text = output.place.replace("{}", "{ }") + ": {} elements cannot take a shape that holds {}"
                self._lower(Check(fits, text, counts, False))
            self._define("view", tensor, self._homes[tensor])
        else:
            self._define("allocate", tensor)

    def _run(self, call: Call, place: str = "") -> None:
        arguments = [
            Given(self._slots[x], None) if not extents.is_known(x) and x in self._slots else self._size(x)
            for x in call.arguments
        ]
        self._steps.append(Step("run", other=self._number_unit(call), sizes=tuple(arguments), text=place))

    def _lower(self, item: Any) -> None:
        add = self._steps.append
        match item:
            case Group(stages=[*_, result]):
                self._allocate(result)
                if not any(extent == 0 for extent in result.shape):
                    self._run(write_kernel(item, self._variables), item.place)
            case Weight() if 0 in item.shape:
                self._define("allocate", item)
            case Weight():
                self._define("weight", item, text=self._name_weight(item))
            case View():
                self._define("view", item, self._slot(item.source))
            case Call():
                self._run(item)
            case Allocate(tensors=[tensor, *values]):
                self._allocate(tensor)
                self._steps += [Step("copy", self._slot(tensor), self._slot(value)) for value in values]
            case Append(tensors=[stack, row]):
                add(Step("append", self._slot(stack), self._slot(row)))
            case Assign():
                add(Step("assign", self._slot(item.variable), sizes=(self._size(item.value),)))
            case Read():
                add(Step("read", self._slot(item.variable), self._slot(item.tensors[0])))
            case Draw():
                add(Step("draw", self._slot(item.variable), sizes=() if item.seed is None else (item.seed,)))
            case Check() if (condition := self._size(item.condition)) not in self._checked:
                self._checked.add(condition)
                shown = (condition, *map(self._size, item.values))
                add(Step("check_index" if item.is_of_index else "check", sizes=shown, text=item.text))
            case CountGiven():
                arguments = tuple(Given(self._slot(tensor), None) for tensor in item.tensors)
                add(Step("count_given", self._slot(item.variable), sizes=arguments))
            case Default(tensors=[tensor, value]):
                add(Step("default", self._slot(tensor), self._slot(value)))
            case Recall():
                initial = (self._size(item.initial),)
                add(Step("recall", self._slot(item.variable), item.axis, initial, storage=item.cell))
            case Load(tensors=[tensor]):
                self._define("load", tensor)
                self._steps[-1] = dataclasses.replace(self._steps[-1], storage=item.cell)
            case Splice(tensors=[tensor, rows]):
                facts = self._size(item.keep), int(item in self._overwriting)
                add(Step("splice", self._slot(tensor), self._slot(rows), facts, storage=item.cell))
            case Label():
                self._labels[item] = len(self._steps)
            case Jump():
                add(Step("jump", sizes=(self._size(item.unless),)))
                self._jumps[len(self._steps) - 1] = item.label
        if isinstance(item, Label | Assign):
            self._checked.clear()
            while self._passing:
                del self._sizes[self._passing.pop()]
