#include "runtime/format/Container.h"
#include "runtime/format/Header.h"

#include <cstdio>
#include <cstring>
#include <flatbuffers/minireflect.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>

namespace onnxc::format {
namespace {

void checkSystem(bool succeeded) {
  if (!succeeded)
    throw Error(std::generic_category().message(errno));
}

Header readHeader(std::span<const std::byte> file) {
  Header header{};
  std::memcpy(&header, file.data(), std::min(file.size(), sizeof header));
  if (header.magic != kMagic)
    throw Error("it is not a compiled model; make one with `onnxc MODEL.onnx -o MODEL.bin`");
  if (file.size() < sizeof header)
    throw Error("the file is truncated");
  if (header.version == 0 || header.version > kFormatVersion)
    throw Error(fmt::format("it has format version {}, and this onnxc reads versions 1 to {}",
                            header.version, kFormatVersion));
  if (header.checksum != header.computeChecksum())
    throw Error("the file is damaged: its header does not match its checksum");
  return header;
}

/// Takes the section off the front of `rest`.
std::span<const std::byte> takeSection(std::span<const std::byte> &rest, const Section &section,
                                       const char *name) {
  if (section.bytes > rest.size())
    throw Error("the file is truncated");
  std::span<const std::byte> bytes = rest.first(section.bytes);
  if (section.bytes % kAlignment != 0 ||
      XXH3_64bits(bytes.data(), bytes.size()) != section.checksum)
    throw Error(
        fmt::format("the file is damaged: its {} section does not match its checksum", name));
  rest = rest.subspan(section.bytes);
  return bytes;
}

[[noreturn]] void refuseMetadata() {
  throw Error("the file is damaged: its metadata is malformed");
}

/// Refuses what FlatBuffers' verifier lets through: a vector that is aligned for its 4-byte length
/// but not for its elements, and a union with a value but no type, on which this very walk crashes.
struct StrictVisitor : flatbuffers::IterationVisitor {
  using Type = flatbuffers::ElementaryType;
  using Table = flatbuffers::TypeTable;

  void Field(size_t, size_t, Type type, bool isVector, const Table *table, const char *,
             const uint8_t *value) override {
    if (type == flatbuffers::ET_UTYPE)
      unionHasType = value && *value != 0;
    else if (value && table && table->st == flatbuffers::ST_UNION && !unionHasType)
      refuseMetadata();
    if (!isVector)
      Element(0, type, table, value);
  }

  void Element(size_t, Type type, const Table *table, const uint8_t *value) override {
    if (type != flatbuffers::ET_SEQUENCE &&
        reinterpret_cast<uintptr_t>(value) % flatbuffers::InlineSize(type, table) != 0)
      refuseMetadata();
  }

  bool unionHasType = false;
};

const Model &verifyMetadata(std::span<const std::byte> bytes) {
  const auto *data = reinterpret_cast<const uint8_t *>(bytes.data());
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    refuseMetadata();
  // A table takes at least four bytes, so only a file that repeats tables can exceed this.
  flatbuffers::Verifier::Options options{.max_tables = static_cast<uint32_t>(bytes.size() / 4)};
  flatbuffers::Verifier verifier(data, bytes.size(), options);
  if (!VerifyModelBuffer(verifier))
    refuseMetadata();
  StrictVisitor visitor;
  flatbuffers::IterateFlatBuffer(data, ModelTypeTable(), &visitor);
  return *GetModel(data);
}

} // namespace

MappedFile::MappedFile(const std::filesystem::path &path) {
  struct stat status{};
  checkSystem(stat(path.c_str(), &status) == 0);
  if (!S_ISREG(status.st_mode))
    throw Error("it is not a regular file");
  std::unique_ptr<FILE, int (*)(FILE *)> stream(std::fopen(path.c_str(), "rbe"), std::fclose);
  checkSystem(stream && fstat(fileno(stream.get()), &status) == 0);
  auto size = static_cast<size_t>(status.st_size);
  if (size == 0)
    throw Error("the file is empty");
  void *data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(stream.get()), 0);
  checkSystem(data != MAP_FAILED);
  mapping.reset(data, [size](void *mapped) { munmap(mapped, size); });
  bytes = {static_cast<const std::byte *>(data), size};
}

Reader::Reader(const std::filesystem::path &path) try {
  MappedFile mapped(path);
  mapping = mapped.mapping;
  file = mapped.bytes;
  parse();
} catch (const Error &error) {
  throw Error(fmt::format("cannot load {}: {}", path.string(), error.what()));
}

void Reader::parse() {
  Header header = readHeader(file);
  formatVersion = header.version;
  std::span<const std::byte> rest = file.subspan(sizeof header);
  weightSection = takeSection(rest, header.weights, "weights");
  codeSection = takeSection(rest, header.code, "code");
  std::span<const std::byte> metadataSection = takeSection(rest, header.metadata, "metadata");
  if (!rest.empty())
    throw Error("the file is damaged: it has bytes after its last section");
  verifyMetadata(metadataSection).UnPackTo(&metadata);
  validate(metadata, codeSection.size());
}

std::span<const std::byte> Reader::code(const CodeT &code) const {
  return codeSection.subspan(code.extent->offset(), code.extent->bytes());
}

void Reader::releasePages() const { madvise(mapping.get(), file.size(), MADV_DONTNEED); }

void Reader::overwriteWeights(uint64_t offset, std::span<const std::byte> bytes) const {
  checkSystem(mprotect(mapping.get(), file.size(), PROT_READ | PROT_WRITE) == 0);
  std::memcpy(const_cast<std::byte *>(weightSection.data()) + offset, bytes.data(), bytes.size());
}

} // namespace onnxc::format
