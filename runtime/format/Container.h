// The bytes of model.bin: a header, the weights, the code, and the metadata. docs/format.md has the
// layout. Everything here throws format::Error, with the file's name in its message.
#pragma once

#include "runtime/format/Model.h"

#include <filesystem>
#include <span>

namespace onnxc::format {

/// The one that is written. All earlier ones are read too.
constexpr uint32_t kFormatVersion = 2;

/// Every weight, piece of code and section starts at a multiple of this.
constexpr uint64_t kAlignment = 256;

/// Streams to a temporary file beside `path`. Until `commit`, an earlier file there is untouched.
class Writer {
public:
  /// A direct one is quicker, but leaves nothing in the page cache for the first reader.
  explicit Writer(const std::filesystem::path &path, bool isDirect = false);
  ~Writer();

  /// Starts a weight, and returns its offset in the weights section.
  uint64_t beginWeight();
  /// Adds the next piece of the weight last begun.
  void appendWeight(std::span<const std::byte> piece);
  /// A whole weight at once.
  Extent addWeight(std::span<const std::byte> bytes);

  /// May come before, between or after weights. PTX needs no terminating zero.
  Extent addCode(std::span<const std::byte> bytes);

  /// Validates the metadata, completes the file and renames it into place. Returns its size.
  uint64_t commit(const ModelT &model);

private:
  struct State;
  std::unique_ptr<State> state;
};

/// A whole file, mapped privately. Its errors do not name the file.
struct MappedFile {
  explicit MappedFile(const std::filesystem::path &path);

  std::shared_ptr<void> mapping;
  std::span<const std::byte> bytes;
};

/// A mapped model.bin, whose checksums and metadata have been checked.
class Reader {
public:
  explicit Reader(const std::filesystem::path &path);

  uint32_t version() const { return formatVersion; }
  const ModelT &model() const { return metadata; }
  std::span<const std::byte> weights() const { return weightSection; }
  std::span<const std::byte> code(const CodeT &code) const;
  std::span<const std::byte> code() const { return codeSection; }
  uint64_t codeBytes() const { return codeSection.size(); }
  uint64_t fileBytes() const { return file.size(); }

  /// Lets the system drop the mapped pages from this process. They are read again if used.
  void releasePages() const;
  /// Changes this process's view of the weights, until pages are released, and never the file.
  void overwriteWeights(uint64_t offset, std::span<const std::byte> bytes) const;

private:
  void parse();

  std::shared_ptr<void> mapping;
  std::span<const std::byte> file, weightSection, codeSection;
  uint32_t formatVersion = 0;
  ModelT metadata;
};

} // namespace onnxc::format
