set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Programs find their libraries in a bundle's lib/ as they do in the build folder's.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
list(PREPEND CMAKE_BUILD_RPATH $ORIGIN/../lib)

# Without a build type, assertions stay on and the build stays quick.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
# Objects alike in every position-independent target can share one precompiled header.
add_compile_options(-fPIC)
add_link_options(LINKER:--gc-sections)
if(ONNXC_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  # Abseil's tables must keep the layout that they have in protobuf's uninstrumented library.
  add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -DNDEBUG_SANITIZER -gline-tables-only)
  # Python and generated kernels load the runtime too, so it must be the shared one.
  add_link_options(${sanitizers} -shared-libsan -frtlib-add-rpath)
endif()
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
