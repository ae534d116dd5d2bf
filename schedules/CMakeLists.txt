onnxc_add_library(onnxc_schedules . gemv lowering rules routines programs tiles tiles/lowering)
onnxc_use_mlir(onnxc_schedules)
target_link_libraries(onnxc_schedules PUBLIC onnxc_ir)
