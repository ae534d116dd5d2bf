cmake_minimum_required(VERSION 3.25)
project(onnxc VERSION 0.1.0 LANGUAGES C CXX)

option(ONNXC_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ONNXC_BUILD_ORT "Build the plugin for ONNX Runtime" ${PROJECT_IS_TOP_LEVEL})
option(ONNXC_SANITIZE "Build with ASan and UBSan, and add the fuzzers; needs clang" OFF)
option(ONNXC_BUILD_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Settings)
include(Precompiled)
include(Mlir)
include(Libraries)

# Each folder may use only those above it.
add_subdirectory(runtime)
add_subdirectory(ir)
add_subdirectory(schedules)
add_subdirectory(passes)
add_subdirectory(compiler)
add_subdirectory(tools)
include(Install)

if(ONNXC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
