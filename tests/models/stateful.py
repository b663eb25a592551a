"""Small models with a state, and conversations with them as ONNX Runtime has them with explicit tensors."""

import json
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker

import numpy as np
import onnx
import onnxruntime
from models.graphs import floats, ints, model, scalar
from support import PYPROJECT, Project, module_table

from tvm_buildhook.util.pairs import find_pairs

CACHES = {"past.*": "present.*"}

# As exporters write it: two heads share each key. It looks `pick` up last, when the caches have grown.
ATTEND = model(
    """(int64[batch, n] ids, int64[1] pick,
        float[batch, 2, past, d] "past.key", float[batch, 2, past, d] "past.value")
    => (float[batch, n, 20] logits, float[?, 2, ?, 8] "present.key", float[?, 2, ?, 8] "present.value") {
        rows = Gather(table, ids)  q = Transpose <perm = [0, 2, 1, 3]> (rows)
        k, v = Split <axis = 1, num_outputs = 2> (q)
        "present.key" = Concat <axis = 2> ("past.key", k)
        "present.value" = Concat <axis = 2> ("past.value", v)
        keys = local.repeat("present.key")  values = local.repeat("present.value")
        turned = Transpose <perm = [0, 1, 3, 2]> (keys)
        scores = MatMul(q, turned)  weights = Softmax(scores)  heads = MatMul(weights, values)
        mixed = Einsum <equation = "bhnd,hdv->bnv"> (heads, out)
        bias = Gather(biases, pick)
        logits = Add(mixed, bias)
    }
    <domain: "local", opset_import: ["": 21]> repeat (x) => (y) {
        two = Constant <value_ints = [2]> ()  twice = Constant <value_ints = [1, 1, 2, 1, 1]> ()
        four = Constant <value_ints = [4]> ()
        apart = Unsqueeze(x, two)  wide = Expand(apart, twice)
        batch = Shape <end = 1> (x)  rest = Shape <start = 2> (x)
        shape = Concat <axis = 0> (batch, four, rest)
        y = Reshape(wide, shape)
    }""",
    table=floats(20, 4, 8) / 2,
    out=floats(4, 8, 20),
    biases=floats(3, 20),
)

GROUPED = model(
    """(float[batch, n, 64] x, int64[batch, total] mask, int64[1] pick,
        float[batch, 1, past, kv_cache_dim] "past.key", float[batch, 1, past, kv_cache_dim] "past.value")
    => (float[batch, n, 32] y, float[?, ?, ?, ?] "present.key", float[?, ?, ?, ?] "present.value") {
        counts = ReduceSum <keepdims = 0> (mask, axis)  ends = Sub(counts, one)  lasts = Cast <to = 6> (ends)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast <to = 6> (length)
        heads, "present.key", "present.value" = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1> (x, "", "", "past.key", "past.value", lasts, total)
        bias = Gather(biases, pick)
        y = Add(heads, bias)
    }""",
    axis=ints(1),
    one=scalar(1),
    biases=floats(3, 32),
)
GROUPED.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))

# As Optimum merges a decoder: the first call makes the encoder's keys, and later ones give a placeholder.
MERGED = model(
    """(float[batch, 2, n, 4] x, float[batch, 2, heard, 4] sound, bool[1] has_past,
        float[batch, 2, past, 4] "past.own", float[batch, 2, kept, 4] "past.cross")
    => (float[batch, 2, n, 4] y, float[?, ?, ?, ?] "present.own", float[?, ?, ?, ?] "present.cross") {
        y, "present.own", "present.cross" = If(has_past) <
            then_branch = later() => (float[?, ?, ?, ?] a, float[?, ?, ?, ?] own, float[?, ?, ?, ?] none) {
                own = Concat <axis = 2> ("past.own", x)
                none = Constant <value = float[0, 2, 1, 4] {}> ()
                a = Einsum <equation = "bhnd,bhtd,bhse->bhne"> (x, own, "past.cross")
            },
            else_branch = first() => (float[?, ?, ?, ?] b, float[?, ?, ?, ?] same, float[?, ?, ?, ?] cross) {
                same = Identity(x)  cross = Neg(sound)  b = Abs(x)
            }
        >
    }"""
)

RECURRENT = model(
    """(float[?, ?, 3] x, int64[1] state, float[1, ?, 4] h0, float[1, ?, 4] c0)
    => (float[?, 1, ?, 4] y, float[1, ?, 4] hn, float[1, ?, 4] cn) {
        all, hn, cn = LSTM <hidden_size = 4> (x, w, r, "", "", h0, c0)
        bias = Gather(biases, state)
        y = Add(all, bias)
    }""",
    w=floats(1, 16, 3),
    r=floats(1, 16, 4),
    biases=floats(3, 4),
)

