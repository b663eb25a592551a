# cmake -S . -B build -DTVMBuildHook_DIR="$(tvm-buildhook cmake-dir)" && cmake --build build && build/example
cmake_minimum_required(VERSION 3.20)
project(example LANGUAGES C CXX)

find_package(TVMBuildHook CONFIG REQUIRED)

add_tvm_module(ops SOURCES ../kernels/add.py ../kernels/normalize.py SYSTEM_LIB)

add_executable(example main.cc)
target_link_libraries(example PRIVATE ops)
install(TARGETS example)
