"""Writes a program of torch.export's into a folder, as model.onnx and facts.json.

It is a script so that PyTorch's threads and memory stay out of the process that compiles.
"""

from __future__ import annotations

import contextlib
import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def _stand_in_for(name: str) -> None:
    """Let a program load though it returns a class of a library that is not here, as transformers' do."""
    tree, kind = torch.utils._pytree, type(name, (dict,), {})

    def unflatten(values: list[Any], context: Any) -> Any:
        keys = context if isinstance(context, list) and all(isinstance(key, str) for key in context) else []
        made = kind(zip(keys, values, strict=True) if len(keys) == len(values) else enumerate(values))
        made.context = context
        return made

    tree.register_pytree_node(
        kind,
        lambda made: (list(made.values()), made.context),
        lambda values, context: unflatten(list(values), context),
        serialized_type_name=name,
        flatten_with_keys_fn=lambda made: ([(tree.MappingKey(k), v) for k, v in made.items()], made.context),
    )


def load_program(path: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        text = "".join(
            archive.read(name).decode() for name in archive.namelist() if re.search(r"/models/.*json$", name)
        )
    known = torch.utils._pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    for name in sorted(set(re.findall(r'\\"type\\": ?\\"([^"]+)\\"', text)) - known.keys()):
        _stand_in_for(name)
    program = torch.export.load(path)
    # Loading gives a derived size such as 2*s0 a range of its own, on which the exporter then fails.
    if sizes := torch._export.utils._get_shape_env_from_gm(program.graph_module):
        for size in [size for size in sizes.var_to_range if not size.is_Symbol]:
            del sizes.var_to_range[size]
    # Attention will have other strides than it had when it was traced, which a view may not suit.
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    program.graph_module.recompile()
    return program


def _output_names(program: Any) -> list[str]:
    """Only a dictionary or a named tuple names them. In the graph they have their operators' names."""
    tree = torch.utils._pytree
    example = tree.tree_unflatten(range(program.call_spec.out_spec.num_leaves), program.call_spec.out_spec)
    paths = [path for path, _ in tree.tree_flatten_with_path(example)[0]]
    names = ["_".join(re.findall(r"\w+", tree.keystr(path))) for path in paths]
    return [
        name
        for name, output in zip(names, program.graph_signature.user_outputs, strict=True)
        if output is not None
    ]


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return re.sub(r"\x1b\[\d+m", "", str(error)).strip().partition("\n")[0][:400]


def _untranslated(program: Any) -> list[str]:
    """List the operators that the exporter has nothing for. It stops at the first itself."""
    exporter = __import__("torch.onnx._internal.exporter", fromlist=["_registration", "_fx_passes"])
    registry = exporter._registration.ONNXRegistry.from_torchlib()
    nodes: dict[str, list[str]] = {}
    for node in exporter._fx_passes.decompose_with_registry(program, registry).graph.nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload) and "assert" not in str(node.target)
        if is_operator and not registry.get_decomps(node.target):
            nodes.setdefault(str(node.target), []).append(repr(node.name))
    return [
        f"  {name} ({', '.join(found[:8])}): the operator is not supported" for name, found in nodes.items()
    ]


def convert(path: str, folder: Path) -> dict[str, Any]:
    try:
        program = load_program(path)
    except zipfile.BadZipFile:
        return {"error": "the file is cut short, or was not written by torch.export.save"}
    except Exception as error:
        return {"error": f"PyTorch {torch.__version__} cannot load it: {_root_cause(error)}"}
    try:
        # Its optimizer looks at the weights, so that new ones could give another graph.
        # Its quick kinds of attention have strides that differ between its own passes.
        with sdpa_kernel(SDPBackend.MATH):
            converted = torch.onnx.export(
                program, dynamo=True, optimize=False, opset_version=20, verbose=False
            )
    except Exception as error:
        missing = []
        with contextlib.suppress(Exception):  # the same fault may stop this too
            missing = _untranslated(program)
        reason = "\n".join(["it has what cannot be built:", *missing]) if missing else None
        return {"error": reason or f"PyTorch cannot convert it: {_root_cause(error)}"}
    signature = converted.exported_program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()]:
        return {
            "error": f"it changes {', '.join(changed)} in place: export it in eval mode, or return the value"
        }
    converted.save(folder / "model.onnx", external_data=True)
    # PyTorch says 2 where it only assumed that a size is not 0 or 1, and takes those all the same.
    ranges = {
        str(size): (
            int(limits.lower) if limits.lower > 2 else 0,
            int(limits.upper) if limits.upper < sys.maxsize - 1 else None,
        )
        for size, limits in program.range_constraints.items()
    }
    return {"outputs": _output_names(program), "ranges": ranges}


if __name__ == "__main__":
    Path(sys.argv[2], "facts.json").write_text(json.dumps(convert(sys.argv[1], Path(sys.argv[2]))))
