cmake_minimum_required(VERSION 3.25)
project(run_model C)

find_package(onnxc REQUIRED COMPONENTS runtime)
add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE onnxc::runtime)
