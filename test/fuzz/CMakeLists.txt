# Compiled in every build, so that it keeps up with the readers.
add_library(onnxc_fuzz_targets OBJECT Readers.cpp)
onnxc_use_mlir(onnxc_fuzz_targets)
target_link_libraries(onnxc_fuzz_targets PUBLIC onnxc_compiler onnxc_tensors)

if(ONNXC_SANITIZE)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE onnxc_fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer -static-libsan)
  set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
endif()
