find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(onnxc_python STABLE_ABI NB_SUPPRESS_WARNINGS
  Capsule.cpp Checksum.cpp Compiler.cpp Events.cpp Exchange.cpp Runtime.cpp)
target_link_libraries(onnxc_python PRIVATE onnxc_commands)
# Other extensions in the process may hold another LLVM.
target_link_options(onnxc_python PRIVATE LINKER:--exclude-libs,ALL)

# With lib/ on PYTHONPATH, the build folder's package can be imported.
set(package ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/onnxc)
set_target_properties(onnxc_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
set_property(TARGET onnxc_python PROPERTY BUILD_RPATH $ORIGIN/.. ${CMAKE_BUILD_RPATH})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/onnxc onnxc/*.py onnxc/*.pyi onnxc/py.typed)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/onnxc/${module} ${package}/${module} SYMBOLIC)
endforeach()
