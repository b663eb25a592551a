# find_package(TVMBuildHook CONFIG REQUIRED) gives add_tvm_module() and the target TVMBuildHook::tvm_ffi.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(TVMBuildHook_FOUND FALSE)
  set(TVMBuildHook_NOT_FOUND_MESSAGE "it needs CMake 3.20 or later, and this is ${CMAKE_VERSION}")
  return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.20...4.1)

set(TVMBuildHook_PYTHON "" CACHE FILEPATH "The Python that has tvm-buildhook; found if empty")
set(TVMBuildHook_FFI_LIBRARY "" CACHE STRING "The libtvm_ffi for programs that call it, or NONE; that Python's if empty")

# The runtime is C, and a function cannot enable a language.
if(NOT CMAKE_C_COMPILER_LOADED)
  enable_language(C)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/Toolchain.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/AddTVMModule.cmake")

_tvm_buildhook_find_python()
if(TVMBuildHook_NOT_FOUND_MESSAGE)
  set(TVMBuildHook_FOUND FALSE)
else()
  _tvm_buildhook_import_ffi()
endif()

cmake_policy(POP)
