#include "compiler/onnx/Import.h"

#include <catch2/catch_test_macros.hpp>

namespace onnxc {

TEST_CASE("a dimension's bounds are checked before any model is read") {
  auto problemWith = [](const char *dim) {
    CompileOptions options;
    options.dims = {dim};
    return checkShapeOptions(options).value_or("");
  };
  for (const char *dim : {"batch=4", "batch=1..64", "batch=1..64:8"})
    CHECK(problemWith(dim).empty());
  for (const char *dim : {"batch", "batch=x", "batch=9..2"})
    CHECK(problemWith(dim).find("batch") != std::string::npos);
}

TEST_CASE("a missing model is an error with its cause") {
  mlir::MLIRContext context;
  std::string message;
  mlir::ScopedDiagnosticHandler handler(&context,
                                        [&](mlir::Diagnostic &error) { message = error.str(); });
  CHECK(!importModel("no such folder/model.onnx", {}, context));
  CHECK(message.find("No such file") != std::string::npos);
}

} // namespace onnxc
