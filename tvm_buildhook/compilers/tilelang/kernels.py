"""Outlines and lowers one of TileLang's kernels."""

from __future__ import annotations

import contextlib
import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn
from unittest import mock

import tilelang
import tvm
import tvm_ffi
from tilelang.backend.module import create_backend_context
from tilelang.engine.lower import device_codegen_without_compile, has_device_kernel_launch
from tilelang.engine.semantic_check import PreLowerSemanticCheck
from tilelang.transform.pass_config import normalize_pass_configs
from tvm import tirx

from ...util.errors import BuildError
from ..base import Outline, Place, Tree
from .trees import Writer

_KINDS = {"c": "cpu", "llvm": "cpu"}
_READ, _WRITE = 1, 2
# Where each call that takes part of a buffer says what it does with it.
_MASKS = {"tl.tileop.region": 1, "tl.region": 1, "tl.access_ptr": 2, "tirx.tvm_access_ptr": 4}
# For the CPU, our own pipeline takes the function from the point where it has no tiles left.
_OURS_ON_THE_CPU = (
    *(
        (tilelang.transform, name)
        for name in ("VectorizeLoop", "StorageRewrite", "UnrollLoop", "AnnotateDeviceRegions")
    ),
    (tirx.transform, "BF16ComputeLegalize"),
)
_FLAG_TAGS = {
    "has_cuda_pdl_sync": "tirx.use_programtic_dependent_launch",
    "use_cooperative_groups": "tirx.use_cooperative_launch",
}
# nvcc's options that say nothing about device code, or only what NVRTC does anyway.
_NVCC_ONLY = re.compile(r"-O\d|--?expt-.*|--?extended-lambda")


def target_for(place: Place) -> Any:
    name, level = place
    return tvm.target.Target({"kind": "c"} if name == "cpu" else {"kind": name, "arch": level})


class Configured:
    """What a source gets in the place of a compiled kernel."""

    def __init__(self, func: Any, doc: str, options: Mapping[str, Any]) -> None:
        self.prim_func, self._doc = func, doc
        if "tl.host_mapped_params" in func.attrs:
            raise BuildError("host-mapped parameters are not supported: a kernel's tensors are on one device")
        indices, count = options["out_idx"], len(func.params)
        indices = [indices] if isinstance(indices, int) else list(map(int, indices or ()))
        for index in indices:
            if not -count <= index < count or func.params[index] not in func.buffer_map:
                raise BuildError(
                    f"out_idx has {index}, which is no tensor among the kernel's {count} parameters"
                )
        self._results = {index % count for index in indices}
        self._config = normalize_pass_configs(options["pass_configs"])
        flags = (self._config.get("tl.device_compile_flags"), options["compile_flags"])
        texts = [text for some in flags for text in ([some] if isinstance(some, str) else some or ())]
        self._flags = [word for text in texts for word in shlex.split(str(text))]
        target = options["target"] or "auto"
        if not isinstance(target, str):
            target = tvm.target.Target(target)
            target = f"{target.kind.name} {target.attrs.get('arch', '')}"
        self._kind, self._arch = target.split()[0], re.search(r"sm_\d+", target)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(
            "a kernel cannot run while it is built: "
            'call it under `if __name__ == "__main__":`, and export it with `.compile(...)`'
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a kernel has no {name} while it is built, since it is compiled later: "
            'use that under `if __name__ == "__main__":`'
        )

    def suits(self, place: Place) -> bool:
        name, level = place
        is_other_arch = self._arch and self._arch[0] != level.rstrip("af")
        return self._kind == "auto" or (_KINDS.get(self._kind, self._kind) == name and not is_other_arch)

    def outline(self) -> Outline:
        func = self.prim_func.without_attr("global_symbol")
        content = func.script(show_meta=True), tvm_ffi.structural_hash(func, map_free_vars=True)
        options = sorted(map(str, self._config.items())), self._flags
        uses = _uses(func)

        def role(index: int, param: Any) -> str:
            """TileLang gives the kernel its results uninitialized, so it must write all of them."""
            use = uses.get(func.buffer_map[param].data, 0) if param in func.buffer_map else 0
            if index in self._results:
                return "output" if use == _WRITE else "inout"
            return "inout" if use & _WRITE else "input"

        roles = [role(*pair) for pair in enumerate(func.params)]
        parameters = [[*tree, role] for tree, role in zip(Writer(func).parameters, roles, strict=True)]
        digest = hashlib.sha256(ascii((content, options)).encode()).hexdigest()
        return Outline(digest, self._doc, parameters, {"cuda.options": self._options()})

    def lower(self, name: str, place: Place) -> tuple[Tree, dict[str, Any] | None]:
        target, is_cpu = target_for(place), place[0] == "cpu"
        context = create_backend_context(target, "c", "auto")
        module = tvm.IRModule({name: self.prim_func.with_attr("global_symbol", name)})
        with tvm.transform.PassContext(opt_level=3, config=self._config), target, _our_share(is_cpu):
            PreLowerSemanticCheck(module)
            module = context.lower(_for_one_thread(module) if is_cpu else module)
            function = Writer(module[name], is_cpu).function()
            if is_cpu:
                return function, None
            device = tirx.transform.Filter(lambda func: has_device_kernel_launch(func.attrs))(module)
            if not device.functions:
                raise BuildError("it launches nothing on the device")
            text = device_codegen_without_compile(device, context).inspect_source()
        functions = sorted(map(_function_info, device.functions.values()))
        return function, {"text": _for_nvrtc(text), "functions": functions, "options": ["-std=c++20"]}

    def _options(self) -> list[str]:
        options = [flag for flag in self._flags if not _NVCC_ONLY.fullmatch(flag)]
        if self._config.get("tl.enable_fast_math"):
            options.append("--use_fast_math")
        if (level := self._config.get("tl.ptxas_register_usage_level")) is not None:
            options.append(f"--ptxas-options=--register-usage-level={int(level)}")
        return options


