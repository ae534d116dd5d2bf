find_package(flatbuffers REQUIRED CONFIG)
find_package(dlpack REQUIRED CONFIG)
find_path(ONNXC_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(ONNXC_XXHASH_LIBRARY NAMES libxxhash.a xxhash REQUIRED)
find_library(ONNXC_ZLIB_LIBRARY NAMES libz.a z REQUIRED)

# model.bin, for the compiler that writes it and the runtime that reads it.
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/format/model.fbs)
add_custom_command(
  OUTPUT format/model_generated.h
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --gen-object-api --reflect-types
          -o ${CMAKE_CURRENT_BINARY_DIR}/format ${schema}
  DEPENDS ${schema}
  VERBATIM)
add_custom_target(onnxc_schema DEPENDS format/model_generated.h)

# fmt's headers without its shared library, which the runtime must not need: see format/Fmt.cpp.
add_library(onnxc_fmt_headers INTERFACE)
target_include_directories(onnxc_fmt_headers SYSTEM INTERFACE
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)

onnxc_precompile(onnxc_runtime_precompiled
  <algorithm> <atomic> <cmath> <filesystem> <functional> <future> <map> <mutex> <numeric> <set>
  <span> <unordered_map> <variant> <fmt/format.h> <fmt/ranges.h> <runtime/format/model_generated.h>)
target_link_libraries(onnxc_runtime_precompiled PRIVATE flatbuffers::flatbuffers onnxc_fmt_headers)
add_dependencies(onnxc_runtime_precompiled onnxc_schema)

onnxc_add_library(onnxc_format format)
onnxc_use_precompiled(onnxc_format onnxc_runtime_precompiled)
target_include_directories(onnxc_format SYSTEM PUBLIC ${ONNXC_XXHASH_INCLUDE_DIR})
target_link_libraries(onnxc_format
  PUBLIC flatbuffers::flatbuffers
  PRIVATE onnxc_fmt_headers ${ONNXC_XXHASH_LIBRARY})

# Arithmetic on weights, for the compiler and for a refit. It uses only model.bin's enumerations.
onnxc_add_library(onnxc_numeric numeric)
target_link_libraries(onnxc_numeric PUBLIC onnxc_format)
target_compile_options(onnxc_numeric PRIVATE -O3 -ffp-contract=off)

# NVIDIA's libraries are opened at run time, so only their headers are needed here.
set(toolkit ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)
find_path(ONNXC_CUDA_INCLUDE_DIR cuda.h HINTS ${toolkit} REQUIRED
  PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)
find_path(ONNXC_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ${toolkit} PATH_SUFFIXES include REQUIRED)

# All that is behind the C API. The tuner and the tests use it directly.
onnxc_add_library(onnxc_executor executor flow host driver cudnn cublas cuda refit refit/files)
onnxc_use_precompiled(onnxc_executor onnxc_runtime_precompiled)
target_include_directories(onnxc_executor PUBLIC include)
target_include_directories(onnxc_executor SYSTEM PUBLIC ${ONNXC_CUDA_INCLUDE_DIR} ${ONNXC_CUDNN_INCLUDE_DIR})
target_link_libraries(onnxc_executor
  PUBLIC onnxc_format onnxc_numeric dlpack::dlpack
  PRIVATE ${ONNXC_ZLIB_LIBRARY} onnxc_fmt_headers Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS api/*.cpp)
add_library(onnxc_runtime SHARED ${sources})
onnxc_use_precompiled(onnxc_runtime onnxc_runtime_precompiled)
target_include_directories(onnxc_runtime PUBLIC include)
target_link_libraries(onnxc_runtime PUBLIC dlpack::dlpack PRIVATE onnxc_executor onnxc_fmt_headers)
target_link_options(onnxc_runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map LINKER:--no-undefined)
set_target_properties(onnxc_runtime PROPERTIES SOVERSION 1)
