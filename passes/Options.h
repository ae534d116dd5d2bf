// What the passes are told, and the attributes that they leave for their driver.
#pragma once

#include "passes/validators/LibraryRules.h"

namespace onnxc {

/// What becomes of f32 tensors.
enum class Narrowing { None, F16, BF16 };

struct GraphOptions {
  /// Of the tensors within the model.
  Narrowing precision = Narrowing::None;
  /// Of its inputs and outputs.
  Narrowing io = Narrowing::None;
  /// ONNX nodes that compute and store f32 all the same.
  std::vector<std::string> keepF32;
  /// The graph is one of several that may share weights.
  bool isPart = false;
};

struct LibraryOptions {
  Target target;
  /// Convolutions and matmuls in f32 may round their factors to TF32.
  bool allowTf32 = false;
  /// The user asked for f16 or bf16, so an erf GELU may run as cuBLASLt's tanh approximation.
  bool approximateGelu = false;
  /// Calls a library wherever one is valid, also where a generated kernel should be faster.
  bool preferLibraries = false;
  LibraryRules rules = LibraryRules::standard();
};

struct FusionOptions {
  /// The user asked for f16 or bf16, so functions need only be accurate enough for that.
  bool approximate = false;
  /// Generated contractions in f32 may round their factors to TF32.
  bool allowTf32 = false;
};

/// An array of strings on a convolution, matmul or attention: what declined and why, for `explain`.
constexpr llvm::StringLiteral kNotesAttr = "graph.notes";

/// A condition on a library call. At other sizes, its generated fallback should be faster.
constexpr llvm::StringLiteral kWorthCallingAttr = "library.worth_calling";

} // namespace onnxc
