onnxc_add_unit_test(schedules_tests onnxc_schedules onnxc_kernel_harness)
onnxc_use_mlir(schedules_tests)

# The manual's C++, with all else on its page hidden from the compiler.
set(page ${PROJECT_SOURCE_DIR}/docs/scheduling.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} text)
string(REGEX REPLACE "```cpp\n([^`]*)```" "#endif\n\\1#if 0" text "${text}")
file(CONFIGURE OUTPUT manual/scheduling.inc CONTENT "#if 0\n@text@#endif\n" @ONLY)
target_include_directories(schedules_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/manual)