# The file gives one name to lengths that differ, and each output is also an input of the next pair.
WINDOW = model(
    """(float[n] x, float[n] "past.all", float[n] "past.recent", float[?] "past.older")
    => (float[?] y, float[?] "present.all", float[?] "present.recent", float[?] "present.older") {
        "present.all" = Concat <axis = 0> ("past.all", x)
        joined = Concat <axis = 0> ("past.recent", x)
        "present.recent" = Slice(joined, start, end)
        "present.older" = Identity("past.recent")
        y = Concat <axis = 0> ("past.older", "past.recent", "past.all")
    }""",
    start=ints(-3),
    end=ints(2**62),
)

COUNT = model(
    """(int64 turns, float[2] total) => (float[2] before, float[2] total_out) {
        before = Identity(total)
        total_out = Loop(turns, "", total) <body = f(int64 i, bool go, float[2] a) => (bool on, float[2] b) {
            on = Identity(go)  b = Add(a, one)
        }>
    }""",
    one=scalar(1, "float32"),
)

MODELS = {
    "attend": (ATTEND, {"state": CACHES, "last-position": ["logits"]}),
    "grouped": (GROUPED, {"state": CACHES}),
    "merged": (MERGED, {"state": CACHES, "last-position": ["y"]}),
    "recurrent": (RECURRENT, {"state": {"*0": "*n"}}),
    "window": (WINDOW, {"state": CACHES}),
    "count": (COUNT, {"state": {"total": "total_out"}}),
}


def stateful_project(root, models, **keys):
    lines = [
        PYPROJECT.format(package="demo"),
        module_table("demo.ops", cpu={"levels": ["x86-64-v3"]}, **keys),
    ]
    for name, (_, own) in models.items():
        lines.append(f'models.{name}.path = "{name}.onnx"')
        lines.append(f"models.{name}.last-position = {json.dumps(own.get('last-position', []))}")
        lines += [f'models.{name}.state."{given}" = "{made}"' for given, made in own.get("state", {}).items()]
    files = {f"{name}.onnx": graph.SerializeToString() for name, (graph, _) in models.items()}
    project = Project(root)
    project.write({"pyproject.toml": "\n".join(lines), "src/demo/__init__.py": "", **files})
    return project


def conversation(name, first_shapes, calls, declared=None):
    """Give each call's arguments with its result."""
    graph, keys = declared or MODELS[name]
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    inputs, outputs = ([value.name for value in values] for values in (graph.graph.input, graph.graph.output))
    pairs = find_pairs(keys["state"], inputs, outputs)
    kept = {given: np.zeros(shape, "float32") for given, shape in zip(pairs, first_shapes, strict=True)}
    inputs, turns = [given for given in inputs if given not in pairs], []
    for arguments in calls:
        found = dict(
            zip(outputs, session.run(None, dict(zip(inputs, arguments, strict=True)) | kept), strict=True)
        )
        kept |= {given: found[made] for given, made in pairs.items() if found[made].shape != (0, 2, 1, 4)}
        turns.append(
            (arguments, found[outputs[0]][..., -1:, :] if "last-position" in keys else found[outputs[0]])
        )
    return name, turns


def conversations():
    def masks(lengths, steps):
        """The first has padding after its shorter rows."""
        first = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int64")
        return [first, *(np.pad(first, [(0, 0), (0, n)], constant_values=1) for n in range(1, steps))]

    def grouped(lengths):
        calls = [
            (floats(len(lengths), 1 if at else max(lengths), 64), mask, ints(at % 3))
            for at, mask in enumerate(masks(lengths, 12))
        ]
        return conversation("grouped", [(len(lengths), 1, 0, 16)] * 2, calls)

    random, sound = np.random.default_rng(0), floats(2, 2, 5, 4)
    tokens = [(random.integers(0, 20, (2, n)), ints(n % 3)) for n in (3, 1, 1, 1, 1, 9, 1, 2)]
    words = [(floats(2, 2, n, 4), sound, np.array([at > 0])) for at, n in enumerate((3, 1, 1, 1, 2, 1))]
    return [
        conversation("attend", [(2, 2, 0, 8)] * 2, tokens),
        grouped([4]),
        grouped([5, 3]),
        conversation("merged", [(2, 2, 0, 4)] * 2, words),
        conversation("recurrent", [(1, 2, 4)] * 2, [(floats(n, 2, 3), ints(n % 3)) for n in (3, 1, 2, 1)]),
        conversation("window", [(0,)] * 3, [(floats(n),) for n in (2, 2, 0, 1, 4)]),
        conversation("count", [(2,)], [(scalar(n),) for n in (2, 0, 3, 1)]),
    ]
