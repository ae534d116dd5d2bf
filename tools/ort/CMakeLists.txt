find_package(Protobuf REQUIRED CONFIG)
find_package(ONNX REQUIRED CONFIG)
find_path(ONNXC_ORT_INCLUDE_DIR onnxruntime_ep_c_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)

# ONNX Runtime hands a plugin its API, so only the headers are needed.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(onnxc_ort MODULE ${sources})
target_include_directories(onnxc_ort SYSTEM PRIVATE ${ONNXC_ORT_INCLUDE_DIR})
target_compile_definitions(onnxc_ort PRIVATE ORT_API_MANUAL_INIT ONNXC_VERSION="${PROJECT_VERSION}")
target_link_libraries(onnxc_ort PRIVATE onnxc_compiler onnxc_runtime onnxc_tensors
  ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
target_link_options(onnxc_ort PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  # Its threads' destructors may run after ONNX Runtime has closed it.
  LINKER:-z,nodelete)
