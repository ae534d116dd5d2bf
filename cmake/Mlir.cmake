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

# MLIR's headers are most of a source file's compile time, so they are parsed once. So are those of
# the two dialects that most files use.
onnxc_precompile(onnxc_precompiled
  <algorithm> <deque> <filesystem> <functional> <map> <numeric> <optional> <set> <span> <string>
  <unordered_map> <variant> <vector> <fmt/format.h> <fmt/ranges.h>
  <llvm/ADT/MapVector.h> <llvm/ADT/SetVector.h> <llvm/ADT/StringExtras.h> <llvm/ADT/TypeSwitch.h>
  <llvm/Support/Error.h>
  <mlir/Bytecode/BytecodeOpInterface.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h> <mlir/IR/IRMapping.h>
  <mlir/IR/OpImplementation.h> <mlir/IR/PatternMatch.h> <mlir/Interfaces/SideEffectInterfaces.h>
  <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h> <mlir/Transforms/GreedyPatternRewriteDriver.h>
  <ir/graph/GraphOps.h> <ir/kernel/KernelOps.h>)
target_link_libraries(onnxc_precompiled PRIVATE onnxc::mlir fmt::fmt)

# Links MLIR and reuses the precompiled header.
function(onnxc_use_mlir target)
  target_link_libraries(${target} PUBLIC onnxc::mlir fmt::fmt)
  onnxc_use_precompiled(${target} onnxc_precompiled)
endfunction()
