find_package(flatbuffers REQUIRED CONFIG)
find_package(dlpack REQUIRED CONFIG)
find_path(ONNXC_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(ONNXC_XXHASH_LIBRARY NAMES libxxhash.a xxhash REQUIRED)

# model.bin, for the compiler that writes it and the runtime that reads it.
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/format/model.fbs)
add_custom_command(
  OUTPUT format/model_generated.h
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          -o ${CMAKE_CURRENT_BINARY_DIR}/format ${schema}
  DEPENDS ${schema}
  VERBATIM)
onnxc_add_library(onnxc_format format)
target_sources(onnxc_format PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/format/model_generated.h)
target_include_directories(onnxc_format SYSTEM PUBLIC ${ONNXC_XXHASH_INCLUDE_DIR})
target_link_libraries(onnxc_format
  PUBLIC flatbuffers::flatbuffers
  PRIVATE fmt::fmt ${ONNXC_XXHASH_LIBRARY})
