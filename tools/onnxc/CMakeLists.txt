find_package(CLI11 REQUIRED CONFIG)
find_package(dlpack REQUIRED CONFIG)
find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)
find_path(ONNXC_ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ONNXC_ZIP_LIBRARY zip REQUIRED)

onnxc_add_library(onnxc_tensors tensors)
onnxc_use_mlir(onnxc_tensors)
target_include_directories(onnxc_tensors SYSTEM PRIVATE ${ONNXC_ZIP_INCLUDE_DIR})
target_link_libraries(onnxc_tensors
  PUBLIC dlpack::dlpack
  PRIVATE ONNX::onnx_proto protobuf::libprotobuf ${ONNXC_ZIP_LIBRARY})

# All but the grammar, since the Python package quantizes too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp quantize/*.cpp)
list(FILTER sources EXCLUDE REGEX /Main.cpp$)
add_library(onnxc_commands STATIC ${sources})
onnxc_use_mlir(onnxc_commands)
target_link_libraries(onnxc_commands
  PUBLIC onnxc_compiler onnxc_format onnxc_runtime onnxc_tensors
  PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

add_executable(onnxc Main.cpp)
onnxc_use_mlir(onnxc)
target_link_libraries(onnxc PRIVATE onnxc_commands CLI11::CLI11)
