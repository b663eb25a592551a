"""The `com.microsoft` operators that ONNX Runtime's quantizers write."""

from . import blocks, dynamic, experts, static, transformers

__all__ = ["blocks", "dynamic", "experts", "static", "transformers"]
