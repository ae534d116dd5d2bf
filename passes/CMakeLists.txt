onnxc_add_library(onnxc_passes . validators graph quantization library layout fusion plan)
onnxc_use_mlir(onnxc_passes)
target_link_libraries(onnxc_passes PUBLIC onnxc_ir onnxc_schedules)
