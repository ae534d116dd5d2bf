#include "runtime/format/Container.h"
#include "runtime/format/Header.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <fstream>
#include <unistd.h>

namespace onnxc::format {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

namespace {

uint8_t *addressOf(const void *table, flatbuffers::voffset_t field) {
  return static_cast<flatbuffers::Table *>(const_cast<void *>(table))->GetAddressOf(field);
}

struct SavedModel {
  SavedModel() {
    Writer writer(path);
    writer.addWeight(std::as_bytes(std::span("first")));
    second = writer.addWeight(std::as_bytes(std::span("second")));
    ModelT model;
    model.producer = "a test";
    model.sizes = {SizeInstruction(SizeOp::Constant, 0, 0, 0, 0)};
    model.programs.push_back(std::make_unique<ProgramT>());
    bytes = writer.commit(model);
  }
  ~SavedModel() { fs::remove(path); }

  void flip(uint64_t position) const {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    int byte = file.seekg(static_cast<std::streamoff>(position)).get();
    file.seekp(static_cast<std::streamoff>(position)).put(static_cast<char>(byte ^ 1));
  }

  /// Damages the metadata in a way that neither the checksums nor FlatBuffers' verifier notice.
  void editPastTheVerifier(void (*edit)(const Model &)) const {
    std::vector<char> file(bytes);
    auto size = static_cast<std::streamsize>(bytes);
    std::ifstream(path, std::ios::binary).read(file.data(), size);
    auto &header = *reinterpret_cast<Header *>(file.data());
    auto *metadata = reinterpret_cast<uint8_t *>(&file[header.metadata.offset]);
    edit(*GetModel(metadata));
    header.metadata.checksum = XXH3_64bits(metadata, header.metadata.bytes);
    header.checksum = header.computeChecksum();
    std::ofstream(path, std::ios::binary).write(file.data(), size);
    flatbuffers::Verifier verifier(metadata, header.metadata.bytes);
    REQUIRE(VerifyModelBuffer(verifier));
  }

  fs::path path = fs::temp_directory_path() / ("onnxc-" + std::to_string(getpid()) + ".bin");
  Extent second;
  uint64_t bytes = 0;
};

} // namespace

TEST_CASE_METHOD(SavedModel, "weights come back aligned") {
  Reader reader(path);
  CHECK(reader.model().producer == "a test");
  CHECK(reader.fileBytes() == bytes);
  CHECK(second.offset() == kAlignment);
  CHECK(std::ranges::equal(reader.weights().subspan(second.offset(), second.bytes()),
                           std::as_bytes(std::span("second"))));
}

TEST_CASE_METHOD(SavedModel, "a flipped bit in any byte is noticed") {
  for (uint64_t position = 0; position < bytes; ++position) {
    flip(position);
    CHECK_THROWS_WITH(Reader(path), ContainsSubstring(path.string()));
    flip(position);
  }
  CHECK_NOTHROW(Reader(path));
}

TEST_CASE_METHOD(SavedModel, "a file that is cut anywhere is refused") {
  while (bytes > 0) {
    fs::resize_file(path, --bytes);
    CHECK_THROWS_AS(Reader(path), Error);
  }
}

TEST_CASE_METHOD(SavedModel, "a misaligned vector is refused") {
  editPastTheVerifier([](const Model &model) {
    uint8_t *field = addressOf(&model, Model::VT_SIZES);
    auto &distance = *reinterpret_cast<uint32_t *>(field);
    distance += 4;
    flatbuffers::WriteScalar<uint32_t>(field + distance, 1);
  });
  CHECK_THROWS_WITH(Reader(path), ContainsSubstring("its metadata is malformed"));
}

TEST_CASE_METHOD(SavedModel, "a call without a type is refused") {
  ModelT withCall;
  withCall.sizes = {SizeInstruction(SizeOp::Constant, 0, 0, 0, 0)};
  ProgramT &program = *withCall.programs.emplace_back(std::make_unique<ProgramT>());
  program.code.emplace_back(std::make_unique<CodeT>())->extent = std::make_unique<Extent>();
  KernelCallT kernel;
  kernel.grid = {0, 0, 0};
  kernel.block = {1, 1, 1};
  StepT &step = *program.steps.emplace_back(std::make_unique<StepT>());
  step.alternatives.emplace_back(std::make_unique<AlternativeT>())->call.Set(std::move(kernel));
  bytes = Writer(path).commit(withCall);
  editPastTheVerifier([](const Model &model) {
    const Alternative *first = model.programs()->Get(0)->steps()->Get(0)->alternatives()->Get(0);
    *addressOf(first, Alternative::VT_CALL_TYPE) = 0;
  });
  CHECK_THROWS_WITH(Reader(path), ContainsSubstring("its metadata is malformed"));
}

TEST_CASE_METHOD(SavedModel, "a writer that does not commit leaves the earlier file") {
  Writer(path).addWeight(std::as_bytes(std::span("abandoned")));
  CHECK(Reader(path).fileBytes() == bytes);
}

} // namespace onnxc::format
