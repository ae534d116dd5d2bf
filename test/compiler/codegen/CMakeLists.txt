onnxc_add_unit_test(codegen_tests onnxc_codegen ${CMAKE_DL_LIBS})
onnxc_use_mlir(codegen_tests)
# The runtime library exports only its C API.
target_sources(codegen_tests PRIVATE ${PROJECT_SOURCE_DIR}/runtime/host/Grid.cpp
                                     ${PROJECT_SOURCE_DIR}/runtime/host/Fiber.cpp)
target_include_directories(codegen_tests SYSTEM PRIVATE ${NVRTC_INCLUDE_DIR})
