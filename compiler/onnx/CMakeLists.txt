find_package(ONNX REQUIRED CONFIG)

onnxc_add_library(onnxc_import . model ops)
onnxc_use_mlir(onnxc_import)
target_link_libraries(onnxc_import PUBLIC onnxc_ir PRIVATE ONNX::onnx ONNX::onnx_proto)
