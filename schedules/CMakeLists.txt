onnxc_add_library(onnxc_schedules . lowering rules tensorcore)
onnxc_use_mlir(onnxc_schedules)
target_link_libraries(onnxc_schedules PUBLIC onnxc_ir)
