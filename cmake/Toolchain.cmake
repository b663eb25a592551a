# Finds the Python that has tvm-buildhook, and tells it what CMake's toolchain builds for.

function(_tvm_buildhook_find_python)
  set(TVMBuildHook_NOT_FOUND_MESSAGE "" PARENT_SCOPE)
  get_property(known GLOBAL PROPERTY _TVM_BUILDHOOK_PYTHON SET)
  if(known)
    return()
  endif()
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  set(candidates "${TVMBuildHook_PYTHON}")
  if(NOT candidates)
    # The project's choice, then the environment that holds this file, then each one on PATH.
    set(candidates ${Python_EXECUTABLE} ${Python3_EXECUTABLE})
    cmake_path(CONVERT "$ENV{PATH}" TO_CMAKE_PATH_LIST path)
    if(here MATCHES "-packages/tvm_buildhook/cmake$")
      list(PREPEND path "${here}/../../../../../bin" "${here}/../../../../Scripts" "${here}/../../../..")
    endif()
    foreach(folder IN LISTS path)
      foreach(name IN ITEMS python3 python python.exe)
        cmake_path(SET candidate NORMALIZE "${folder}/${name}")
        if(IS_ABSOLUTE "${candidate}" AND EXISTS "${candidate}" AND NOT IS_DIRECTORY "${candidate}")
          list(APPEND candidates "${candidate}")
        endif()
      endforeach()
    endforeach()
    list(REMOVE_DUPLICATES candidates)
  endif()

  # `python -m` imports from its working folder, so that must hold none of the project's files.
  set(scratch "${CMAKE_BINARY_DIR}/CMakeFiles/TVMBuildHook")
  file(MAKE_DIRECTORY "${scratch}")
  foreach(python IN LISTS candidates)
    execute_process(
      COMMAND "${python}" -m tvm_buildhook.frontends.cmake owns "${here}"
      WORKING_DIRECTORY "${scratch}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(NOT failed)
      set_property(GLOBAL PROPERTY _TVM_BUILDHOOK_PYTHON "${python}")
      _tvm_buildhook_describe_toolchain("${scratch}")
      return()
    endif()
  endforeach()
  list(JOIN candidates ", " tried)
  set(TVMBuildHook_NOT_FOUND_MESSAGE
      "no Python has the tvm-buildhook of ${here} (tried: ${tried}). Set TVMBuildHook_PYTHON to the one that does."
      PARENT_SCOPE)
endfunction()

# Asks Python. The query is the text `words`, and the answer is CMake code that sets variables.
function(_tvm_buildhook_ask command words answer)
  get_property(python GLOBAL PROPERTY _TVM_BUILDHOOK_PYTHON)
  set(scratch "${CMAKE_BINARY_DIR}/CMakeFiles/TVMBuildHook")
  file(WRITE "${scratch}/query.txt" "${words}")
  execute_process(
    COMMAND "${python}" -X utf8 -m tvm_buildhook.frontends.cmake ${command} query.txt "${answer}"
    WORKING_DIRECTORY "${scratch}" RESULT_VARIABLE failed ERROR_VARIABLE complaint ENCODING UTF-8)
  if(failed)
    string(REPLACE "\n" "\n " complaint " ${complaint}")  # CMake does not fold an indented line
    message(FATAL_ERROR "${complaint}")
  endif()
endfunction()

# Adds a line to a query. In hexadecimal, any text stays as it is.
function(_tvm_buildhook_add_word query key value)
  string(HEX "${value}" hex)
  set(${query} "${${query}}${key} ${hex}\n" PARENT_SCOPE)
endfunction()

# The compiler knows best what it builds for: toolchain files name the processor as they please, or not at all.
function(_tvm_buildhook_describe_toolchain scratch)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(flags "")
  if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    set(flags -fno-lto)  # which would hide the text
  endif()
  try_compile(
    _TVM_BUILDHOOK_PROBED "${scratch}/probe" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probe.c"
    COMPILE_DEFINITIONS ${flags} COPY_FILE "${scratch}/probe.bin" OUTPUT_VARIABLE log)
  if(NOT _TVM_BUILDHOOK_PROBED)
    message(FATAL_ERROR "tvm-buildhook: the C compiler cannot build a static library:\n${log}")
  endif()
  set(words "")
  _tvm_buildhook_add_word(words probe "${scratch}/probe.bin")
  _tvm_buildhook_add_word(words compiler "${CMAKE_C_COMPILER}")
  _tvm_buildhook_add_word(words msvc "${MSVC}")
  _tvm_buildhook_add_word(words archiver "${CMAKE_AR}")
  _tvm_buildhook_add_word(words ffi_library "${TVMBuildHook_FFI_LIBRARY}")
  _tvm_buildhook_ask(toolchain "${words}" "${scratch}/toolchain.cmake")
endfunction()

# It has a name of its own because tvm-ffi's package, which a project may find too, cannot be found twice.
function(_tvm_buildhook_import_ffi)
  if(TARGET TVMBuildHook::tvm_ffi)
    return()
  endif()
  include("${CMAKE_BINARY_DIR}/CMakeFiles/TVMBuildHook/toolchain.cmake")
  add_library(TVMBuildHook::tvm_ffi INTERFACE IMPORTED)
  set_property(TARGET TVMBuildHook::tvm_ffi PROPERTY INTERFACE_LINK_LIBRARIES ${ffi_libraries})
  set_property(TARGET TVMBuildHook::tvm_ffi PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${ffi_include_dirs})
  if(CMAKE_CXX_COMPILER_LOADED)
    set_property(TARGET TVMBuildHook::tvm_ffi PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()
endfunction()
