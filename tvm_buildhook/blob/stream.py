"""Bytes whose size is known before they are read, so that no large payload is ever held in memory."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from ..util.errors import BuildError

# Small enough to stay in the processor's last cache between the read and the write.
CHUNK_SIZE = 1 << 20
_TWO_THREADS_ABOVE = 16 << 20


class Source(Protocol):
    """Bytes that are made on demand."""

    @property
    def size(self) -> int: ...

    def chunks(self) -> Iterator[bytes | memoryview]: ...


@dataclass(frozen=True)
class FileRange:
    path: Path
    offset: int
    size: int

    @classmethod
    def whole(cls, path: Path) -> FileRange:
        try:
            status = path.stat()
        except OSError as error:
            raise BuildError(f"{path}: {error.strerror}") from error
        if not stat.S_ISREG(status.st_mode):
            raise BuildError(f"{path}: not a regular file")
        return cls(path, 0, status.st_size)

    def chunks(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(self.offset)
                left = self.size
                while left:
                    chunk = file.read(min(left, CHUNK_SIZE))
                    if not chunk:
                        raise BuildError(f"{self.path}: the file shrank while it was read; build again")
                    left -= len(chunk)
                    yield chunk
        except OSError as error:
            raise BuildError(f"{self.path}: {error.strerror}") from error

    def write_in_halves(self, file: BinaryIO) -> None:
        """Copy on two threads, so that one reads while the other writes."""
        from concurrent.futures import ThreadPoolExecutor

        start = file.tell()

        def copy(begin: int, end: int) -> None:
            with Path(file.name).open("r+b") as own:
                own.seek(start + begin)
                own.writelines(FileRange(self.path, self.offset + begin, end - begin).chunks())

        with ThreadPoolExecutor(2) as threads:
            list(threads.map(copy, (0, self.size // 2), (self.size // 2, self.size)))
        file.seek(start + self.size)


@dataclass(frozen=True)
class Stream:
    """Parts, end to end. A stream is itself a `Source`, and can be read any number of times."""

    size: int
    parts: tuple[bytes | memoryview | Source, ...]

    @classmethod
    def of(cls, *parts: bytes | memoryview | Source) -> Stream:
        return cls(sum(len(p) if isinstance(p, (bytes, memoryview)) else p.size for p in parts), parts)

    def chunks(self) -> Iterator[bytes | memoryview]:
        for part in self.parts:
            if isinstance(part, (bytes, memoryview)):
                yield part
            else:
                yield from part.chunks()

    def write_to(self, file: BinaryIO) -> None:
        for part in self.parts:
            if isinstance(part, Stream):
                part.write_to(file)
            elif isinstance(part, FileRange) and part.size > _TWO_THREADS_ABOVE:
                part.write_in_halves(file)
            else:
                file.writelines(Stream.of(part).chunks())

    def to_bytes(self) -> bytes:
        return b"".join(self.chunks())
