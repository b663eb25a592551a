# After download.py:
# cmake -S . -B build -DTVMBuildHook_DIR="$(tvm-buildhook cmake-dir)" && cmake --build build && build/encode
cmake_minimum_required(VERSION 3.20)
project(minilm LANGUAGES C CXX)

find_package(TVMBuildHook CONFIG REQUIRED)

add_tvm_module(nets MODELS encode=models/minilm.onnx SYSTEM_LIB)

add_executable(encode main.cc)
target_link_libraries(encode PRIVATE nets)
install(TARGETS encode)
