# The headers that generated kernels include travel inside the compiler.
file(GLOB headers CONFIGURE_DEPENDS device/*)
set(abi runtime/format/KernelAbi.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/DeviceHeaders.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DABI=${abi} -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/Embed.cmake
  DEPENDS ${headers} ${PROJECT_SOURCE_DIR}/${abi} Embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)

set(toolkit ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)
find_path(NVRTC_INCLUDE_DIR nvrtc.h HINTS ${toolkit} REQUIRED
  PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)
find_library(NVRTC_LIBRARY nvrtc HINTS ${toolkit} PATH_SUFFIXES lib64 lib REQUIRED)

onnxc_add_library(onnxc_codegen .)
onnxc_use_mlir(onnxc_codegen)
target_sources(onnxc_codegen PRIVATE ${embedded})
target_include_directories(onnxc_codegen SYSTEM PRIVATE ${NVRTC_INCLUDE_DIR})
target_link_libraries(onnxc_codegen PUBLIC onnxc_ir PRIVATE onnxc_format ${NVRTC_LIBRARY} Threads::Threads)
set_source_files_properties(HostCompiler.cpp PROPERTIES
  COMPILE_DEFINITIONS ONNXC_BUILD_CXX="${CMAKE_CXX_COMPILER}")
