onnxc_add_library(onnxc_kernel_harness .)
onnxc_use_mlir(onnxc_kernel_harness)
target_link_libraries(onnxc_kernel_harness PUBLIC onnxc_codegen onnxc_executor Catch2::Catch2 ${CMAKE_DL_LIBS})
