find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)

onnxc_add_library(onnxc_import . flow model ops plugins)
onnxc_use_mlir(onnxc_import)
target_link_libraries(onnxc_import
  PUBLIC onnxc_ir onnxc_format
  PRIVATE onnxc_passes ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
