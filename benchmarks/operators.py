"""Calls from PyTorch, against its native operators and a hand-written `custom_op` round the same kernel.

PyTorch is best kept apart from TVM. TORCH_PYTHON names a Python that has it and apache-tvm-ffi.
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from calls import THREADS, timer
from harness import Row, build_in_place, in_turns, table, write_pyproject

ROUNDS = 21

MODULE = {"name": "built", "sources": ["square.py"], "backward.square": "square_backward"}

SOURCE = """
from tvm import te

n = te.var("n", "int64")
x, grad_out = te.placeholder((n,), name="x"), te.placeholder((n,), name="grad_out")
square = te.create_prim_func([x, te.compute((n,), lambda i: x[i] * x[i], "out")])
grad_x = te.compute((n,), lambda i: 2 * x[i] * grad_out[i], "grad_x")
square_backward = te.create_prim_func([grad_out, x, grad_x])
"""


def hand_written(torch: Any) -> Any:
    """Wrap the bare library as PyTorch's manual says to."""
    library = importlib.import_module("tvm_ffi").load_module("./built.kernels.so")

    def wrap(name: str, schema: str) -> Any:
        kernel = library[name]

        def run(*inputs: Any) -> Any:
            out = torch.empty_like(inputs[0])
            kernel(*inputs, out)
            return out

        return torch.library.custom_op(f"by_hand::{name}", run, mutates_args=(), schema=schema)

    square = wrap("square", "(Tensor x) -> Tensor")
    backward = wrap("square_backward", "(Tensor grad_out, Tensor x) -> Tensor")
    square.register_autograd(
        lambda ctx, grad: backward(grad, *ctx.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return square


def seconds_apart(first: Callable[[], Any], second: Callable[[], Any]) -> Callable[[], float]:
    """Make a sampler of the time that both take when each runs alone."""
    samplers = timer(first, []), timer(second, [])
    return lambda: sum(sample() for sample in samplers)


def rows_in_this_process() -> list[Row]:
    torch = importlib.import_module("torch")
    torch.set_num_threads(THREADS)
    sys.path.insert(0, "")
    ops, by_hand = importlib.import_module("built"), hand_written(torch)
    x, leaf = torch.rand(8), torch.rand(8, requires_grad=True)

    def row(name: str, ours: Any, peer: Any, peer_name: str, argument: Any, most: float) -> Row:
        return Row(
            name, *in_turns(timer(ours, [argument]), timer(peer, [argument]), ROUNDS), "s", peer_name, most
        )

    def with_gradient(square: Any) -> Callable[[Any], Any]:
        return lambda leaf: torch.autograd.grad(square(leaf), leaf, x)

    large, a = torch.rand(1 << 19), torch.rand(192, 192)
    out, product = torch.empty_like(large), torch.empty_like(a)
    ours, theirs = lambda: ops.square(large, out), lambda: torch.mm(a, a, out=product)
    alternating = in_turns(timer(lambda: (ours(), theirs()), []), seconds_apart(ours, theirs), ROUNDS)
    small = "returning call of an 8-element square"
    return [
        row(f"{small}, PyTorch", ops.square, torch.square, "torch.square", x, 1.2),
        row(f"{small}, as an operator", ops.runtime.torch_ops().square.default, by_hand, "custom_op", x, 1),
        row(f"{small}, recording a gradient", ops.square, by_hand, "custom_op", leaf, 1),
        row(
            f"{small}, and its backward pass",
            with_gradient(ops.square),
            with_gradient(by_hand),
            "custom_op",
            leaf,
            1,
        ),
        Row(f"our kernel and torch.mm in turns, {THREADS} threads each", *alternating, "s", "each alone"),
    ]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pyproject(folder, "built", MODULE)
        (folder / "square.py").write_text(SOURCE)
        build_in_place(folder)
        command = [os.environ.get("TORCH_PYTHON", sys.executable), str(Path(__file__).resolve()), "--here"]
        output = subprocess.check_output(
            command, cwd=folder, env={**os.environ, "TVM_NUM_THREADS": str(THREADS)}
        )
        return [Row(**fields) for fields in json.loads(output)]


if __name__ == "__main__":
    print(
        json.dumps(list(map(vars, rows_in_this_process())))
        if sys.argv[1:] == ["--here"]
        else table(measure())
    )
