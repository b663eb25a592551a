import random

from tvm_buildhook.blob.stream import FileRange, Stream


def test_a_large_range_is_written_in_its_place(tmp_path):
    data = random.Random(0).randbytes((17 << 20) + 11)
    (tmp_path / "in").write_bytes(data)
    middle = FileRange(tmp_path / "in", 3, len(data) - 4)
    with (tmp_path / "out").open("wb") as file:
        Stream.of(b"head", Stream.of(middle, b"between", middle), b"tail").write_to(file)
    is_same = (tmp_path / "out").read_bytes() == b"head" + data[3:-1] + b"between" + data[3:-1] + b"tail"
    assert is_same  # pytest would take minutes to show a difference
