add_executable(onnxc-opt Main.cpp)
onnxc_use_mlir(onnxc-opt)
target_link_libraries(onnxc-opt PRIVATE onnxc_passes)
