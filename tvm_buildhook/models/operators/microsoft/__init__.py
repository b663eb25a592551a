"""ONNX Runtime's own operators on floats, which its optimizers and ORT GenAI's builder write.

Each is composed of the standard's. Where a schema leaves something open, they do what its CPU kernel does.
"""

from . import (  # noqa: F401, since each adds its operators to the table
    activations,
    attention,
    experts,
    grouped_attention,
    norms,
    products,
    refused,
    rotary,
    sparse_attention,
    states,
)
