import pytest
from blob.tools import run, sparse_file
from elftools.elf.elffile import ELFFile

from tvm_buildhook.blob.embed import MODULE_LARGE_ABOVE, Symbol, embed, emit_object, registration_for
from tvm_buildhook.blob.stream import FileRange, Stream

GIB = 1 << 30
SHF_ALLOC, SHF_X86_64_LARGE = 0x2, 0x10000000


@pytest.mark.parametrize(
    ("triple", "size", "name", "flags"),
    [
        ("x86_64-linux-gnu", GIB, ".rodata", SHF_ALLOC),
        ("x86_64-linux-gnu", GIB + 1, ".lrodata", SHF_ALLOC | SHF_X86_64_LARGE),
        ("aarch64-linux-gnu", GIB + 1, ".rodata", SHF_ALLOC),
    ],
)
def test_embed_keeps_tvms_threshold(scratch, triple, size, name, flags):
    embed(sparse_file(scratch / "blob.bin", size, b"A", b"Z"), scratch / "a.o", triple, "", False, "ffi")
    with (scratch / "a.o").open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name("__tvm_dev_mblob")
        section = elf.get_section(symbol["st_shndx"])
        assert (section.name, section["sh_flags"]) == (name, flags)
        assert section["sh_size"] == symbol["st_size"] == size
        file.seek(section["sh_offset"] + size - 1)
        assert file.read(1) == b"Z"


@pytest.mark.parametrize("triple", ["x86_64-pc-windows-msvc", "x86_64-apple-macosx11.0", "i686-linux-gnu"])
def test_no_other_target_has_a_large_section(tmp_path, triple):
    emit_object(Stream.of(bytes(100)), tmp_path / "a.o", triple, [Symbol("a", True)], large_above=10)
    assert b"lrodata" not in (tmp_path / "a.o").read_bytes()


PROGRAM = """
#include <stdio.h>
int TVMFFIEnvModRegisterSystemLibSymbol(const char* name, const char* bytes) {
  return printf("%.1s:%c%c\\n", name, bytes[0], bytes[SIZE - 1]);
}
int main(void) { return 0; }
"""


@pytest.mark.long
def test_blobs_that_pass_2_gib_only_together_link_and_run(scratch):
    size = 700 << 20
    for name in "abc":
        data = FileRange.whole(sparse_file(scratch / "blob.bin", size, name.encode(), name.upper().encode()))
        emit_object(
            Stream.of(data),
            scratch / f"{name}.o",
            "x86_64-linux-gnu",
            [Symbol(f"{name}_blob", exported=False)],
            large_above=MODULE_LARGE_ABOVE,
            registration=registration_for(name),
        )
    (scratch / "main.c").write_text(PROGRAM)
    # Before version 17, lld puts large sections between the code and its other data unless it is told.
    (scratch / "large.ld").write_text("SECTIONS { .lrodata : { *(.lrodata) } } INSERT AFTER .bss;")
    for linker in (["-fuse-ld=bfd"], ["-fuse-ld=gold"], ["-fuse-ld=lld", "-Tlarge.ld"]):
        flags = [f"-DSIZE={size}", *linker, "-Wl,--build-id=none"]  # a build ID would hash all of it
        run("cc", *flags, "main.c", "a.o", "b.o", "c.o", "-o", "main", cwd=scratch)
        assert run(scratch / "main").split() == [b"a:aA", b"b:bB", b"c:cC"]
        (scratch / "main").unlink()
