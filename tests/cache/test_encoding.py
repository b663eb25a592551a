"""An entry gives the type that its reader expects, or nothing."""

import dataclasses
import hashlib
import types
import typing
from collections.abc import Mapping

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tvm_buildhook.backends.base import DeviceCode
from tvm_buildhook.cache.local import Cache, from_entry, to_entry
from tvm_buildhook.plan.entries import Code, Outcome, Plan

OUTCOME = Outcome(Code(b"\n\0host", "digest", b"", 16, False, False, ("\udcff",), {"a.ll": b"text"}))


def values(kind, depth=0):
    """Draw from all that an annotation allows, so that a type which entries cannot hold is found here."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    inner = [st.deferred(lambda part=part: values(part, depth + 1)) for part in parts if part is not ...]
    if origin is tuple:
        return st.lists(inner[0], max_size=2 * (depth < 16)).map(tuple) if ... in parts else st.tuples(*inner)
    if origin in (typing.Union, types.UnionType):
        return st.one_of(inner)
    if origin in (Mapping, dict):
        return st.dictionaries(*inner, max_size=2)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return st.builds(
            kind, **{name: values(hint, depth + 1) for name, hint in typing.get_type_hints(kind).items()}
        )
    return st.from_type(kind)


@pytest.mark.parametrize("kind", [Plan, Outcome, DeviceCode])
@settings(deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(data=st.data())
def test_every_value_comes_back(kind, data):
    value = data.draw(values(kind))
    assert repr(from_entry("aa", to_entry("aa", value), kind)) == repr(value)


def test_an_entry_of_another_key_or_type_is_a_miss():
    entry = to_entry("aa", OUTCOME)
    assert [
        from_entry(*pair) for pair in [("aa", entry, Outcome), ("bb", entry, Outcome), ("aa", entry, Plan)]
    ] == [
        OUTCOME,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"Outcome", b"os.system"),
        (b"16", b'"16"'),
        (b"16,", b""),
        (b"16", b"[" * 100_000),
        (b'{"bytes":6}', b'{"bytes":-1}'),
        (b'{"bytes":6}', b'{"bytes":99999999999999999999999}'),
        (b'{"bytes":6}', b'{"bytes":null}'),
        (b'["\\udcff"]', b'"text"'),
        (b"text", b"tex"),
    ],
    ids=range(9),
)
def test_a_wrong_value_with_a_right_checksum_is_a_miss(old, new):
    data = to_entry("aa", OUTCOME)[32:]
    assert old in data
    data = data.replace(old, new)
    assert from_entry("aa", hashlib.sha256(b"aa" + data).digest() + data, Outcome) is None


def test_a_key_cannot_name_another_file(tmp_path):
    cache = Cache(tmp_path / "a" / "b" / "cache", 1000)
    cache.put("../escaped", b"text")
    assert (cache.get("../escaped", bytes), list(tmp_path.iterdir())) == (None, [])
