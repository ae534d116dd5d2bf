#include "runtime/format/Container.h"
#include "runtime/format/Header.h"

#include <cstdio>
#include <fmt/format.h>
#include <random>
#include <system_error>
#include <unistd.h>

namespace onnxc::format {
namespace fs = std::filesystem;

static uint64_t paddingAfter(uint64_t bytes) { return -bytes % kAlignment; }

struct Writer::State {
  fs::path path, temporary;
  std::unique_ptr<FILE, int (*)(FILE *)> file{nullptr, std::fclose};
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash{XXH3_createState(), XXH3_freeState};
  Section section{.offset = sizeof(Header)};
  std::vector<std::byte> code;

  void check(bool succeeded) const {
    if (!succeeded)
      throw Error(fmt::format("cannot write {}: {}", path.string(),
                              std::generic_category().message(errno)));
  }

  void write(std::span<const std::byte> bytes) {
    if (bytes.empty())
      return;
    check(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
    XXH3_64bits_update(hash.get(), bytes.data(), bytes.size());
    section.bytes += bytes.size();
  }

  void align() {
    static constexpr std::array<std::byte, kAlignment> kZeros{};
    write(std::span(kZeros).first(paddingAfter(section.bytes)));
  }

  Section finishSection() {
    align();
    Section finished = section;
    finished.checksum = XXH3_64bits_digest(hash.get());
    XXH3_64bits_reset(hash.get());
    section = {.offset = finished.offset + finished.bytes};
    return finished;
  }
};

Writer::Writer(const fs::path &path) : state(std::make_unique<State>()) {
  // Renaming over a device or a folder would destroy it.
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored))
    throw Error(fmt::format("cannot write {}: it is not a regular file", path.string()));
  state->path = path;
  state->temporary = path.parent_path() / fmt::format(".onnxc-{:08x}.tmp", std::random_device()());
  state->file.reset(std::fopen(state->temporary.c_str(), "wbxe"));
  state->check(state->file != nullptr);
  std::fseek(state->file.get(), sizeof(Header), SEEK_SET);
  XXH3_64bits_reset(state->hash.get());
}

Writer::~Writer() {
  std::error_code ignored;
  fs::remove(state->temporary, ignored);
}

uint64_t Writer::beginWeight() {
  state->align();
  return state->section.bytes;
}

void Writer::appendWeight(std::span<const std::byte> piece) { state->write(piece); }

Extent Writer::addWeight(std::span<const std::byte> bytes) {
  Extent extent(beginWeight(), bytes.size());
  appendWeight(bytes);
  return extent;
}

Extent Writer::addCode(std::span<const std::byte> bytes) {
  std::vector<std::byte> &code = state->code;
  Extent extent(code.size(), bytes.size());
  code.insert(code.end(), bytes.begin(), bytes.end());
  code.resize(code.size() + paddingAfter(code.size()));
  return extent;
}

uint64_t Writer::commit(const ModelT &model) {
  try {
    validate(model, state->code.size());
  } catch (const Error &error) {
    throw Error(fmt::format("cannot write {}: {}", state->path.string(), error.what()));
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Model::Pack(builder, &model));

  Header header{.magic = kMagic, .version = kFormatVersion};
  header.weights = state->finishSection();
  state->write(state->code);
  header.code = state->finishSection();
  state->write(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())));
  header.metadata = state->finishSection();
  header.checksum = header.computeChecksum();

  FILE *file = state->file.get();
  state->check(std::fseek(file, 0, SEEK_SET) == 0 &&
               std::fwrite(&header, sizeof header, 1, file) == 1 && std::fflush(file) == 0 &&
               fsync(fileno(file)) == 0 && std::fclose(state->file.release()) == 0 &&
               std::rename(state->temporary.c_str(), state->path.c_str()) == 0);
  return header.metadata.offset + header.metadata.bytes;
}

} // namespace onnxc::format
