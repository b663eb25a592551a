# A Hexagon toolchain with no C library: ziglang's clang, from the folder ZIG, for the triple TRIPLE.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR hexagon)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(zig "$ENV{ZIG}")
set(CMAKE_C_COMPILER "${zig}/zig" clang --target=$ENV{TRIPLE})
# The thresholds keep clang from calling routines of Qualcomm's libgcc to save registers.
set(CMAKE_C_FLAGS_INIT "-mcpu=hexagonv68 -G0 -ffreestanding -nostdinc -mllvm -spill-func-threshold=99")
foreach(folder IN ITEMS include libc/include/hexagon-linux-musl libc/include/generic-musl)
  string(APPEND CMAKE_C_FLAGS_INIT " -isystem \"${zig}/lib/${folder}\"")
endforeach()
set(CMAKE_EXE_LINKER_FLAGS_INIT "-nostdlib -static -fuse-ld=lld -Wl,--gc-sections")
