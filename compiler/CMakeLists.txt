add_subdirectory(onnx)
add_subdirectory(codegen)

onnxc_add_library(onnxc_compiler . artifact program tune)
onnxc_use_mlir(onnxc_compiler)
target_link_libraries(onnxc_compiler PUBLIC onnxc_import onnxc_passes onnxc_codegen onnxc_executor)
set_property(SOURCE Descriptions.cpp artifact/Artifact.cpp PROPERTY COMPILE_DEFINITIONS ONNXC_VERSION="${PROJECT_VERSION}")
