#include "runtime/format/Container.h"
#include "runtime/format/Header.h"
#include "runtime/format/OutputFile.h"

#include <fmt/format.h>

namespace onnxc::format {
namespace fs = std::filesystem;

static uint64_t paddingAfter(uint64_t bytes) { return -bytes % kAlignment; }

struct Writer::State {
  explicit State(const fs::path &path) : file(path) {}

  OutputFile file;
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash{XXH3_createState(), XXH3_freeState};
  Section section{.offset = sizeof(Header)};
  std::vector<std::byte> code;

  void write(std::span<const std::byte> bytes) {
    if (bytes.empty())
      return;
    file.write(bytes);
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

Writer::Writer(const fs::path &path, bool isDirect) : state(std::make_unique<State>(path)) {
  if (isDirect)
    state->file.writeDirectly();
  state->file.write(std::array<std::byte, sizeof(Header)>{});
  XXH3_64bits_reset(state->hash.get());
}

Writer::~Writer() = default;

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
    throw Error(fmt::format("cannot write {}: {}", state->file.path().string(), error.what()));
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

  state->file.seek(0);
  state->file.write(std::as_bytes(std::span(&header, 1)));
  state->file.sync();
  state->file.commit();
  return header.metadata.offset + header.metadata.bytes;
}

} // namespace onnxc::format