def _for_nvrtc(text: str) -> str:
    """TileLang writes for nvcc, which has the host's C++ library."""
    text = re.sub(r"(?<!:)std::(numeric_limits<(half|bfloat16)_t>)", r"cutlass::platform::\1", text)
    return f"#include <tl_templates/cuda/nvrtc_std.h>\n{text}"


def _for_one_thread(module: Any) -> Any:
    """On the CPU a block is one thread, whose own memory is all that TileLang takes there."""
    return tvm.ir.load_json(
        re.sub(r'"(local\.fragment|shared|shared\.dyn)"', '"local"', tvm.ir.save_json(module))
    )


@contextlib.contextmanager
def _our_share(is_cpu: bool) -> Iterator[None]:
    """Leave out the passes whose work we do, above all the one that unpacks and checks a call's arguments."""

    def on_the_host(func: Any, *_: object) -> Any:
        return func.with_attr("target", func.attrs["target"].host or func.attrs["target"])

    instead = tirx.transform.prim_func_pass(on_the_host, opt_level=0)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(tilelang.transform, "MakePackedAPI", lambda: instead))
        for owner, name in _OURS_ON_THE_CPU if is_cpu else ():
            stack.enter_context(mock.patch.object(owner, name, lambda **_: lambda module: module))
        yield


def _uses(func: Any) -> dict[Any, int]:
    """Say of each pointer whether it is read or written. One that goes where we cannot see is both."""
    uses: dict[Any, int] = {}

    def note(part: Any, mask: int) -> None:
        pointer = part.buffer.data if hasattr(part, "buffer") else part
        uses[pointer] = uses.get(pointer, 0) | mask

    def visit(node: Any) -> Any:
        name = getattr(getattr(node, "op", None), "name", "")
        if name in _MASKS or name == "tirx.address_of":
            mask = node.args[_MASKS[name]] if name in _MASKS else None
            part = node.args[name == "tirx.tvm_access_ptr"]
            note(part, int(mask) if isinstance(mask, tirx.IntImm) else _READ | _WRITE)
            for operand in [*getattr(part, "indices", ()), *(x for x in node.args if not x.same_as(part))]:
                walk(tirx.Evaluate(operand))
            return node
        if isinstance(node, tirx.BufferStore | tirx.BufferLoad):
            note(node, _WRITE if isinstance(node, tirx.BufferStore) else _READ)
        elif isinstance(node, tirx.Var):
            note(node, _READ | _WRITE)
        elif name.startswith("tl.tileop."):  # a bare element stands for a region
            for operand in (
                x for x in node.args if isinstance(x, tirx.BufferLoad) and name != "tl.tileop.fill"
            ):
                note(operand, _READ | _WRITE)
        elif isinstance(node, tirx.SBlock):
            for match in node.match_buffers:
                note(match.source, _READ | _WRITE)
        return None

    def walk(statement: Any) -> None:
        tirx.stmt_functor.ir_transform(statement, visit, lambda _: None)

    walk(func.body)
    return uses


def _function_info(func: Any) -> list[Any]:
    """Give the fields of a `FunctionInfo`."""
    dtypes = [tvm.DataType("int32" if param.dtype == "bool" else param.dtype) for param in func.params]
    is_map = [getattr(param.type_annotation, "storage_scope", "") == "grid_constant" for param in func.params]
    tags = [tag for key, tag in _FLAG_TAGS.items() if func.attrs.get(key)]
    launch = func.attrs["tirx.kernel_launch_params"]
    tags += [str(tag).replace("tir.cluster_dim_", "clusterCtaIdx.") for tag in launch]
    types = [(int(dtype.type_code), dtype.bits, dtype.lanes) for dtype in dtypes]
    return [str(func.attrs["global_symbol"]), types, tags, list(map(int, is_map))]
