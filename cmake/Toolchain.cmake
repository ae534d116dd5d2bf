# The pinned compiler and libraries, which ./dev installs if they are missing.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
execute_process(COMMAND ${checkout}/dev exec printenv ONNXC_ENVIRONMENT
                OUTPUT_VARIABLE ONNXC_ENVIRONMENT OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_C_COMPILER ${ONNXC_ENVIRONMENT}/bin/clang)
set(CMAKE_CXX_COMPILER ${ONNXC_ENVIRONMENT}/bin/clang++)
set(CMAKE_CXX_COMPILER_LAUNCHER ${checkout}/dev exec ccache)
set(CMAKE_CXX_FLAGS_INIT "-Xclang -fno-pch-timestamp -ferror-limit=8")
set(CMAKE_LINKER_TYPE LLD)
list(PREPEND CMAKE_PREFIX_PATH ${ONNXC_ENVIRONMENT} ${ONNXC_ENVIRONMENT}/targets/x86_64-linux)
set(CMAKE_BUILD_RPATH ${ONNXC_ENVIRONMENT}/lib)
