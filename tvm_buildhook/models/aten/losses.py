"""Losses that PyTorch's own decompositions get wrong: its kernels skip a margin that is NaN."""

from __future__ import annotations

from tvm import tirx

from ..operators.elementwise import equal, logical_not, where, widened
from ..operators.indexing import taken, taken_along
from ..operators.layout import flattened, positions, reshaped, unsqueeze
from ..operators.reductions import cumulative, mean, reduced
from ..tensors import Tensor
from .indexing import within
from .table import operator


def _rows(x: Tensor) -> Tensor:
    return reshaped(widened(x), [1] * (2 - x.rank) + list(x.shape))


def _total(terms: Tensor, reduction: int) -> Tensor:
    """Each row's loss is the sum of its terms over the number of classes."""
    losses = reduced("sum", terms, range(1, terms.rank)) / terms.shape[-1]
    return [losses, mean(losses, [0]), reduced("sum", losses)][reduction]


@operator("multi_margin_loss")
def multi_margin(
    x: Tensor, target: Tensor, p: int, margin: float, weight: Tensor | None, reduction: int
) -> Tensor:
    x = _rows(x)
    at = unsqueeze(within(flattened(target), x.shape[1]), [1])
    excess = margin - taken_along(x, at, 1) + x
    terms = excess if p == 1 else excess * excess
    terms = terms * taken(widened(weight), at, 0) if weight else terms
    return _total(where((excess > 0) & logical_not(equal(positions(x.shape[1]), at)), terms, 0), reduction)


@operator("multilabel_margin_loss_forward")
def multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> list[Tensor]:
    """A row's labels end at the first that is negative."""
    x, target = _rows(x), _rows(target)
    counts = cumulative(tirx.Add, 0, (target < 0).astype("int64"), 1)
    at, is_label = within(where(counts < 1, target, 0), x.shape[1]), unsqueeze(counts < 1, [2])
    is_target = reduced("max", is_label & equal(unsqueeze(at, [2]), positions(x.shape[1])), [1])
    excess = 1 - unsqueeze(taken_along(x, at, 1), [2]) + unsqueeze(x, [1])
    return [
        _total(where(is_label & unsqueeze(logical_not(is_target), [1]) & (excess > 0), excess, 0), reduction)
    ]
