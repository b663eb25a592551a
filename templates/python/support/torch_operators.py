"""Registers a module's entries as PyTorch's operators, with their shapes, gradients and batching."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .entries import Entry
from .gradients import Backward, why_no_gradient
from .shapes import result_types
from .torch_private import NODE_BASE, REDISPATCH, allow_saving, needs_gradient, torch
from .torch_tensors import new_result, pytorch_of
from .torch_writes import Writes

_NO_GRADIENT = "_tbh_no_gradient"
_MOST_WRITTEN_FOR_ALL_OVERLOADS = 4  # with more, an unusual overload is defined at its first call


def _schema_name(name: str) -> str:
    """A schema is ASCII, and a namespace has an attribute "name" of its own."""
    return name.encode("ascii", "backslashreplace").decode().replace("\\", "_") + "_" * (name == "name")


def _scalar_type(entry: Entry, index: int) -> str:
    dtypes = {overload["parameters"][index]["dtype"] for overload in entry.description["overloads"]}
    types = {"bool" if dtype == "bool" else "float" if "float" in dtype else "SymInt" for dtype in dtypes}
    return types.pop() if len(types) == 1 else "Scalar"


def _schema(entry: Entry, left_out: Sequence[int], overload: str) -> str:
    def type_of(index: int) -> str:
        if index in entry.written:
            return f"Tensor(a{index}!)"
        if index in entry.optional:
            return "Tensor?"
        return "Tensor" if index in entry.tensors else _scalar_type(entry, index)

    given = [f"{type_of(i)} {_schema_name(name)}" for i, name in enumerate(entry.names) if i not in left_out]
    # With no result, "default" would have the very schema of "out", and PyTorch would abort at exit.
    returns = "None" if overload == "default" and not left_out else ", ".join(["Tensor"] * len(left_out))
    return f"({', '.join(given)}) -> ({returns})"


def _reading_tags() -> tuple[Any, ...]:
    """Keep an operator that reads a value from its device out of the graphs that torch.compile captures."""
    return (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


def _packed(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def unpacked(results: Any) -> list[Any]:
    return [] if results is None else list(results) if isinstance(results, (tuple, list)) else [results]


def _refuse_gradient(gradient: Any, message: str) -> Any:
    """This is an operator so that it raises when a backward pass runs, and not when one is only compiled."""
    if gradient.any():
        raise RuntimeError(message)
    return gradient.new_zeros(())


class Operator:
    """One overload of an entry's operator: the calls that leave out the same arguments."""

    def __init__(self, operators: Operators, entry: Entry, left_out: tuple[int, ...]) -> None:
        self._operators, self._pytorch = operators, pytorch_of(entry.library)
        self._entry, self._left_out = entry, left_out
        self._given = [index for index in range(len(entry.names)) if index not in left_out]
        has_backward = entry.description["backward"] and left_out == entry.usual_results
        self._backward = Backward(entry) if has_backward else None
        self.overload: Any = None

    def _register(self, base: str, overload: str) -> tuple[str, Any]:
        """Define an overload with all but its gradients. Give its name, and itself."""
        library, entry = self._operators.library, self._entry
        name = base if overload == "default" else f"{base}.{overload}"
        is_random = entry.description["is_random"]  # then a captured graph would repeat its numbers
        tags = (
            torch.Tag.pt2_compliant_tag,
            *_reading_tags() * (entry.description["reads_back"] or is_random),
            *[torch.Tag.nondeterministic_seeded] * is_random,
        )
        library.define(name + _schema(entry, self._left_out, overload), tags=tags)
        defined = getattr(getattr(self._operators.namespace, base), overload)
        library.impl(name, self._real, "CompositeExplicitAutograd")
        # PyTorch's own way with negated views fails for an operator that writes to one and returns nothing.
        library.impl(name, torch.library.fallthrough_kernel, "Negative")
        torch.library.register_fake(defined, self._fake, lib=library)
        torch.library.register_vmap(defined, self._batched, lib=library)
        return name, defined

    def define(self, overload: str) -> None:
        library, base = self._operators.library, _schema_name(self._entry.name)
        name, self.overload = self._register(base, overload)
        if REDISPATCH:
            library.impl(name, self._autograd, "Autograd", with_keyset=True)
        else:  # the public way to get below autograd is a second operator, which has no gradient
            inner_name, inner = self._register(f"_tbh_{base}", overload)
            library.impl(inner_name, torch.library.fallthrough_kernel, "Autograd")
            library.impl(name, functools.partial(self._autograd_around, inner), "Autograd")
        if len(self._left_out) > 1:
            allow_saving(self._entry.tuple_of(self._left_out), str(self.overload))

    def _values(self, given: Sequence[Any]) -> list[Any]:
        values = list(given)
        for index in self._left_out:
            values.insert(index, None)
        return values

    def _run(self, values: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = self._pytorch.run(self._entry, values, True)
        return results if self._left_out else ()

    def _real(self, *given: Any) -> Any:
        return _packed(self._run(self._values(given)))

    def _fake(self, *given: Any) -> Any:
        entry, values = self._entry, self._values(given)
        devices = (values[index].device for index in entry.tensors if values[index] is not None)
        device = next(devices, None) or torch.device(entry.description["variants"][0]["target"])
        for index in entry.tensors:
            if values[index] is not None and values[index].device != device:
                raise entry.refuse(
                    ValueError, index, f"is on {values[index].device}, but another is on {device}"
                )
        types = result_types(
            entry,
            values,
            self._left_out,
            min=torch.sym_min,
            max=torch.sym_max,
            unknown_size=lambda: torch.library.get_ctx().new_dynamic_size(),
        )
        pairs = zip(self._left_out, types, strict=True)
        return _packed([new_result(entry, index, *result, device) for index, result in pairs])

    def _batched(self, info: Any, axes: Sequence[int | None], *given: Any) -> tuple[Any, Any]:
        """Nothing says that a kernel's rows are independent, so it runs once for each sample."""
        pairs = list(zip(given, axes, strict=True))
        for index, axis in zip(self._given, axes, strict=True):
            if axis is None and index in self._entry.written:
                raise self._entry.refuse(ValueError, index, "is written, so vmap must map over it too")
        if info.batch_size == 0:
            sample = [x if axis is None else x.sum(axis, dtype=x.dtype) for x, axis in pairs]
            results = [like.new_empty((0, *like.shape)) for like in unpacked(self._fake(*sample))]
        else:
            samples = (
                [x if axis is None else x.select(axis, at) for x, axis in pairs]
                for at in range(info.batch_size)
            )
            rows = [unpacked(self.overload(*sample)) for sample in samples]
            results = [torch.stack(column) for column in zip(*rows, strict=True)]
        return _packed(results), _packed([0] * len(results))

    def _recorded(self, run: Callable[..., Any], given: Sequence[Any]) -> Sequence[Any]:
        """Make a call whose gradients are needed. Its results get a node, and so does what it fills."""
        operators, entry = self._operators, self._entry
        if not self._left_out:
            operators.fill(entry, self._values(given), lambda: run(*given))
            return ()
        if len(self._left_out) == len(entry.written):
            return operators.node.apply(self, run, *given)  # type: ignore[no-any-return]
        writes = Writes(entry, self._values(given))
        results: Sequence[Any] = operators.node.apply(self, run, *given)
        writes.record(operators.refuse_gradient)
        return results

    def call_directly(self, values: Sequence[Any]) -> list[Any]:
        """Make a returning call that nothing observes, without the cost of PyTorch's dispatcher."""
        given = [values[index] for index in self._given]
        if needs_gradient(given):
            return list(self._recorded(self._in_node, given))
        return list(self._run(values))

    def _in_node(self, *given: Any) -> Any:
        """A node turns gradients off, so there the binding can take its quick way."""
        if self._left_out and self.overload is not None:
            return self._entry(*self._values(given))
        return self._real(*given)

    def _autograd_around(self, run: Callable[..., Any], *given: Any) -> Any:
        return _packed(self._recorded(run, given)) if needs_gradient(given) else run(*given)

    def _autograd(self, keys: Any, *given: Any) -> Any:
        assert REDISPATCH
        if not needs_gradient(given):
            # Compiled code comes this way for each kernel, so it skips a second trip through the dispatcher.
            if REDISPATCH.only_a_device_is_below(keys):
                return self._real(*given)
            return REDISPATCH.below_autograd(self.overload, keys, *given)
        if not REDISPATCH.is_transformed():
            return _packed(
                self._recorded(functools.partial(REDISPATCH.below_autograd, self.overload, keys), given)
            )
        with REDISPATCH.one_level():
            return _packed(
                self._recorded(functools.partial(REDISPATCH.for_outer_transforms, self.overload, keys), given)
            )

    def forward(self, context: Any, run: Callable[..., Any], given: Sequence[Any]) -> tuple[Any, ...]:
        entry, values, results = self._entry, self._values(given), unpacked(run(*given))
        for index, result in zip(self._left_out, results, strict=True):
            values[index] = result
        context.operator = self
        context.set_materialize_grads(False)
        context.types = {
            i: (values[i].shape, values[i].dtype) for i in entry.tensors if values[i] is not None
        }
        if self._backward:
            context.save_for_backward(*[values[i] for i in self._backward.saved if i in context.types])
            context.scalars = {i: values[i] for i in self._backward.saved if i not in context.types}
        return tuple(results)

    def _run_backward(self, backward: Backward, context: Any, incoming: dict[int, Any]) -> dict[int, Any]:
        def zeros_like(index: int) -> Any:
            shape, dtype = context.types[index]
            return next(iter(incoming.values())).new_zeros(shape, dtype=dtype)

        tensors = zip([i for i in backward.saved if i in context.types], context.saved_tensors, strict=True)
        values = backward.arguments({**context.scalars, **dict(tensors)}, incoming, zeros_like)
        entry = backward.entry
        # The entry itself is the quickest, but takes strided inputs only if it returns something.
        results = iter(
            unpacked(entry(*values)) if entry.usual_results else self._operators.call(entry, values, ())
        )
        written = [next(results) if values[i] is None else values[i] for i in entry.written]
        return dict(zip(backward.gives, written, strict=True))

    def backward(self, context: Any, gradients: Sequence[Any]) -> list[Any]:
        incoming = {index: x for index, x in zip(self._left_out, gradients, strict=True) if x is not None}
        found = self._run_backward(self._backward, context, incoming) if self._backward and incoming else {}
        for index in itertools.compress(self._given, context.needs_input_grad[2:]):
            for result, gradient in incoming.items():
                if message := why_no_gradient(self._entry, self._backward, result, index):
                    zero = self._operators.refuse_gradient(gradient, message)
                    found[index] = found.get(index, 0) + zero.expand(context.types[index][0])
        return [found.get(index) for index in self._given]


class Operators:
    """A module's operators."""

    def __init__(self, module: str, entries: Sequence[Entry], call: Callable[..., list[Any]]) -> None:
        self.call = call
        names = [_NO_GRADIENT, *(_schema_name(entry.name) for entry in entries)]
        # A module that is reloaded finds its namespace taken, as does "a.b_c" after "a_b.c".
        first = _schema_name(module.replace(".", "_"))
        for name in itertools.chain([first], (f"{first}_{number}" for number in itertools.count(2))):
            self.namespace = getattr(torch.ops, name)
            if not any(hasattr(self.namespace, taken) for taken in names):
                break
        self.library = torch.library.Library(name, "FRAGMENT")
        schema = f"{_NO_GRADIENT}(Tensor gradient, str message) -> Tensor"
        self.library.define(schema, tags=_reading_tags())
        self.library.impl(_NO_GRADIENT, _refuse_gradient, "CompositeExplicitAutograd")
        self.library.impl(_NO_GRADIENT, lambda gradient, _: gradient.new_zeros(()), "Meta")
        self.refuse_gradient = getattr(self.namespace, _NO_GRADIENT)
        for entry in entries:
            self._define_usual_overloads(entry)

    @functools.cached_property
    def node(self) -> Any:
        """Give the class of autograd's nodes."""
        methods = {
            "forward": staticmethod(
                lambda context, operator, run, *given: operator.forward(context, run, given)
            ),
            "backward": staticmethod(
                lambda context, *grads: (None, None, *context.operator.backward(context, grads))
            ),
        }
        return type("Kernel", (NODE_BASE,), methods)

    def fill(self, entry: Entry, values: Sequence[Any], run: Callable[[], Any]) -> Any:
        """Make a call that returns no tensor, and whose gradients are needed."""
        writes = Writes(entry, values)
        if writes.fill_from_results(lambda inputs: self.call(entry, inputs, entry.usual_results)):
            return None
        result = run()
        writes.record(self.refuse_gradient)
        return result

    def _define_usual_overloads(self, entry: Entry) -> None:
        """A saved program finds only those that are defined before it is loaded."""
        self._define(entry, entry.usual_results, "default")
        self._define(entry, (), "out")
        if len(entry.written) <= _MOST_WRITTEN_FOR_ALL_OVERLOADS:
            for count in range(1, len(entry.written) + 1):
                for left_out in itertools.combinations(entry.written, count):
                    self.operator(entry, left_out)

    def _define(self, entry: Entry, left_out: tuple[int, ...], overload: str) -> None:
        operator = Operator(self, entry, left_out)
        if not entry.has_handle:
            operator.define(overload)
        entry.operators[left_out] = operator

    def operator(self, entry: Entry, left_out: tuple[int, ...]) -> Any:
        if left_out not in entry.operators:
            self._define(entry, left_out, "_".join(["returning", *map(str, left_out)]))
        return entry.operators[left_out]
