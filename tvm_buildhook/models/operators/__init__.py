"""What each operator computes, under ONNX's name and rules. Relax's importer uses some too.

An operator's inputs are positional and its attributes are keywords. Where a later opset made an input of an
attribute, one parameter takes either. One that declares `opset` or `outputs` is told the model's opset, or
how many outputs the node has. An attribute that it does not declare is refused.
"""

from . import (  # noqa: F401, since each adds its operators to the table
    chance,
    classical,
    control,
    deformable,
    determinants,
    elementwise,
    experimental,
    indexing,
    layout,
    microsoft,
    microsoft_quantized,
    narrow,
    norms,
    ordering,
    products,
    quantized,
    recurrent,
    reductions,
    sampling,
    sequences,
    signals,
    windows,
)
from .table import OPERATORS

__all__ = ["OPERATORS"]
