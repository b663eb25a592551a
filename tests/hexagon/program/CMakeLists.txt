cmake_minimum_required(VERSION 3.20)
project(program C)
find_package(TVMBuildHook CONFIG REQUIRED)
add_compile_options(-Wall -Wextra -Werror)

add_tvm_module(vector SOURCES vector.py TARGETS cpu hexagon CONSTANTS bias.npy SYSTEM_LIB)
add_tvm_module(scalar SOURCES scalar.py SYSTEM_LIB)

add_executable(program main.c ../libc.c)
target_link_libraries(program PRIVATE vector scalar)
