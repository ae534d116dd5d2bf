# onnxc_add_library(<name> <folder>...) is a static library of the folders' sources.
function(onnxc_add_library name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} STATIC ${sources})
endfunction()

# onnxc_add_unit_test(<name> <library>...) is a Catch2 program of the current folder's sources.
function(onnxc_add_unit_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  add_test(NAME ${name} COMMAND ${name})
  # Catch2's status when every test case was skipped.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 4)
endfunction()

# onnxc_include_manual(<test> <page>) gives the test <page.inc>: the C++ of docs/<page>.md, with all
# else on that page hidden from the compiler.
function(onnxc_include_manual test page)
  set(file ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(REGEX REPLACE "```cpp\n([^`]*)```" "#endif\n\\1#if 0" text "${text}")
  file(CONFIGURE OUTPUT manual/${page}.inc CONTENT "#if 0\n@text@#endif\n" @ONLY)
  target_include_directories(${test} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/manual)
endfunction()
