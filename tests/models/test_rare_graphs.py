"""Sequences in branches and loops, axes that a call gives, and rare operators, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from models.graphs import ONE_LEVEL, floats, ints, model, outcomes, random, scalar
from support import Project

pytestmark = pytest.mark.long

NUMBERS = {"zero": scalar(0), "one": scalar(1), "two": scalar(2), "end": scalar(-1), "origin": ints(0)}
BOTH = [scalar(go, bool) for go in (True, False)]


def looping(turn, start="SequenceConstruct(x)"):
    """In each turn `piece` is another number of x's first elements. Give the list's items and its length."""
    text = f"""(float[n] x, int64 count) => (float[?] y, int64 length) {{
        first = {start}
        all = Loop(count, , first) <body = b(int64 i, bool go, seq(float[?]) list)
        => (bool again, seq(float[?]) next) {{
            again = Identity(go)
            stop = Unsqueeze(i, origin)  piece = Slice(x, origin, stop)
            rest = Mod(i, two)  odd = Cast <to = 9> (rest)
            {turn}
        }}>
        closed = SequenceInsert(all, x)
        y = ConcatFromSequence <axis = 0> (closed)
        length = SequenceLength(all)
    }}"""
    return model(text, **NUMBERS), [(floats(4), scalar(count)) for count in (0, 1, 2, 5)]


def branches(first, second, kind="seq(float[])"):
    return f"<then_branch = t() => ({kind} a) {{ {first} }}, else_branch = e() => ({kind} b) {{ {second} }}>"


APPEND = "a = SequenceInsert(list, piece)"
NOTHING = "b = Optional <type = float[?]> ()"
CASES = {
    "appends_in_some_turns": looping(
        f"next = If(odd) {branches(APPEND, 'b = Identity(list)')}", "SequenceEmpty()"
    ),
    "appends_or_starts_again": looping(f"next = If(odd) {branches(APPEND, 'b = SequenceEmpty()')}"),
    "reads_what_grows": looping(
        "old = SequenceAt(list, i)  new = Concat <axis = 0> (piece, old)  next = SequenceInsert(list, new)"
    ),
    "joins_in_each_turn": looping(
        "whole = ConcatFromSequence <axis = 0> (list)  next = SequenceInsert(list, whole)"
    ),
    "a_queue": looping("longer = SequenceInsert(list, piece)  next = SequenceErase(longer, zero)"),
    "inserts_in_the_middle": looping("at = Div(i, two)  next = SequenceInsert(list, piece, at)"),
    "an_inner_loop_reads": looping(
        """next = Loop(i, , list) <body = c(int64 j, bool on, seq(float[?]) inner)
        => (bool more, seq(float[?]) grown) {
            more = Identity(on)
            item = SequenceAt(inner, j)  other = Neg(item)  grown = SequenceInsert(inner, other)
        }>"""
    ),
    "lists_and_a_tensor_are_carried": (
        model(
            """(int32[2] x, int64 count) => (int32[?] y, int32[?] z, int32[2] last, int32[?, 2] rows) {
                none = SequenceEmpty <dtype = 6> ()
                some = SequenceConstruct(x, x)
                p, last, q, rows = Loop(count, , none, x, some)
                <body = b(int64 i, bool go, seq(int32[2]) log, int32[2] old, seq(int32[2]) terms)
                => (bool again, seq(int32[2]) longer, int32[2] new, seq(int32[2]) more, int32[2] term) {
                    again = Identity(go)
                    term = SequenceAt(terms, i)  new = Add(term, old)
                    more = SequenceInsert(terms, new)  longer = SequenceInsert(log, old)
                }>
                y = ConcatFromSequence <axis = 0> (p)  z = ConcatFromSequence <axis = 0> (q)
            }"""
        ),
        [(np.array([1, -3], "int32"), scalar(count)) for count in (1, 6)],
    ),
    "lists_out_of_branches": (
        model(
            f"""(float[n] x, bool go, int64 at) => (float[?] y, float[?] item) {{
                m = Neg(x)
                list = If(go) {branches("a = SplitToSequence(x, two)", "b = SequenceConstruct(x, m)")}
                shorter = SequenceErase(list, at)
                y = ConcatFromSequence <axis = 0> (shorter)  item = SequenceAt(list, at)
            }}""",
            **NUMBERS,
        ),
        [(floats(5), go, scalar(at)) for go in BOTH for at in (0, -1)],
    ),
    "lists_of_different_rank": (
        model(
            f"""(float[n] x, bool go) => (int64[?] shape) {{
                list = If(go) {branches("a = SequenceConstruct(x)", "b = SequenceConstruct(half)")}
                item = SequenceAt(list, end)  shape = Shape(item)
            }}""",
            half=floats(2, 3),
            **NUMBERS,
        ),
        [(floats(5), go) for go in BOTH],
    ),
    "an_optional_out_of_branches": (
        model(
            f"""(float[n] x, bool go) => (bool has) {{
                maybe = If(go) {branches("a = Optional(x)", NOTHING, "optional(float[?])")}
                has = OptionalHasElement(maybe)
            }}"""
        ),
        [(floats(5), go) for go in BOTH],
    ),
    "reductions": (
        model(
            """(float[a, 3, 4] x, int64[2] axes) => (float[?, ?, ?] y, float[?] z, float[?, ?, ?] wider) {
                y = ReduceMax(x, axes)  z = Squeeze(y, axes)  wider = Unsqueeze(z, axes)
            }"""
        ),
        [(floats(2, 3, 4), ints(*axes)) for axes in ((0, 1), (-1, 0), (2, -2))],
    ),
    "slices_and_pads": (
        model(
            """(float[a, 3, 4] x, int64[2] axes) => (float[?, ?, ?] y, float[?, ?, ?] z) {
                y = Slice(x, starts, ends, axes)  z = Pad(x, pads, "", axes)
            }""",
            starts=ints(1, 0),
            ends=ints(3, -1),
            pads=ints(1, 0, 2, 3),
        ),
        [(floats(2, 3, 4), ints(*axes)) for axes in ((0, 1), (1, 0), (-1, 1))],
    ),
    "unique_rows": (
        model(
            """(int64[2, n, m] x) => (int64[2, ?, m] y, int64[?] first, int64[n] places, int64[?] counts) {
                y, first, places, counts = Unique <axis = 1, sorted = 0> (x)
            }"""
        ),
        [(random.integers(0, 2, (2, n, m)),) for n, m in ((30, 2), (1, 3), (9, 1))],
    ),
    "determinants": (
        model("(float[b, n, n] x) => (float[b] y) { y = Det(x) }"),
        [(floats(3, 1, 1),), (floats(4, 5, 5),), (np.float32([np.eye(3)[::-1], np.ones((3, 3))]),)],
    ),
    "deformable": (
        model(
            """(float[n, 4, h, w] x, float[n, 24, p, q] offsets, float[n, 12, p, q] mask)
            => (float[n, 6, p, q] y) {
                y = DeformConv <group = 2, offset_group = 2, strides = [2, 1], dilations = [1, 2],
                    pads = [1, 0, 1, 2]> (x, filters, offsets, bias, mask)
            }""",
            filters=floats(6, 2, 3, 2),
            bias=floats(6),
        ),
        [(floats(2, 4, 7, 5), floats(2, 24, 4, 5) * 2, floats(2, 12, 4, 5))],
    ),
    "scans": (
        model(
            """(float[a, 3, 1] x, int32 axis, int64 other) => (float[a, 3, 1] y, float[?, ?, 2] z) {
                y = CumSum(x, axis)  z = DFT(x, "", other)
            }"""
        ),
        [(floats(4, 3, 1), scalar(axis, "int32"), scalar(other)) for axis, other in ((0, 1), (-2, 0))],
    ),
}
MISFITS = [
    ("reductions", (floats(2, 3, 4), ints(1, -2)), "[1, -2] are not distinct axes of a tensor of rank 3"),
    ("slices_and_pads", (floats(2, 3, 4), ints(0, 3)), "[0, 3] are not distinct axes"),
    ("scans", (floats(4, 3, 1), scalar(0, "int32"), scalar(2)), "cannot be transformed"),
    ("lists_out_of_branches", (floats(5), BOTH[1], scalar(2)), "a sequence of 2 has no position 2"),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    files = {f"{name}.onnx": built.SerializeToString() for name, (built, _) in CASES.items()}
    models = {name: f"{name}.onnx" for name in CASES}
    root = tmp_path_factory.mktemp("control")
    return install(Project.make(root, files, sources=[], models=models, cpu=ONE_LEVEL).wheel())


@pytest.mark.parametrize("name", CASES)
def test_results(site, name):
    built, calls = CASES[name]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(built.SerializeToString(), options)
    found = outcomes(site.python, site.folder, "demo.ops", [(name, call) for call in calls])
    for call, results in zip(calls, found, strict=True):
        assert isinstance(results, list), results
        expected = session.run(
            None, {value.name: x for value, x in zip(built.graph.input, call, strict=True)}
        )
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)


def test_inputs_that_do_not_fit(site):
    found = outcomes(site.python, site.folder, "demo.ops", [misfit[:2] for misfit in MISFITS])
    for error, (_, _, text) in zip(found, MISFITS, strict=True):
        assert isinstance(error, ValueError) and text in str(error)
