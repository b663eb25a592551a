# cmake -S . -B build -DTVMBuildHook_DIR="$(tvm-buildhook cmake-dir)" && cmake --build build
# cmake --install build --prefix /some/place && /some/place/bin/example
cmake_minimum_required(VERSION 3.20)
project(example LANGUAGES C)

find_package(TVMBuildHook CONFIG REQUIRED)

add_tvm_module(ops SOURCES ../kernels/add.py SYSTEM_LIB)

add_executable(example main.c)
target_link_libraries(example PRIVATE ops)
install(TARGETS example)
