// Sends new weights through the recipes of a model.bin. It changes nothing itself.
//
// A file that cannot be read throws format::Error, and weights that the model cannot take throw
// runtime::Failure.
#pragma once

#include "runtime/format/Container.h"
#include "runtime/refit/Recover.h"

namespace onnxc::refit {

struct Adapter;

/// New bytes for parts of the weights section.
struct Patches {
  std::map<uint64_t, std::span<std::byte>> byOffset;
  std::shared_ptr<void> memory;
};

class Refit {
public:
  /// `read` gives the weights as they are now.
  Refit(const format::Reader &file, ReadWeights read);

  /// Each call overrides the earlier ones.
  void add(std::vector<Tensor> tensors);
  /// An .onnx, .safetensors or .npz file, or a LoRA adapter.
  void addFile(const std::filesystem::path &path);

  Patches pack() const;

  size_t countGiven() const;
  size_t countAll() const { return given.size(); }
  /// All that `addFile` has read.
  std::vector<std::filesystem::path> files;

private:
  /// A weight, and whether a checkpoint has it the other way round.
  struct Match {
    size_t weight;
    bool isTransposed;
  };

  /// An exporter may have made a transposed copy beside the weight itself, which comes first.
  using Matches = std::vector<Match>;

  const Matches &find(const std::string &name) const;
  const Matches &findByEnding(const std::string &name) const;
  Tensor fitted(const Tensor &tensor, Match match) const;
  void addAdapter(const Adapter &adapter);
  Cookbook cookbook(bool withGiven) const;
  void keepUnchanged(const Cookbook &book, const format::PackedWeight &packed,
                     std::span<std::byte> bytes) const;

  const format::RefittingT &refitting;
  ReadWeights read;
  std::map<std::string, Matches> names;
  /// For each weight. The stored ones are those that model.bin holds as they were given.
  std::vector<std::optional<Tensor>> given;
  mutable std::vector<std::optional<Tensor>> stored;
};

/// A copy of `file` with these patches.
void write(const std::filesystem::path &path, const format::Reader &file, const Patches &patches);

} // namespace onnxc::refit
