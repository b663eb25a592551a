cmake_minimum_required(VERSION 3.20)
project(example_kernels LANGUAGES C)

find_package(TVMBuildHook CONFIG REQUIRED)

# The kernels and the package are shared with the parent folder. An sdist has its own copy.
set(shared "..")
if(EXISTS "${PROJECT_SOURCE_DIR}/kernels")
  set(shared ".")
endif()

add_tvm_module(ops
  SOURCES ${shared}/kernels/add.py ${shared}/kernels/matmul.py ${shared}/kernels/normalize.py
  TARGETS cpu opencl vulkan
  PYTHON_MODULE example_kernels.ops)

install(DIRECTORY ${shared}/src/example_kernels DESTINATION . PATTERN __pycache__ EXCLUDE)
