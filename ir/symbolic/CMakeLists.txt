onnxc_add_library(onnxc_symbolic .)
target_link_libraries(onnxc_symbolic PUBLIC fmt::fmt)
# A model asks the analyzer tens of thousands of questions.
target_compile_options(onnxc_symbolic PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
