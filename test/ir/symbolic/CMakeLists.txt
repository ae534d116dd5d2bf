onnxc_add_unit_test(symbolic_tests onnxc_symbolic fmt::fmt)
