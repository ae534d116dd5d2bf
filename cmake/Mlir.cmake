find_package(MLIR REQUIRED CONFIG)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})

include(MlirArchives)
onnxc_define_mlir()

# onnxc_tablegen(<target> <Name.td> <dialect>) makes Name*.inc beside where Name.td's object would go.
function(onnxc_tablegen target file dialect)
  cmake_path(ABSOLUTE_PATH file OUTPUT_VARIABLE source)
  cmake_path(REMOVE_EXTENSION file OUTPUT_VARIABLE stem)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${stem})
  cmake_path(GET stem PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  set(Dialect_flags dialect -dialect=${dialect})
  set(Ops_flags op -op-include-regex=^${dialect}[.])
  set(Types_flags typedef -typedefs-dialect=${dialect})
  set(Attrs_flags attrdef -attrdefs-dialect=${dialect})
  set(Enums_flags enum)
  set(Interfaces_flags op-interface)
  foreach(part IN LISTS ARGN)
    set(flags ${${part}_flags})
    list(POP_FRONT flags generator)
    foreach(half IN ITEMS decls defs)
      string(REPLACE decls h suffix ${half})
      string(REPLACE defs cpp suffix ${suffix})
      set(output ${stem}${part}.${suffix}.inc)
      add_custom_command(
        OUTPUT ${output}
        COMMAND mlir-tblgen -gen-${generator}-${half} ${flags} ${includes} -I${PROJECT_SOURCE_DIR}
                ${source} --write-if-changed -o ${output} -d ${output}.d
        DEPENDS ${source}
        DEPFILE ${output}.d
        VERBATIM)
      target_sources(${target} PRIVATE ${output})
    endforeach()
  endforeach()
endfunction()

# MLIR's headers are most of a source file's compile time, so they are parsed once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(onnxc_precompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(onnxc_precompiled PRIVATE onnxc::mlir fmt::fmt)
# One from ccache would refer to the clone that built it, which may be gone, as pip's always is.
set_target_properties(onnxc_precompiled PROPERTIES CXX_COMPILER_LAUNCHER "")
target_precompile_headers(onnxc_precompiled PRIVATE
  <algorithm> <functional> <map> <numeric> <optional> <set> <span> <string> <unordered_map>
  <variant> <vector> <fmt/format.h> <fmt/ranges.h>
  <llvm/ADT/MapVector.h> <llvm/ADT/SetVector.h> <llvm/ADT/StringExtras.h> <llvm/ADT/TypeSwitch.h>
  <mlir/Bytecode/BytecodeOpInterface.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h> <mlir/IR/IRMapping.h>
  <mlir/IR/OpImplementation.h> <mlir/IR/PatternMatch.h> <mlir/Interfaces/SideEffectInterfaces.h>
  <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h> <mlir/Transforms/GreedyPatternRewriteDriver.h>)

# A precompiled header holds its own path, so its bytes differ between clones. With
# CCACHE_PCH_EXTSUM, as ./dev sets it, ccache hashes this file in its place: the header list, and
# the builds of the conda packages that those headers come from.
get_target_property(headers onnxc_precompiled PRECOMPILE_HEADERS)
file(GLOB packages RELATIVE ${LLVM_INSTALL_PREFIX}/conda-meta ${LLVM_INSTALL_PREFIX}/conda-meta/*.json)
list(FILTER packages INCLUDE REGEX "^(clang|fmt|kernel-headers|libstdcxx|llvmdev|mlir|sysroot)")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/onnxc_precompiled.dir/cmake_pch.hxx.pch.sum
     CONTENT "${headers}\n${packages}\n")

# Links MLIR and reuses the precompiled header.
function(onnxc_use_mlir target)
  target_link_libraries(${target} PUBLIC onnxc::mlir fmt::fmt)
  target_precompile_headers(${target} REUSE_FROM onnxc_precompiled)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endfunction()
set_target_properties(onnxc_precompiled PROPERTIES POSITION_INDEPENDENT_CODE OFF)
