find_package(Catch2 3 REQUIRED)

# Laid out like the source: each folder with a CMakeLists.txt holds one Catch2 program, or
# what several share.
file(GLOB_RECURSE suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(REMOVE_ITEM suites ${CMAKE_CURRENT_LIST_FILE})
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

find_program(ONNXC_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_program(ONNXC_FILECHECK FileCheck
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm REQUIRED)
cmake_path(GET ONNXC_FILECHECK PARENT_PATH filecheck_folder)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME lit COMMAND ${ONNXC_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})
