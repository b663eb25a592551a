"""What a triple means for an object file: its format, its ABI, and how much it can hold."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...errors import BuildError

GIB = 1 << 30
_ROOM_FOR_CODE = 16 << 20
_IN_MEMORY_LIMIT = 64 << 20

# LLVM aborts the process, rather than report an error, when an architecture has no writer for a format.
_ARCHITECTURES = {
    "COFF": r"i386|x86_64|arm|thumb|aarch64",
    "MachO": r"i386|x86_64|arm|thumb|aarch64|aarch64_32",
    "Wasm": r"wasm(32|64)",
    "XCOFF": r"powerpc(64)?",
    "ELF": r"(?!wasm|nvptx|spir|dxil|xcore|r600).*",
}
_ELF64 = r".*64(_be|el|le)?|s390x|sparcv9|bpfe[lb]|amdgcn|ve"


@dataclass(frozen=True)
class Triple:
    text: str
    arch: str
    os: str
    environment: str
    format: str

    @property
    def has_large_sections(self) -> bool:
        return self.arch == "x86_64" and self.format == "ELF"

    @property
    def abi(self) -> tuple[str, str]:
        """Give the ABI's name and the features that it needs, where LLVM's default is not the system's."""
        # Linkers refuse to mix float ABIs, and LLVM's default is the soft one.
        if self.arch.startswith("riscv") and self.os != "unknown":
            return "lp64d" if self.arch == "riscv64" else "ilp32d", "+m,+a,+f,+d,+c"
        return "", ""

    def check_size(self, size: int) -> None:
        limit, reason = self._limit()
        if size > limit:
            raise BuildError(
                f"a blob of {size:,} bytes is too large for {self.text}: {reason}, which leaves {limit:,}. "
                "Split the data between libraries, or load it from a file at run time"
            )

    def _limit(self) -> tuple[int, str]:
        if self.format == "COFF":
            return 2 * GIB - _ROOM_FOR_CODE, "a Windows image ends at 2 GiB"
        if self.format == "MachO" and self.arch == "aarch64":
            return 4 * GIB - _ROOM_FOR_CODE, "a Mach-O file's offsets end at 4 GiB"
        if self.format == "MachO":
            return 2 * GIB - _ROOM_FOR_CODE, "its code reaches only 2 GiB, and Mach-O has no large sections"
        if self.format != "ELF":
            return _IN_MEMORY_LIMIT, f"{self.format} objects are built in memory"
        if re.fullmatch(_ELF64, self.arch) and not self.environment.endswith(("x32", "ilp32", "abin32")):
            return (1 << 63) - _ROOM_FOR_CODE, "a 64-bit ELF file ends at 8 EiB"
        return 4 * GIB - _ROOM_FOR_CODE, "a 32-bit ELF file ends at 4 GiB"


def parse_triple(text: str) -> Triple:
    from llvmlite import binding as llvm

    advice = 'give one such as "x86_64-linux-gnu", "arm64-apple-macosx11.0" or "x86_64-pc-windows-msvc"'
    if not re.fullmatch(r"[A-Za-z0-9_.]+(-[A-Za-z0-9_.]*)*", text):
        raise BuildError(f"{text!r} is not a target triple; {advice}")
    text = _with_vendor(text)
    parts = llvm.get_triple_parts(text)
    if parts.Arch == "unknown":
        raise BuildError(f'LLVM does not know the architecture of the triple "{text}"; {advice}')
    if not re.fullmatch(_ARCHITECTURES.get(parts.ObjectFormat, ""), parts.Arch) or (
        parts.ObjectFormat == "COFF" and parts.OS not in ("windows", "uefi")
    ):
        raise BuildError(f'"{text}": there are no {parts.ObjectFormat} objects for this target; {advice}')
    return Triple(text, parts.Arch, parts.OS, parts.Env, parts.ObjectFormat)


def _with_vendor(text: str) -> str:
    """Spell a triple as LLVM's parser needs it. Compilers do this for their users, and llvmlite does not."""
    from llvmlite import binding as llvm

    text = re.sub(r"-mingw32$", "-windows-gnu", text)
    arch, _, rest = text.partition("-")
    padded = f"{arch}-unknown-{rest}"
    if llvm.get_triple_parts(text).OS == "unknown" and (
        llvm.get_triple_parts(padded).OS != "unknown" or rest.startswith("none-eabi")
    ):
        return padded
    return text
