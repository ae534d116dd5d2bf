add_subdirectory(symbolic)

onnxc_add_library(onnxc_ir target graph graph/constant library kernel loop plan)
onnxc_use_mlir(onnxc_ir)
target_link_libraries(onnxc_ir PUBLIC onnxc_symbolic)
onnxc_tablegen(onnxc_ir graph/GraphOps.td graph Dialect Enums Types Attrs Ops)
onnxc_tablegen(onnxc_ir library/LibraryOps.td library Dialect Interfaces Ops)
onnxc_tablegen(onnxc_ir kernel/KernelOps.td kernel Dialect Types Ops)
onnxc_tablegen(onnxc_ir loop/LoopOps.td loop Dialect Ops)
