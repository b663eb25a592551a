"""The three operators for forests: how each writes its trees, and what it makes of their scores."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ....util.errors import BuildError
from ...tensors import Array, Tensor
from ..elementwise import where
from ..layout import concat, full, part_of, row_of
from ..table import choice, operator, stray_attribute
from .labels import class_labels, label_at
from .operands import array_of, rows_of, vector_of, weight
from .scores import TRANSFORMS, best_of, of_two_classes, transformed
from .trees import MODES, Branch, Forest
from .walks import combined_leaves

# In the order of their numbers in opset 5.
_AGGREGATES = {"AVERAGE": "SUM", "SUM": "SUM", "MIN": "MIN", "MAX": "MAX"}


class _Attributes:
    """Gives out a node's attributes, and refuses any that is left over."""

    def __init__(self, options: dict[str, Any]) -> None:
        # How often a node is reached is only a hint.
        self._left = {key: x for key, x in options.items() if not key.startswith("nodes_hitrates")}
        self.has_doubles = False

    def floats(self, name: str) -> Array:
        tensor, plain = self._left.pop(f"{name}_as_tensor", None), self._left.pop(name, ())
        if tensor and plain:
            raise BuildError(f"it has both {name} and {name}_as_tensor")
        array = array_of(tensor or plain)
        self.has_doubles |= array.dtype == "float64"
        return array

    def columns(self, *names: str | Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Give lists, or the attributes that are named, side by side."""
        lists = [self._left.pop(name, ()) if isinstance(name, str) else name for name in names]
        if len(set(map(len, lists))) > 1:
            named = ", ".join(name for name in names if isinstance(name, str))
            raise BuildError(f"{named} and the values that go with them must have the same length")
        return zip(*lists, strict=True)

    def tracks_nan(self, count: int) -> list[int]:
        return self._left.pop("nodes_missing_value_tracks_true", None) or [0] * count

    def features(self, x: Tensor) -> Tensor:
        """Give the rows in the type that thresholds and weights have. This comes last."""
        if self._left:
            raise stray_attribute(self._left)
        return rows_of(x).astype("float64" if self.has_doubles or x.dtype == "float64" else "float32")


def _forest_by_ids(given: _Attributes, prefix: str) -> Forest:
    """Read the form before opset 5, in which a node has an id within its tree, and a root comes first."""
    weights = collections.defaultdict(list)
    names = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids"))
    for tree, node, target, value in given.columns(*names, given.floats(f"{prefix}_weights").tolist()):
        weights[tree, node].append((target, value))
    thresholds = given.floats("nodes_values").tolist()
    names = (
        f"nodes_{x}" for x in ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
    )
    roots, branches, leaves = dict[int, Hashable](), dict[Hashable, Branch](), dict[Hashable, Any]()
    for tree, node, mode, feature, yes, no, value, tracks in given.columns(
        *names, thresholds, given.tracks_nan(len(thresholds))
    ):
        if (name := (tree, node)) in branches or name in leaves:
            raise BuildError(f"its tree {tree} has the node {node} twice")
        roots.setdefault(tree, name)
        if mode == "LEAF":
            leaves[name] = tuple(weights[name])
        else:
            branches[name] = Branch(mode, feature, [value], (tree, yes), (tree, no), tracks == 1)
    # Old converters also gave weights to branches, which no walk ends at.
    if strays := weights.keys() - leaves.keys() - branches.keys():
        raise BuildError(
            "it has a weight for the node {1} of the tree {0}, which is not there".format(*min(strays))
        )
    return Forest(list(roots.values()), branches, leaves)


def _targets(forest: Forest, count: int) -> set[int]:
    targets = {target for leaf in forest.leaves.values() for target, _ in leaf}
    if strays := targets - set(range(count)):
        raise BuildError(f"a leaf has a weight for number {min(strays)} of its {count} targets or classes")
    return targets


def _is_scored(x: Tensor, forest: Forest, count: int) -> Tensor | None:
    """Say of each row and target whether a leaf gave it a weight. None stands for all."""
    if len(sure := forest.always_scored()) == count:
        return None
    if sure == _targets(forest, count):
        return (
            full((x.shape[0], count), 1, "int32") * weight("scored", np.isin(range(count), [*sure]), "int32")
            > 0
        )
    ones = {name: tuple((target, 1.0) for target, _ in leaf) for name, leaf in forest.leaves.items()}
    return combined_leaves(x, dataclasses.replace(forest, leaves=ones), count) > 0


def _with_base(scores: Tensor, base: Array) -> Tensor:
    return scores + weight("base_values", base, scores.dtype) if len(base) else scores


def _regressed(x: Tensor, forest: Forest, count: int, aggregate: str, base: Array, transform: str) -> Tensor:
    """A target to which no leaf gives a weight is 0, even if it has a base value."""
    _targets(forest, count)
    if count == 1 and any(len(leaf) != 1 for leaf in forest.leaves.values()):
        raise BuildError("with one target, each leaf must have exactly one weight")
    scores = combined_leaves(x, forest, count, choice("aggregate_function", aggregate, _AGGREGATES))
    scores = _with_base(scores / len(forest.roots) if aggregate == "AVERAGE" else scores, base)
    if (len(base) or aggregate in ("MIN", "MAX")) and (is_scored := _is_scored(x, forest, count)):
        scores = where(is_scored, scores, 0)
    return transformed(scores, transform)


def _base_values(given: _Attributes, *lengths: int) -> Array:
    base = given.floats("base_values")
    vector_of("base_values", base, 0, *lengths)
    return base


@operator("ai.onnx.ml.TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **options: Any,
) -> Tensor:
    given = _Attributes(options)
    forest, base = _forest_by_ids(given, "target"), _base_values(given, n_targets)
    scores = _regressed(given.features(x), forest, n_targets, aggregate_function, base, post_transform)
    return scores.astype("float32")


def _two_classes(
    x: Tensor, forest: Forest, base: Array, labels: Sequence[Any], transform: str
) -> tuple[Any, Tensor]:
    """The converters give weights only to class 0, and mean them as the score of class 1."""
    targets, sure = _targets(forest, 2), forest.always_scored()
    if targets != sure or not targets:
        raise BuildError("each of two classes must have a weight in all leaves of some tree, or in no leaf")
    is_probability = len(targets) == 1 and all(w >= 0 for leaf in forest.leaves.values() for _, w in leaf)
    sums = combined_leaves(x, forest, max(targets) + 1)
    score = _with_base(part_of(sums, 1, 0, 1), base[-1:] if 1 in targets else base[:1])
    zero = full(score.shape, 0, x.dtype)
    if 1 in targets:
        first, score = (-score, score) if len(base) == 2 else (score, part_of(sums, 1, 1, 1))
        scores = transformed(concat(first if 0 in targets else zero, score, axis=1), transform)
    elif len(base) == 2:
        scores = transformed(concat(score, zero, axis=1), transform)
    else:
        scores = of_two_classes(score, transform, is_probability)
    if len(targets) == 2 and not isinstance(labels[0], str):
        labels = [0, 1]  # ONNX Runtime then gives the position, and not the label
    return label_at(row_of(score, 1, 0) > 0.5 * is_probability, labels), scores


@operator("ai.onnx.ml.TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **options: Any,
) -> tuple[Any, Tensor]:
    given, labels = _Attributes(options), class_labels(classlabels_int64s, classlabels_strings)
    if (count := len(labels)) == 1:
        raise BuildError("it has only one class: fit it on two or more")
    forest, base = _forest_by_ids(given, "class"), _base_values(given, count, int(count == 2))
    x = given.features(x)
    if count == 2:
        label, scores = _two_classes(x, forest, base, labels, post_transform)
        return label, scores.astype("float32")
    _targets(forest, count)
    scores = _with_base(combined_leaves(x, forest, count), base)
    is_scored = None if len(base) else _is_scored(x, forest, count)
    best = best_of(where(is_scored, scores, -math.inf) if is_scored else scores)
    return label_at(best, labels), transformed(scores, post_transform).astype("float32")


def _numbered(what: str, number: int, names: Sequence[str]) -> str:
    if not 0 <= number < len(names):
        raise BuildError(f"the {what} {number} is not one that the standard defines")
    return names[number]


@operator("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(
    x: Tensor,
    *,
    n_targets: int,
    tree_roots: Sequence[int],
    nodes_modes: Tensor,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **options: Any,
) -> Tensor:
    """Branches and leaves are numbered apart, so a node's name says which it is."""
    given = _Attributes(options)
    pairs = given.columns("leaf_targetids", given.floats("leaf_weights").tolist())
    leaves: dict[Hashable, Any] = {(True, at): (pair,) for at, pair in enumerate(pairs)}
    members = given.floats("membership_values")
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members))))  # a NaN ends each
    splits, branches = given.floats("nodes_splits").tolist(), dict[Hashable, Branch]()
    names = (f"nodes_{x}" for x in ("featureids", "trueleafs", "truenodeids", "falseleafs", "falsenodeids"))
    nodes = given.columns(*names, array_of(nodes_modes).tolist(), splits, given.tracks_nan(len(splits)))
    for at, (feature, yes_is_leaf, yes, no_is_leaf, no, number, split, tracks) in enumerate(nodes):
        mode = _numbered("mode", number, MODES)
        if (values := next(sets, None) if mode == "BRANCH_MEMBER" else [split]) is None:
            raise BuildError("its membership_values have fewer sets than its nodes test")
        children = (bool(yes_is_leaf), yes), (bool(no_is_leaf), no)
        branches[False, at] = Branch(mode, feature, list(values), *children, tracks == 1)
    forest = Forest([(False, root) for root in tree_roots], branches, leaves)
    aggregate = _numbered("aggregate_function", aggregate_function, list(_AGGREGATES))
    transform = _numbered("post_transform", post_transform, list(TRANSFORMS))
    return _regressed(given.features(x), forest, n_targets, aggregate, np.zeros(0), transform).astype(x.dtype)
