// What a program adds to the compiler. docs/embedding.md shows each kind.
#pragma once

#include "ir/graph/Builder.h"
#include "passes/validators/LibraryRules.h"
#include "schedules/Rule.h"

#include "mlir/Pass/PassManager.h"

namespace onnxc {

namespace importer {
class Node;
}

/// An ONNX node as an added operator sees it. What is missing or of the wrong kind throws, and an
/// attribute that the lowering never reads is an error.
class OperatorCall {
public:
  explicit OperatorCall(importer::Node &node) : node(node) {}

  /// Of ONNX's schema for the operator, or else the opset of its domain.
  int version() const;

  size_t numInputs() const;
  bool hasInput(size_t index) const;
  graph::Tensor input(size_t index) const;
  /// Refuses an input whose values are not known when compiling.
  llvm::SmallVector<int64_t> intsInput(size_t index) const;

  // One without a default is required.
  int64_t intAttr(llvm::StringRef name, std::optional<int64_t> ifAbsent = {});
  float floatAttr(llvm::StringRef name, std::optional<float> ifAbsent = {});
  std::string stringAttr(llvm::StringRef name, std::optional<std::string> ifAbsent = {});
  llvm::SmallVector<int64_t> intsAttr(llvm::StringRef name,
                                      std::optional<llvm::SmallVector<int64_t>> ifAbsent = {});
  std::vector<float> floatsAttr(llvm::StringRef name,
                                std::optional<std::vector<float>> ifAbsent = {});
  graph::Tensor tensorAttr(llvm::StringRef name);

  /// For the outputs after the first. Does nothing if the node has no such output.
  void setOutput(size_t index, graph::Tensor value);

  /// For onnxc's own operators.
  importer::Node &imported() const { return node; }

private:
  importer::Node &node;
};

struct Operator {
  /// With its domain, unless that is the default one: "org.example.Swish".
  std::string name;
  /// The values of `OperatorCall::version` that `lower` was written for, or none for all.
  std::vector<int> versions;
  /// Gives the first output. The text of a std::runtime_error reaches the user with the node's
  /// name.
  std::function<graph::Tensor(OperatorCall &, graph::Builder &)> lower;
};

/// Several compilations may read one at once, and each may call its functions from several threads.
struct Extensions {
  /// They go before the model's functions and onnxc's own lowerings.
  std::vector<Operator> operators;
  /// Adds passes on func.func, which see the graph as it was imported.
  std::function<void(mlir::OpPassManager &)> addGraphPasses;
  LibraryRules libraryRules = LibraryRules::standard();
  schedules::RuleSet scheduleRules = schedules::RuleSet::standard();
};

} // namespace onnxc
