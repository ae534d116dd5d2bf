# What is installed is public. The tree is relocatable, and a wheel holds it inside the package.
set(programs onnxc onnxc-opt)
if(SKBUILD)
  set(programs onnxc)
  install(TARGETS onnxc_python LIBRARY DESTINATION . COMPONENT programs)
endif()
install(TARGETS ${programs} RUNTIME DESTINATION bin COMPONENT programs)
install(FILES $<TARGET_FILE:onnxc_runtime> DESTINATION lib COMPONENT programs)
if(TARGET onnxc_ort)
  install(TARGETS onnxc_ort LIBRARY DESTINATION lib COMPONENT programs)
endif()
install(FILES LICENSE DESTINATION share/onnxc COMPONENT programs)

# A system's own libraries stay where they are, but nothing outside can find the environment's.
if(ONNXC_ENVIRONMENT)
  find_program(ONNXC_PATCHELF patchelf REQUIRED)
  configure_file(cmake/BundleLibraries.cmake.in BundleLibraries.cmake @ONLY)
  install(SCRIPT ${PROJECT_BINARY_DIR}/BundleLibraries.cmake COMPONENT programs)
  file(GLOB nvrtc ${ONNXC_ENVIRONMENT}/lib/libnvrtc.so.?? ${ONNXC_ENVIRONMENT}/lib/libnvrtc-builtins.so.??.?)
  foreach(link IN LISTS nvrtc)
    cmake_path(GET link FILENAME name)
    file(REAL_PATH ${link} library)
    install(FILES ${library} DESTINATION lib/onnxc RENAME ${name} COMPONENT nvrtc)
  endforeach()
endif()

install(TARGETS onnxc_runtime LIBRARY DESTINATION lib COMPONENT development NAMELINK_ONLY)
install(TARGETS onnxc_symbolic onnxc_ir onnxc_schedules onnxc_passes onnxc_format onnxc_executor
                onnxc_numeric onnxc_import onnxc_codegen onnxc_compiler
        ARCHIVE DESTINATION lib COMPONENT development)

find_package(dlpack REQUIRED CONFIG)
get_target_property(dlpack dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
install(FILES runtime/include/onnxc/runtime.h DESTINATION include/onnxc COMPONENT development)
install(FILES ${dlpack}/dlpack/dlpack.h DESTINATION include/onnxc/dlpack COMPONENT development)
foreach(header IN ITEMS
    compiler/Compile.h compiler/Extensions.h compiler/Options.h
    passes/Options.h passes/Passes.h passes/graph/Passes.h passes/library/Passes.h
    passes/validators/LibraryRules.h
    schedules/Facts.h schedules/Kernel.h schedules/Pattern.h schedules/Rule.h
    schedules/Schedule.h schedules/ScheduleFile.h schedules/Scheduler.h
    ir/graph/Builder.h ir/graph/Constant.h ir/graph/GraphOps.h ir/graph/Sizes.h ir/graph/Weights.h
    ir/kernel/Axes.h ir/kernel/KernelOps.h ir/library/LibraryOps.h ir/loop/LoopOps.h
    ir/symbolic/Analyzer.h ir/symbolic/Expr.h ir/target/Target.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/onnxc/${folder} COMPONENT development)
endforeach()
foreach(dialect IN ITEMS graph kernel library loop)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/ir/${dialect} DESTINATION include/onnxc/ir
          COMPONENT development FILES_MATCHING PATTERN *.h.inc)
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(onnxcConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/onnxcConfig.cmake.in onnxcConfig.cmake @ONLY)
configure_file(cmake/onnxc.pc.in onnxc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/onnxcConfig.cmake ${PROJECT_BINARY_DIR}/onnxcConfigVersion.cmake
              cmake/MlirArchives.cmake
        DESTINATION lib/cmake/onnxc COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/onnxc.pc DESTINATION lib/pkgconfig COMPONENT development)

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
include(CPack)
