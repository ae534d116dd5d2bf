cmake_minimum_required(VERSION 3.25)
project(embed C CXX) # MLIR's package needs C.

find_package(onnxc REQUIRED COMPONENTS passes compiler)

add_executable(fold_pads FoldPads.cpp)
target_link_libraries(fold_pads PRIVATE onnxc::passes)

add_executable(extended_compiler ExtendedCompiler.cpp)
target_link_libraries(extended_compiler PRIVATE onnxc::compiler)
