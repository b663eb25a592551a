"""All that we use of PyTorch's private names. A wheel outlives them, so each has a public stand-in."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

torch: Any = sys.modules["torch"]


def _find_observers() -> tuple[tuple[Callable[[], Any], Any], ...]:
    core, forward_ad, profiler = torch._C, vars(torch.autograd.forward_ad), vars(torch.autograd.profiler)
    observers = (
        (core._len_torch_dispatch_stack, 0),
        (core._is_torch_function_mode_enabled, False),
        (core._are_functorch_transforms_active, False),
        (core._is_tracing, False),
        (types.MethodType(forward_ad.get, "_current_level"), -1),
        (types.MethodType(profiler.get, "_is_profiler_enabled"), False),
    )
    for ask, _ in observers:
        ask()
    has_data(torch.empty(0, device="cpu"))
    return observers


def has_data(tensor: Any) -> bool:
    """Only for a call that is unobserved."""
    return not tensor.is_meta and not tensor._is_zerotensor() and torch._C._has_storage(tensor)


# Questions, each with its answer while no transform, mode or profiler observes calls.
try:
    OBSERVERS = _find_observers()
except (AttributeError, TypeError):
    OBSERVERS = ((lambda: "unknown", None),)


def is_unobserved() -> bool:
    """Say whether a call can skip PyTorch's dispatcher."""
    for ask, quiet in OBSERVERS:  # noqa: SIM110, since a generator takes twice as long
        if ask() is not quiet:
            return False
    return True


def _new_on_cpu(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty(shape, dtype=dtype, device="cpu")


try:  # the allocator of PyTorch's own compiled code takes half the time
    new_on_cpu = torch._C._dynamo.guards._empty_strided_cpu
    new_on_cpu((2, 1), (1, 1), torch.float32).stride()
except (AttributeError, TypeError, RuntimeError):
    new_on_cpu = _new_on_cpu


def needs_gradient(values: Sequence[Any]) -> bool:
    """In forward mode it says yes, and PyTorch then refuses."""
    forward_ad, is_enabled = torch.autograd.forward_ad, torch.is_grad_enabled()
    level = getattr(forward_ad, "_current_level", None)
    for value in values:
        if isinstance(value, torch.Tensor) and (
            (is_enabled and value.requires_grad)
            or (level is None and forward_ad.unpack_dual(value).tangent is not None)
        ):
            return True
    return level is not None and level >= 0


def base_of(tensor: Any) -> Any:
    """Give the tensor that a view is of. Without this, PyTorch itself refuses a write to a leaf's view."""
    return tensor if (base := getattr(tensor, "_base", None)) is None else base


def allow_saving(named_tuple: type, name: str) -> None:
    """Let a program that returns this be saved."""
    with contextlib.suppress(AttributeError, TypeError):
        torch.utils._pytree._register_namedtuple(named_tuple, serialized_type_name=name)


class Redispatch:
    """Lets an operator's kernel for autograd go on below autograd, at any level of torch.func."""

    def __init__(self) -> None:
        core = torch._C
        self._keys_below, self._from_number = core._after_autograd_keyset, core.DispatchKeySet.from_raw_repr
        self._devices = (core.DispatchKey.CPU, core.DispatchKey.CUDA)
        self._guard, self._forward_mode = (
            core._AutoDispatchBelowAutograd,
            torch.autograd.forward_ad._set_fwd_grad_enabled,
        )
        self.is_transformed = core._are_functorch_transforms_active
        self.one_level = torch._functorch.utils.enable_single_level_autograd_function
        self.node_base = torch.autograd.function._SingleLevelFunction  # it can stand inside an operator
        self._is_a_device_next = functools.cache(self._find_whether_a_device_is_next)
        self.only_a_device_is_below(self._keys_below)

    def _find_whether_a_device_is_next(self, keys: int) -> bool:
        return (self._from_number(keys) & self._keys_below).highestPriorityTypeId() in self._devices

    def only_a_device_is_below(self, keys: Any) -> bool:
        return self._is_a_device_next(keys.raw_repr())

    def below_autograd(self, overload: Any, keys: Any, *given: Any) -> Any:
        with self._guard():
            return overload.redispatch(keys & self._keys_below, *given)

    def for_outer_transforms(self, overload: Any, keys: Any, *given: Any) -> Any:
        """A node turns gradients off, but each level of torch.func has a node of its own to record."""
        with torch.enable_grad(), self._forward_mode(True):
            return self.below_autograd(overload, keys, *given)


try:
    REDISPATCH: Redispatch | None = Redispatch()
except (AttributeError, TypeError):
    REDISPATCH = None
NODE_BASE = REDISPATCH.node_base if REDISPATCH else torch.autograd.Function
