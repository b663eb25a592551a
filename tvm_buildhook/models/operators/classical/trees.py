"""Decision trees as a file has them, and as the one table of nodes that a kernel walks.

In the table every test is `key > threshold`, of integers. A float's key is an integer in the same order,
and NaN's is the lowest. A node that must send NaN the other way tests the key of the negated feature, and
one that tests for equality becomes several. So a walk has no cases, and no device's way with NaN or
subnormal numbers can change it.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....util.errors import BuildError
from ...tensors import Array

# In the order of their numbers in opset 5.
MODES = tuple(f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))

Leaf = tuple[tuple[int, float], ...]  # targets, each with a weight


class Branch(NamedTuple):
    mode: str
    feature: int
    values: Sequence[float]  # its threshold, or the members of its set
    if_true: Hashable
    if_false: Hashable
    is_nan_true: bool


@dataclass(frozen=True)
class Forest:
    roots: Sequence[Hashable]
    branches: Mapping[Hashable, Branch]
    leaves: Mapping[Hashable, Leaf]

    @functools.cached_property
    def from_the_leaves(self) -> list[Hashable]:
        """Give the nodes, each after its children. Those of a subtree are together, as a cache likes them."""
        if not self.roots:
            raise BuildError("it has no tree")
        done, entered, pending = dict[Hashable, None](), set(), list(reversed(self.roots))
        while pending:
            if (name := pending[-1]) in done or name in self.leaves:
                done[pending.pop()] = None
            elif not (branch := self.branches.get(name)):
                raise BuildError("one of its trees names a node that is not there")
            elif not (children := [x for x in (branch.if_false, branch.if_true) if x not in done]):
                done[pending.pop()] = None
            elif name in entered:
                raise BuildError("the nodes of one of its trees form a cycle")
            else:
                entered.add(name)
                pending += children
        return list(done)

    def always_scored(self) -> set[int]:
        """Give the targets to which some tree gives a weight, whatever the row."""
        sure = {name: frozenset(target for target, _ in leaf) for name, leaf in self.leaves.items()}
        for name in self.from_the_leaves:
            if branch := self.branches.get(name):
                sure[name] = sure[branch.if_true] & sure[branch.if_false]
        return set().union(*(sure[root] for root in self.roots))


class Node(NamedTuple):
    """A leaf tests column 0, which no threshold is below, and is its own child. So a walk stays there."""

    column: int
    threshold: int  # or the number of a leaf
    child: int  # where a walk goes if the test fails. If it holds, it goes to the node after that.


@dataclass(frozen=True)
class Table:
    nodes: Array  # each with the fields of a Node. The roots are first.
    columns: Sequence[tuple[int, int]]  # each a feature and its sign
    leaves: Sequence[Leaf]  # the distinct ones. The first is empty.


def _key(value: float, kind: np.dtype[np.floating]) -> int:
    size = int(np.array(abs(value), kind).view(f"i{kind.itemsize}"))
    return -size if value < 0 else size


class _Writer:
    def __init__(self, kind: str, roots: int) -> None:
        self._kind = np.dtype(kind)
        self.nodes = [Node(0, 0, at) for at in range(roots)]
        self.columns = {(0, 0): 0}
        self.leaves: dict[Leaf, int] = {(): 0}

    def place(self, at: int, node: Node) -> None:
        """A node may be in many places, since its children are not copied with it."""
        self.nodes[at : at + 1] = [node if node.column else Node(0, node.threshold, at)]

    def leaf(self, leaf: Leaf) -> Node:
        return Node(0, self.leaves.setdefault(leaf, len(self.leaves)), 0)

    def _test(self, feature: int, most: int, low: Node, high: Node, is_nan_high: bool) -> Node:
        """Go to `low` for the keys up to `most`, and to `high` for the others."""
        column = self.columns.setdefault((feature, -1 if is_nan_high else 1), len(self.columns))
        first = len(self.nodes)
        self.place(first, high if is_nan_high else low)
        self.place(first + 1, low if is_nan_high else high)
        return Node(column, -most - 1 if is_nan_high else most, first)

    def _search(self, feature: int, ends: Sequence[int], ranges: Sequence[Node], of_nan: int) -> Node:
        """Bisect for the range that a key is in. NaN goes to the one whose number is `of_nan`."""
        if not ends:
            return ranges[0]
        half = len(ends) // 2
        low = self._search(feature, ends[:half], ranges[: half + 1], of_nan)
        high = self._search(feature, ends[half + 1 :], ranges[half + 1 :], of_nan - half - 1)
        return self._test(feature, ends[half], low, high, of_nan > half)

    def branch(self, branch: Branch, yes: Node, no: Node) -> Node:
        mode, is_nan_true = branch.mode.removeprefix("BRANCH_"), branch.is_nan_true
        if branch.mode not in MODES:
            raise BuildError(f'the mode "{branch.mode}" is not one that the standard defines')
        keys = sorted({_key(value, self._kind) for value in branch.values if value == value})
        if mode == "NEQ":  # which holds for NaN in any case
            yes, no, is_nan_true = no, yes, False
        if not keys:  # no number passes
            beyond = _key(np.inf, self._kind)
            return self._test(branch.feature, beyond, no, yes, is_nan_true)
        if mode in ("LEQ", "LT"):
            return self._test(branch.feature, keys[0] - (mode == "LT"), yes, no, not is_nan_true)
        if mode in ("GT", "GTE"):
            return self._test(branch.feature, keys[0] - (mode == "GTE"), no, yes, is_nan_true)
        ends = [end for key in keys for end in (key - 1, key)]
        return self._search(branch.feature, ends, [*[no, yes] * len(keys), no], int(is_nan_true))


def tabulate(forest: Forest, kind: str, roots: int) -> Table:
    """Write the table for features of a float type. Empty trees make up the number of `roots`."""
    writer, written = _Writer(kind, roots), dict[Hashable, Node]()
    for name in forest.from_the_leaves:
        if branch := forest.branches.get(name):
            written[name] = writer.branch(branch, written[branch.if_true], written[branch.if_false])
        else:
            written[name] = writer.leaf(forest.leaves[name])
    for at, root in enumerate(forest.roots):
        writer.place(at, written[root])
    return Table(np.array(writer.nodes, "int64"), list(writer.columns), list(writer.leaves))
