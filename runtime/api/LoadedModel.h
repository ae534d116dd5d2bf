#pragma once

#include "runtime/api/FaultWatch.h"
#include "runtime/api/RunGate.h"
#include "runtime/refit/Refit.h"

namespace onnxc::runtime {

/// A file, its best program on a device, and their description in the C API's terms.
class LoadedModel {
public:
  LoadedModel(const std::filesystem::path &path, int device);

  const format::ModelT &metadata() const { return file.model(); }
  const Backend &backend() const { return *loaded; }
  const onnxc_model_info &info() const { return description; }
  std::span<const char *const> nodesOf(size_t step) const { return stepNodes[step]; }

  FaultWatch &faultWatch() const { return watch; }
  RunGate &runGate() const { return gate; }

  /// `give` says what the new weights are.
  void refit(const std::function<void(refit::Refit &)> &give) const;

  /// Those of format::partsOf.
  std::vector<const Backend *> parts() const;

  /// Without a flow: the one of them that takes these inputs.
  size_t partFor(Tensors inputs) const;

  /// These two refuse a model that only onnxc_run_values can run. `part` is it or a variant.
  Binding bindForKnownOutputs(const format::ModelT &part, Tensors inputs) const;
  std::vector<format::Shape> outputShapes(Tensors inputs) const;

private:
  struct Dimensions {
    format::Shape shape, typicalShape;
    std::vector<const char *> names;
  };
  void describeTensors();

  format::Reader file;
  std::unique_ptr<Backend> loaded;
  std::vector<std::unique_ptr<Backend>> segments;

  /// The inputs, then the outputs.
  std::vector<onnxc_tensor_info> tensors;
  std::deque<Dimensions> dimensions;
  std::vector<std::vector<const char *>> stepNodes;
  onnxc_model_info description{};
  mutable FaultWatch watch;
  mutable RunGate gate;
  mutable std::mutex refitting;
  /// As the last refit left them.
  mutable std::set<size_t> provedWeights;
};

} // namespace onnxc::runtime
