"""The `com.microsoft` operators that ONNX Runtime's quantizers write."""

from . import blocks, dynamic, static, transformers

__all__ = ["blocks", "dynamic", "static", "transformers"]
