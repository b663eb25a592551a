"""Which versions of ONNX's operators we read. A newer one is refused."""

from __future__ import annotations

from typing import Any

import onnx

from ...util.errors import BuildError
from ..operators.layout import reshaped

_MODERN = 7  # before it, broadcasting had other rules
_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
_MEANINGLESS = ("broadcast", "consumed_inputs", "is_test", "output_sequence")
# A newer opset may change what an operator means. Raise one of these only after reading its changelog.
_NEWEST = {"": min(29, onnx.defs.onnx_opset_version()), "ai.onnx.ml": 5, "com.microsoft": 1}


def domain_of(holder: Any) -> str:
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def opsets_of(holder: Any) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in holder.opset_import}


def check_is_read(domain: str, opset: int) -> None:
    if opset > _NEWEST.get(domain, opset):
        raise BuildError(
            f"it has opset {opset} of {domain or 'ai.onnx'}, and with onnx {onnx.__version__} we read up to "
            f"{_NEWEST[domain]}. Export it for an older opset, or upgrade tvm-buildhook and onnx"
        )


def upgrade_operands(name: str, opset: int, inputs: list[Any], options: dict[str, Any]) -> None:
    """Rewrite an early node's in place. ONNX's own converter needs every shape, and fails on `axis`."""
    if opset >= _MODERN or "." in name:
        return
    for key in _MEANINGLESS:
        options.pop(key, None)
    if name in _BROADCASTING:
        axis = options.pop("axis", None)
    else:
        axis = 1 if name == "PRelu" and inputs[0].rank > 1 and inputs[1].rank == 1 else None
    if axis is not None:  # at which the second operand's axes start
        a, b = inputs
        inputs[1] = reshaped(b, [*b.shape, *[1] * (a.rank - b.rank - axis % max(a.rank, 1))])
    if name == "Concat":
        options.setdefault("axis", 1)
    if "paddings" in options:
        options["pads"] = options.pop("paddings")
