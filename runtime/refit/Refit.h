// Sends new weights through the recipes of a model.bin. It changes nothing itself.
//
// A file that cannot be read throws format::Error, and weights that the model cannot take throw
// runtime::Failure.
#pragma once

#include "runtime/format/Container.h"
#include "runtime/refit/Recover.h"

#include <set>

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

  using Consumer = std::function<void(uint64_t offset, Bytes bytes)>;

  Patches pack() const;
  /// The same bytes in the order of their offsets, through one small buffer. It may throw at any
  /// point, and then none of them count.
  void stream(const Consumer &consume) const;

  size_t countGiven() const;
  size_t countAll() const { return given.size(); }
  /// All that `addFile` has read.
  std::vector<std::filesystem::path> files;
  /// The weights with an `unproved_digest` that a checkpoint has had, in this refit or before it.
  std::set<size_t> proved;

private:
  /// A weight, and whether a checkpoint has it the other way round.
  struct Match {
    size_t weight;
    bool isTransposed;
  };

  /// In the weight's type. It is transposed only as it is read, so that no copies pile up.
  struct Given {
    Tensor tensor;
    bool isTransposed = false;
    Tensor upright() const { return isTransposed ? transposed(tensor) : tensor; }
  };

  /// An exporter may have made a transposed copy beside the weight itself, which comes first.
  using Matches = std::vector<Match>;

  const Matches &find(const std::string &name) const;
  const Matches &findByEnding(const std::string &name) const;
  Given fitted(const Tensor &tensor, Match match) const;
  bool areOfExport(const std::vector<Tensor> &tensors) const;
  void refuseFolded(const std::vector<Tensor> &tensors, bool isExport) const;
  /// An export's own initializers need no proof that their names fit, and give none.
  void place(const std::vector<Tensor> &tensors, bool isExport);
  bool isUnproved(Match match) const;
  [[noreturn]] void refuseUnproved(Match match) const;
  void addAdapter(const Adapter &adapter);
  Cookbook cookbook(bool withGiven) const;
  std::vector<format::PackedWeight> changedIn(const Cookbook &book) const;
  /// One after the other from `to`, each aligned.
  std::map<uint64_t, std::span<std::byte>>
  fill(const Cookbook &book, std::span<const format::PackedWeight> weights, std::byte *to) const;
  void keepUnchanged(const Cookbook &book, const format::PackedWeight &packed,
                     std::span<std::byte> bytes) const;

  const format::RefittingT &refitting;
  ReadWeights read;
  std::map<std::string, Matches> names;
  /// For each weight. The stored ones are those that model.bin holds as they were given.
  std::vector<std::optional<Given>> given;
  mutable std::vector<std::optional<Tensor>> stored;
};

/// A copy of `file` with the new weights, which remembers what has been proved.
void write(const std::filesystem::path &path, const format::Reader &file, const Refit &refit);

} // namespace onnxc::refit
