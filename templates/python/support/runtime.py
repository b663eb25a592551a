"""The generated module's `runtime`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .tensors import CPU, Constant, Constants, Layout, Tensor, copy_to

if TYPE_CHECKING:
    from .tensor_maps import TensorMap


def _what_was_built(library: Any) -> dict[str, Any]:
    manifest = library.manifest
    levels = manifest["targets"].get("cpu", [])
    return {
        "module": manifest["module"],
        "runtime": manifest["runtime"],
        "kernels": list(library.kernels),
        "targets": list(manifest["targets"]),
        "levels": {target: list(names) for target, names in manifest["targets"].items()},
        "cpu_level": next((level for level in levels[::-1] if library.request("cpu_supports", level)), None),
    }


class State:
    """What a model keeps from one call to the next. `runtime.new_state` makes one."""

    __slots__ = ("_handle", "_request")

    def __init__(self, request: Callable[..., Any], handle: Any) -> None:
        self._request, self._handle = request, handle

    @property
    def length(self) -> int:
        """How many positions its caches hold."""
        return int(self._request("state_length", self._handle))

    def reset(self) -> None:
        """Make it as new, and free its memory."""
        self._request("reset_state", self._handle)

    def copy(self) -> State:
        """Give a state that goes on from the same point, independently."""
        return State(self._request, self._request("copy_state", self._handle))

    def truncate(self, length: int) -> None:
        """Keep only the first `length` positions of its caches."""
        self._request("truncate_state", self._handle, operator.index(length))

    def __deepcopy__(self, _: object = None) -> State:
        return self.copy()

    __copy__ = __deepcopy__


class _RuntimeBase:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._request: Callable[..., Any] = library.request

    def torch_ops(self) -> Any:
        """Register the kernels as PyTorch's operators, if they are not yet, and give their namespace."""
        __import__("torch")
        from .torch_calls import operators_of

        return operators_of(self._library).namespace


class TvmRuntime(_RuntimeBase):
    """The `runtime` of a module built with runtime = "tvm". Devices and tensors are TVM's."""

    def info(self) -> dict[str, Any]:
        """Say what was built, and which CPU level is in use."""
        return _what_was_built(self._library)


