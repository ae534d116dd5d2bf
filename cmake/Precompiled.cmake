file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")

# onnxc_precompile(<name> <header>...) is a precompiled header that several targets can share.
function(onnxc_precompile name)
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
  target_precompile_headers(${name} PRIVATE ${ARGN})
  # One from ccache would refer to the clone that built it, which may be gone, as pip's always is.
  set_target_properties(${name} PROPERTIES CXX_COMPILER_LAUNCHER "" POSITION_INDEPENDENT_CODE OFF)

  # A precompiled header holds its own path, so its bytes differ between clones. With
  # CCACHE_PCH_EXTSUM, as ./dev sets it, ccache hashes this file in its place: the header list, and
  # the builds of the conda packages that those headers come from. It learns of the project's own
  # headers in it from each object's dependency file.
  set(installed ${ONNXC_ENVIRONMENT}/conda-meta)
  file(GLOB packages RELATIVE ${installed} ${installed}/*.json)
  list(FILTER packages INCLUDE REGEX
       "^(clang|flatbuffers|fmt|kernel-headers|libstdcxx|llvmdev|mlir|sysroot)")
  file(CONFIGURE OUTPUT CMakeFiles/${name}.dir/cmake_pch.hxx.pch.sum CONTENT "${ARGN}\n${packages}\n")
endfunction()

function(onnxc_use_precompiled target name)
  target_precompile_headers(${target} REUSE_FROM ${name})
  # Every object has -fPIC already, and a program's would get -fPIE too.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endfunction()
