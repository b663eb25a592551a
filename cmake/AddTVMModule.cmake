# add_tvm_module(<name> [SOURCES <file>...] [MODELS <name>=<file>...]
#   [TARGETS <target>...] [CONSTANTS <file>...] [DEPENDS <file>...] [RUNTIME embedded|tvm]
#   [OPTIONS <key>=<value>[,<value>...]...]
#   [SHARED [PYTHON_MODULE <dotted.name>] | SYSTEM_LIB [PREFIX <prefix>]])
#
# Python checks the arguments and decides everything: frontends/cmake/target.py lists the variables that it sets.

# Puts a Python module's library beside its generated files, under the name that they load.
function(_tvm_buildhook_place_library name)
  set_target_properties(
    ${name} PROPERTIES PREFIX "" OUTPUT_NAME "${library_stem}" SUFFIX "${library_suffix}"
    LIBRARY_OUTPUT_DIRECTORY "${package_dir}" RUNTIME_OUTPUT_DIRECTORY "${package_dir}"
    ARCHIVE_OUTPUT_DIRECTORY "${folder}")
  # A configuration's own settings come first. Without them, a multi-config generator adds a folder for it.
  foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
    string(TOUPPER "${config}" key)
    set(place "${package_dir}")
    if(CMAKE_CROSS_CONFIGS) # they are built at once, so each needs a package of its own
      set(place "${folder}/python-${config}/${destination}")
    endif()
    set_target_properties(
      ${name} PROPERTIES ${key}_POSTFIX ""
      LIBRARY_OUTPUT_DIRECTORY_${key} "${place}" RUNTIME_OUTPUT_DIRECTORY_${key} "${place}")
  endforeach()
  if(CMAKE_CROSS_CONFIGS)
    add_custom_command(
      TARGET ${name} POST_BUILD
      COMMAND "${CMAKE_COMMAND}" -E copy ${python_files} "$<TARGET_FILE_DIR:${name}>"
      COMMAND "${CMAKE_COMMAND}" -E make_directory "$<TARGET_FILE_DIR:${name}>/${support_name}"
      COMMAND "${CMAKE_COMMAND}" -E copy ${support_files} "$<TARGET_FILE_DIR:${name}>/${support_name}"
      VERBATIM)
  endif()
endfunction()

function(add_tvm_module name)
  _tvm_buildhook_import_ffi()
  set(words "")
  _tvm_buildhook_add_word(words project "${PROJECT_NAME}")
  _tvm_buildhook_add_word(words source_dir "${CMAKE_CURRENT_SOURCE_DIR}")
  _tvm_buildhook_add_word(words binary_dir "${CMAKE_CURRENT_BINARY_DIR}")
  _tvm_buildhook_add_word(words top_binary_dir "${CMAKE_BINARY_DIR}")
  _tvm_buildhook_add_word(words generator "${CMAKE_GENERATOR}")
  get_property(others GLOBAL PROPERTY _TVM_BUILDHOOK_MODULES)
  foreach(other IN LISTS others)
    _tvm_buildhook_add_word(words other "${other}")
  endforeach()
  math(EXPR last "${ARGC} - 1")
  foreach(index RANGE ${last})
    _tvm_buildhook_add_word(words argument "${ARGV${index}}")
  endforeach()
  set(answer "${CMAKE_BINARY_DIR}/CMakeFiles/TVMBuildHook/module.cmake")
  _tvm_buildhook_ask(module "${words}" "${answer}")
  include("${answer}")
  set_property(GLOBAL APPEND PROPERTY _TVM_BUILDHOOK_MODULES "${job}")
  get_property(python GLOBAL PROPERTY _TVM_BUILDHOOK_PYTHON)
  set(hook "${python}" -m tvm_buildhook.frontends.cmake)

  # Only the stamp is an output: Make would touch any other, and so link again when nothing has changed.
  add_custom_command(
    OUTPUT "${stamp}"
    BYPRODUCTS ${byproducts}
    COMMAND ${hook} generate "${job}"
    DEPENDS "${job}" ${depends}
    DEPFILE "${depfile}"
    WORKING_DIRECTORY "${folder}"
    COMMENT "Generating the kernels of ${name}"
    VERBATIM)

  add_library(${name} ${type} "${stamp}" ${sources} ${c_sources})
  set_property(SOURCE ${c_sources} APPEND PROPERTY INCLUDE_DIRECTORIES ${c_include_dirs})
  set_property(SOURCE ${c_sources} APPEND PROPERTY COMPILE_DEFINITIONS ${c_defines})
  set_target_properties(
    ${name} PROPERTIES C_STANDARD 11 POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
  target_compile_definitions(${name} PRIVATE ${defines})
  target_compile_options(${name} PRIVATE ${compile_options})
  target_link_options(${name} PRIVATE ${link_options})
  target_link_libraries(${name} PRIVATE ${private_libraries} INTERFACE ${interface_libraries})
  # Only a program that calls tvm-ffi comes to need it. An installed package has it if its user finds TVMBuildHook.
  target_link_libraries(${name} ${ffi_scope} "$<TARGET_NAME_IF_EXISTS:TVMBuildHook::tvm_ffi>")
  target_include_directories(${name} PRIVATE ${include_dirs} INTERFACE "$<BUILD_INTERFACE:${header_dir}>")

  # CMake must know a static library's objects now, and the kernels' are known only once the sources have run.
  # So this adds them. In a shared library it looks for unresolved symbols.
  add_custom_command(
    TARGET ${name} POST_BUILD
    COMMAND ${hook} complete "${job}" "$<TARGET_FILE:${name}>"
    WORKING_DIRECTORY "${folder}"
    VERBATIM)

  if(python_files)
    _tvm_buildhook_place_library(${name})
    if(WIN32)
      install(TARGETS ${name} RUNTIME DESTINATION "${destination}")
    else()
      install(TARGETS ${name} LIBRARY DESTINATION "${destination}")
    endif()
    set(made_by "")
    if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5) # which warns of a byproduct whose target it cannot tell
      set(made_by BUILD_DEPENDS ${name})
    endif()
    install(FILES ${python_files} DESTINATION "${destination}" ${made_by})
    install(FILES ${support_files} DESTINATION "${destination}/${support_name}" ${made_by})
  else()
    set_property(TARGET ${name} PROPERTY PUBLIC_HEADER ${headers})
    set(installed include)
    if(CMAKE_INSTALL_INCLUDEDIR)
      set(installed "${CMAKE_INSTALL_INCLUDEDIR}")
    endif()
    if(NOT IS_ABSOLUTE "${installed}")
      string(PREPEND installed "$<INSTALL_PREFIX>/")
    endif()
    # As an include directory it would stop every user of a package that leaves the header out.
    target_compile_options(${name} INTERFACE "$<INSTALL_INTERFACE:-I${installed}>")
  endif()
endfunction()