class Runtime(_RuntimeBase):
    """The devices and constants of one module of kernels."""

    def __init__(self, library: Any, targets: Sequence[str], constants: Sequence[str]) -> None:
        super().__init__(library)
        self._targets = targets
        self.constants: Mapping[str, Constant] = Constants(constants, library)

    def _device(self, device: str) -> tuple[int, int]:
        name, colon, index = str(device).partition(":")
        types, carried = self._library.device_types, self._library.carried
        usable = [target for target in dict.fromkeys(["cpu", *self._targets]) if target not in carried]
        if name in carried:
            raise ValueError(f'"{name}" is carried, not run here: deploy runtime.device_code("{name}")')
        if name not in usable:
            fault = f'"{name}" was not built' if name in types else f'"{device}" is not a device'
            raise ValueError(f"{fault}: this module has {', '.join(usable)}")
        if colon and not (index.isdecimal() and int(index) < (1 if name == "cpu" else 1 << 31)):
            raise ValueError(f'"{device}" is not a device: write "{name}" or "{name}:0"')
        return types[name], int(index or 0)

    def empty(self, shape: int | Sequence[int], dtype: Any = "float32", device: str = "cpu") -> Tensor:
        """Allocate a tensor, with any contents. A device is a target's name, perhaps followed by ":1"."""
        sizes = [operator.index(size) for size in (shape if isinstance(shape, Sequence) else [shape])]
        if not isinstance(dtype, str):
            import numpy

            dtype = numpy.dtype(dtype).name
        try:
            tensor: Tensor = self._request("empty", *self._device(device), str(dtype), *sizes)
        except RuntimeError as error:  # the driver has said what it found
            target = str(device).partition(":")[0]
            levels = self._library.manifest["targets"].get(target, [target])
            if levels == [target]:
                raise
            raise RuntimeError(f"{error} (built for {', '.join(levels)})") from None
        return tensor

    def _on_host(self, array: Any) -> Any:
        """Give a value for the binding that has an array's elements on the CPU."""
        from .frameworks import framework_of

        if hasattr(array, "__array_interface__") or not hasattr(array, "__dlpack__"):
            import numpy

            array = numpy.asarray(array)
            array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
        elif hasattr(array, "resolve_neg"):  # PyTorch
            array = array.detach().resolve_conj().resolve_neg().cpu().contiguous()
        elif hasattr(array, "__cuda_array_interface__") and hasattr(array, "get"):  # CuPy
            return self._on_host(array.get())
        source = framework_of(array).convert(self._library, array, False, True)
        if Layout(self._library, source).device[0] == CPU:
            return source
        try:
            return copy_to(self._library, source, (CPU, 0))
        except ValueError as error:  # this library has no driver for it, but its own library may copy it
            try:
                return array.__dlpack__(max_version=(1, 0), dl_device=(CPU, 0), copy=True)
            except (TypeError, BufferError):
                raise error from None

    def to_device(self, array: Any, device: str) -> Tensor:
        """Copy an array, of any layout and from any device, into a new tensor on a device."""
        from .frameworks import MASKED, is_masked

        if is_masked(array):
            raise TypeError(f"to_device(): the array {MASKED}")
        source = self._on_host(array)
        layout = Layout(self._library, source)
        tensor = self.empty(layout.shape, layout.dtype, device)
        self._request("copy", tensor, source)
        return tensor

    def tensor_map(
        self,
        tensor: Any,
        box: Sequence[int],
        *,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        steps: Sequence[int] | None = None,
        dtype: str | None = None,
        swizzle: int = 0,
        interleave: int = 0,
        l2_promotion: int = 0,
        fill_nan: bool = False,
    ) -> TensorMap:
        """Describe a CUDA tensor to the copy engine, as the argument for a kernel's `T.TensorMap()`.

        Axes are in the tensor's own order, and `box` is the tile that one copy moves. `shape`, `strides` (in
        elements) and `dtype` see the memory in another way. The other numbers are bytes, or 0 for none.
        """
        from .tensor_maps import encode_tensor_map

        self._device("cuda")  # which raises if that was not built
        modes = {"interleave": interleave, "swizzle": swizzle, "l2_promotion": l2_promotion}
        return encode_tensor_map(self._library, tensor, dtype, (shape, strides, box, steps), modes, fill_nan)

    def aliasing(self, kernel: str) -> Callable[..., Any]:
        """Give a kernel's form for JAX, which takes written arguments and returns their new values."""
        import inspect

        from .jax_calls import call_aliasing

        if kernel not in self._library.entries:
            raise ValueError(f"{kernel!r} is not the name of a kernel: {', '.join(self._library.entries)}")
        entry, kind = self._library.entries[kernel], inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in entry.names])

        def function(*arguments: Any, **named: Any) -> Any:
            given = signature.bind_partial(*arguments, **named).arguments
            return call_aliasing(entry, *map(given.get, entry.names))

        return function

    def set_num_threads(self, count: int) -> None:
        """Set how many threads this module's CPU kernels use, the caller's included, from their next call."""
        self._request("set_threads", operator.index(count))

    def seed(self, seed: int) -> None:
        """Make this module's random operators repeat: the same calls after it give the same numbers."""
        if not -(1 << 63) <= (number := operator.index(seed)) < 1 << 64:
            raise ValueError(f"seed(): {number} does not fit in 64 bits")
        self._request("seed", number - (number >= 1 << 63) * (1 << 64))

    def new_state(self, model: str) -> State:
        """Give a state for a model: zeros, with empty caches. Its first call sets its device and sizes."""
        if model not in self._library.entries:
            raise ValueError(f"{model!r} is not the name of a model: {', '.join(self._library.entries)}")
        return State(self._request, self._request("new_state", model))

    def trim(self) -> None:
        """Free the temporary buffers that are kept for later calls."""
        self._request("trim")

    def device_code(self, target: str) -> bytes:
        """Give the file to deploy for a carried target, such as a shared library of its kernels."""
        for kernel in self._library.manifest["kernels"]:
            for variant in kernel["variants"]:
                if variant["target"] == target and target in self._library.carried:
                    return bytes(self._request("device_code", target, variant["module"]))
        carried = ", ".join(self._library.carried) or "none"
        raise ValueError(f'"{target}" is not a target that this module carries for deployment ({carried})')

    def info(self) -> dict[str, Any]:
        """Say what was built, and what this machine can run. This opens every target's driver.

        "devices" has the description of each device that works, by name. "unavailable" says why each
        other target was passed over.
        """
        built = _what_was_built(self._library)
        devices: dict[str, str] = {}
        unavailable: dict[str, str] = {}
        for target, levels in built["levels"].items():
            if target == "cpu" and built["cpu_level"] is None:
                unavailable[target] = f"this processor has none of the levels built: {', '.join(levels)}"
                continue
            try:
                devices.update(self._describe(target))
            except (RuntimeError, ValueError, MemoryError) as error:
                unavailable[target] = str(error)
        return {**built, "threads": self._request("threads"), "devices": devices, "unavailable": unavailable}

    def _describe(self, target: str) -> Iterator[tuple[str, str]]:
        device_type, _ = self._device(target)
        for index in range(self._request("device_count", device_type)):
            name = target if device_type == CPU else f"{target}:{index}"
            yield name, str(self._request("describe", device_type, index))
