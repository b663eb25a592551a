"""Which versions of ONNX's operators we read. Older ones are converted, and newer ones refused."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import version_converter

from ...util.errors import BuildError, describe

_OLDEST = 7  # before it, broadcasting had other rules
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


def upgraded(model: Any) -> Any:
    check_is_read("", opset := opsets_of(model).get("", _OLDEST))
    if opset >= _OLDEST:
        return model
    try:
        return version_converter.convert_version(model, _OLDEST)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise BuildError(
            f"it has opset {opset}, which ONNX's converter cannot raise to {_OLDEST}. Export it for a newer "
            f"opset ({describe(error)})"
        ) from None
