"""Seeded kernels of plain loops give what Python gives for the same text."""

import pickle
import random
import textwrap

import numpy as np
import pytest
from support import Project

SIZE = 7
HEAD = """
@T.prim_func(s_tir=True)
def k{seed}(a_: T.handle, b_: T.handle, c_: T.handle):
    n = T.int64()
    a, b = T.match_buffer(a_, (n, n), "int64"), T.match_buffer(b_, (n, n), "int64")
    c = T.match_buffer(c_, (n, n), "int64")
"""
RANGES = ["n"] * 5 + ["1, n", "n - 1", "n - 1, -1, -1", "0, n, 2", "3", "n - 9"]


def body_of(seed):
    """Most of it is maps and sums, so that many kernels become stages and many just miss that."""
    rng, names = random.Random(seed), (f"v{at}" for at in range(1000))

    def element(tensor, loops):
        shifted = [f"({x} + 1) % n" for x in loops] + [f"max({x} - 1, 0)" for x in loops] + ["0"]
        pair = loops[:2] if len(loops) > 1 and rng.random() < 0.6 else rng.choices(loops * 4 + shifted, k=2)
        return f"{tensor}[{', '.join(pair)}]"

    def value(loops, variables):
        leaves = [element(rng.choice("aaaaaabc"), rng.sample(loops, len(loops))) for _ in range(2)]
        x, y = rng.choices([*leaves, *variables[-2:]], k=2)
        return rng.choice([f"{x} + {y}", f"{x} - 2 * {y}", f"max({x}, {y})", f"{x} * {element('a', loops)}"])

    def statements(loops, variables):
        for _ in range(rng.choice([1, 1, 2, 3]) if loops else rng.choice([1, 1, 2])):
            draw, name = rng.random(), next(names)
            if not loops or (draw < 0.6 - 0.15 * len(loops) and len(loops) < 3):
                if is_summed := rng.random() < 0.5:
                    yield f"{name} = a[0, 0]"
                    variables = [*variables, name]
                yield f"for i{name} in range({rng.choice(RANGES)}):"
                yield from (f"    {line}" for line in statements([*loops, f"i{name}"], variables))
                if is_summed and loops:
                    yield f"{element(rng.choice('bc'), loops)} = {name}"
                continue
            new = value(loops, variables)
            target = rng.choice([element(rng.choice("bc"), loops), *variables[-1:] * 2])
            if rng.random() < 0.2:
                yield f"{name} = {new}"
                new, variables = f"{name} + {name}", [name, *variables]
            line = rng.choice([f"{target} = {new}", f"{target} += {new}", f"{target} = max({target}, {new})"])
            yield f"if {element('a', loops)} > 0:" if (is_guarded := rng.random() < 0.2) else line
            yield from [f"    {line}"] * is_guarded

    return "\n".join(statements([], []))


def compare(device):
    import pathlib
    import pickle

    from demo import ops

    for name, (text, before, after) in pickle.loads(pathlib.Path("cases").read_bytes()).items():
        tensors = [ops.runtime.to_device(x, device) for x in before]
        getattr(ops, name)(*tensors)
        assert all((x.numpy() == y).all() for x, y in zip(tensors, after, strict=True)), f"{name}:\n{text}"


LONG = [
    pytest.param(range(start, start + 80), target, marks=pytest.mark.long)
    for start, target in ((100, "cpu"), (200, "opencl"), (300, "vulkan"))
]


@pytest.mark.parametrize(("seeds", "target"), [(range(12), "cpu"), *LONG])
def test_against_python(tmp_path, install, seeds, target):
    source, cases = "from tvm.script import tirx as T\n", {}
    for seed in seeds:
        text, before = body_of(seed), np.random.default_rng(seed).integers(-3, 4, (3, SIZE, SIZE))
        with np.errstate(over="ignore"):
            exec(text, {"n": SIZE, **dict(zip("abc", after := before.copy(), strict=True))})
        source += f"\n{HEAD.format(seed=seed)}{textwrap.indent(text, '    ')}\n"
        cases[f"k{seed}"] = text, before, after
    site = install(Project.make(tmp_path, {"kernels/ops.py": source}, targets=[target]).wheel())
    (site.folder / "cases").write_bytes(pickle.dumps(cases))
    site.run(compare, target)
