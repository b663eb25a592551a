"""Lays out a report for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..util.progress import count, format_size

_MAX_COLUMN = 40  # one long name does not widen every row
_MAX_DEPTH = 8


def printable(text: str) -> str:
    """Keep a name from the input from steering the terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def render(reports: Sequence[dict[str, Any]], extracted: Sequence[str] | None) -> str:
    blocks = [list(_library(report)) for report in reports]
    if extracted is not None:
        blocks.append([f"Extracted {count(len(extracted), 'file')}", *(f"  {path}" for path in extracted)])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _library(report: dict[str, Any]) -> Iterator[str]:
    facts = [("prefix", report["prefix"])] if report["prefix"] else []
    if report["module"] is None:
        facts.append(("built by", "another tool: there is no manifest, so its kernels are unknown"))
    else:
        targets = [
            target if levels == [target] else f"{target} ({', '.join(levels)})"
            for target, levels in report["targets"].items()
        ]
        facts += [
            ("module", report["module"]),
            ("platform", report["triple"]),
            ("runtime", report["runtime"]),
            ("targets", ", ".join(targets)),
            ("built by", report["generator"]),
        ]
    yield f"{report['file']} ({format_size(report['size'])})"
    yield from _columns(facts)
    models = {model["name"]: model for model in report["models"] or ()}
    for title, are_models in (("Kernels", False), ("Models", True)):
        if entries := [entry for entry in report["kernels"] or () if (entry["name"] in models) == are_models]:
            yield from ("", f"{title} (* is written)")
        for entry in entries:
            yield from _kernel(entry)
            yield from _model(models[entry["name"]]) if are_models else ()
    if report["constants"]:
        yield from ("", "Constants")
        yield from _columns([(c["name"], _tensor(c), format_size(c["size"])) for c in report["constants"]])
    yield from ("", f"Modules (a blob of {format_size(report['blob_size'])})")
    yield from _columns(list(_tree(report["modules"])))


def _kernel(kernel: dict[str, Any]) -> Iterator[str]:
    results = f" -> {', '.join(kernel['results'])}" if kernel["results"] else ""
    for overload in kernel["overloads"]:
        yield f"  {kernel['name']}({', '.join(map(_parameter, overload['parameters']))}){results}"
        yield f"      {', '.join(_routes(overload['variants']))}"
    if kernel["calls"]:
        yield f"      calls {', '.join(kernel['calls'])}, which the process must have registered"
    yield from (f"      FALLBACK: {text}" for text in kernel["fallbacks"])
    yield from (f"      | {line}".rstrip() for line in kernel["doc"].splitlines())


def _model(model: dict[str, Any]) -> Iterator[str]:
    planned = model["planned_bytes"]
    memory = format_size(planned) if isinstance(planned, int) else f"at most {planned} bytes"
    more = ", and more as the data demands" * model["may_grow"]
    yield f"      {count(model['steps'], 'step')} over {count(model['units'], 'unit')}"
    yield f"      weights: {format_size(model['weight_bytes'])} in {count(model['weights'], 'tensor')}"
    yield f"      planned memory: {memory} in {count(model['storages'], 'block')}{more}"


def _tensor(entry: dict[str, Any]) -> str:
    return f"{entry['dtype']}[{', '.join(map(str, entry['shape']))}]"


def _parameter(parameter: dict[str, Any]) -> str:
    other = parameter["dtype"] or ("State" if parameter["kind"] == "state" else "handle")
    kind = _tensor(parameter) if parameter["kind"] == "tensor" else other
    return f"{parameter['name']}{'*' * parameter['written']}: {kind}"


def _routes(variants: Sequence[dict[str, Any]]) -> Iterator[str]:
    tuned = {variant["target"] for variant in variants if variant["tuned"]}
    for target in dict.fromkeys(variant["target"] for variant in variants):
        yield f"{target} (tuned)" if target in tuned else target


def _tree(modules: Sequence[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    """Indent each module under its importer. TVM's order is depth first already."""
    depths: dict[int, int] = {}
    for module in modules:
        depth = depths.get(module["index"], 0)
        depths.update(dict.fromkeys(module["imports"], min(depth + 1, _MAX_DEPTH)))
        size = format_size(module["size"]) if module["size"] else ""
        yield str(module["index"]), "  " * depth + module["kind"], size, ", ".join(module["functions"])


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [min(max(map(len, column)), _MAX_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "".join(f"  {cell:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
